import importlib
import os
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any

import click

from kiwi_model.protocol import API_PORT, ENGINE_PORT
from kiwi_sidecar.cli import options
from kiwi_sidecar.processes.restarts import keep_restarting

# Left unresolved: the kubelet updates a mounted file by swapping the link that leads to it.
_MOUNTED_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.option("--claim", type=options.DIRECTORY, required=True, help="Where the claim is mounted.")
@options.run_dir_option
@click.option("--declaration", type=_MOUNTED_FILE, required=True, help="What the store should be.")
@click.option("--token-file", type=_MOUNTED_FILE, required=True, help="The API's bearer token.")
@click.option("--password-file", type=_MOUNTED_FILE, required=True, help="The store's password.")
@click.option("--bind", type=ip_address, required=True, help="The API's and the store's address.")
@click.option("--port", type=options.PORT, default=ENGINE_PORT, help="The store's port.")
@click.option("--api-port", type=options.PORT, default=API_PORT, help="The API's port.")
@click.option(
    "--metrics-port",
    type=options.PORT,
    envvar="KIWISTORE_METRICS_PORT",
    help="Serve /metrics here. Default: nowhere.",
)
@options.start_timeout_option
def command(bind: IPv4Address | IPv6Address, start_timeout: float, **given: Any) -> None:
    """Supervise the store of a pod."""
    keep_restarting("control process")
    _import_aiohttp_without_certificates()
    from kiwi_sidecar.control.pod import serve_pod

    serve_pod(address=str(bind), start_timeout_seconds=start_timeout, **given)


def _import_aiohttp_without_certificates() -> None:
    """It would load every CA, 2 MiB that this process has no use for. Its children do."""
    former = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    del os.environ["SSL_CERT_FILE"]
    if former is not None:
        os.environ["SSL_CERT_FILE"] = former
