import click

from kiwi_sidecar.cli import output
from kiwi_sidecar.maintenance import counting
from kiwi_sidecar.reshard.worker_main import precompile


@click.command()
def command() -> None:
    """Compile the row loops now, so that a read-only image holds them."""
    precompile()
    counting.precompile()
    output.emit({"compiled": True}, "The row loops are compiled.")
