"""`precompile`, which runs each row loop once, so that a read-only image holds them."""

import tempfile
from pathlib import Path

import click

from kiwi_sidecar.cli import output
from kiwi_sidecar.formats.families import HASH_DATA
from kiwi_sidecar.maintenance import counting
from kiwi_sidecar.maintenance.audit import take_census
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.entries import entries
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.mover.mover import compile_loops


def compile_volume_loops() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        open_instance(Path(directory), Mode.CREATE) as database,
    ):
        database.write([(HASH_DATA, b"a row", None)])
        take_census(database)
        list(entries(database, incarnation=0, now_microseconds=0))


@click.command()
def command() -> None:
    """Compile the row loops now, so that a read-only image holds them."""
    compile_loops()
    compile_volume_loops()
    counting.precompile()
    output.emit({"compiled": True}, "The row loops are compiled.")
