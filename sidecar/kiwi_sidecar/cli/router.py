from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

import click

from kiwi_sidecar.cli import options
from kiwi_sidecar.control.control_socket import pod_router_name
from kiwi_sidecar.processes.restarts import keep_restarting


@click.command()
@options.run_dir_option
@click.option("--bind", type=ip_address, required=True, help="The store's address.")
@click.option("--port", type=options.PORT, required=True, help="The store's port.")
def command(run_dir: Path, bind: IPv4Address | IPv6Address, port: int) -> None:
    """Route the clients of a pod's store, as its sidecar orders."""
    heartbeat = keep_restarting("router")
    from kiwi_sidecar.router.__main__ import serve  # only for the children

    serve(pod_router_name(run_dir), str(bind), port, heartbeat)
