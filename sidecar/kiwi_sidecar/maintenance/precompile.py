"""Compiles this package's row loops, so that a read-only image holds them."""

import tempfile
from pathlib import Path

from kiwi_sidecar.formats.families import HASH_DATA
from kiwi_sidecar.maintenance.census import take_census
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.entries import entries
from kiwi_sidecar.native.kiwi.instance import open_instance


def compile_volume_loops() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        open_instance(Path(directory), Mode.CREATE) as database,
    ):
        database.write([(HASH_DATA, b"a row", None)])
        take_census(database)
        list(entries(database, incarnation=0, now_microseconds=0))
