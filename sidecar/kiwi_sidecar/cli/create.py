"""`init` and `adopt`, which make a store in an empty volume."""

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
def init_command(volume: Path, instances: int, routing: Routing) -> None:
    """Create an empty store in VOLUME, a new or empty directory."""
    state = init(volume, Topology(db_instance_num=instances, routing=routing))
    output.emit(describe_store(volume, state), f"Created a store of {state.topology} in {volume}.")


@click.command()
@options.volume_argument
@click.option(
    "--from",
    "source",
    metavar="DIR",
    type=options.PATH,
    required=True,
    help="The `data-dir` of a stopped Kiwi, or a volume that has lost its metadata.",
)
@click.option(
    "--instances",
    type=options.INSTANCE_COUNT,
    help="The count that Kiwi last ran with. Needed only if the data leaves it in doubt.",
)
def adopt_command(volume: Path, source: Path, instances: int | None) -> None:
    """Make a store in VOLUME from a plain Kiwi data directory, and audit it.

    The directory may be current, upgraded, legacy or stuck in an upgrade. It is left as it was.
    """
    from kiwi_sidecar.cli.audit import describe_audit
    from kiwi_sidecar.maintenance.adoption import adopt

    with output.progress_bar("Adopting") as advance:
        adoption = adopt(volume, source, instances=instances, advance=advance)
    state = adoption.state
    document = {"source_kind": adoption.kind, "audit": adoption.audit, "warnings": state.warnings}
    output.emit(
        describe_store(volume, state) | document,
        f"Adopted {source} ({adoption.kind}) as a store of {state.topology} in {volume}.\n"
        + describe_audit(adoption.audit),
    )
    output.show_warnings(state.warnings)
