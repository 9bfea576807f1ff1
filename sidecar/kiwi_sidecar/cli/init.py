from pathlib import Path

import click

from kiwi_model.topology.model import Routing, Topology
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.check import describe_store
from kiwi_sidecar.maintenance.create import init


@click.command()
@options.volume_argument
@options.instances_option
@options.routing_option
def command(volume: Path, instances: int, routing: Routing) -> None:
    """Create an empty store in VOLUME, a new or empty directory."""
    state = init(volume, Topology(db_instance_num=instances, routing=routing))
    output.emit(describe_store(volume, state), f"Created a store of {state.topology} in {volume}.")
