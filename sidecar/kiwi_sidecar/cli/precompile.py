import click

from kiwi_sidecar.cli import output
from kiwi_sidecar.maintenance import counting
from kiwi_sidecar.maintenance.precompile import compile_volume_loops
from kiwi_sidecar.reshard.mover.compiling import compile_loops


@click.command()
def command() -> None:
    """Compile the row loops now, so that a read-only image holds them."""
    compile_loops()
    compile_volume_loops()
    counting.precompile()
    output.emit({"compiled": True}, "The row loops are compiled.")
