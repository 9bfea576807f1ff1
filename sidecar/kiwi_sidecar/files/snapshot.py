"""Snapshots a database that may be serving, without opening it."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import tenacity

from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.manifest import DatabaseState, current_manifest, read_manifest

Place = Callable[[Path, Path], object]


class MovedOnError(RocksError):
    """A flush or a compaction finished while the snapshot was being taken."""


@tenacity.retry(
    retry=tenacity.retry_if_exception_type((MovedOnError, FileNotFoundError)),
    stop=tenacity.stop_after_attempt(50),
    wait=tenacity.wait_random(0, 0.02),
    reraise=True,
)
def take_snapshot(
    source: Path, destination: Path, *, place_table: Place = os.link, place_wal: Place | None
) -> DatabaseState:
    """Replaces `destination`, and syncs nothing.

    Without WALs the column families are as of different moments. A linked WAL goes on growing,
    and a snapshot that has one must only be opened read-only.
    """
    shutil.rmtree(destination, ignore_errors=True)
    destination.mkdir(parents=True)
    state = read_manifest(source)
    for table in state.tables:
        place_table(source / table.file_name, destination / table.file_name)
    if place_wal:
        for number, wal in list_wals(source).items():
            if number >= state.first_needed_log:
                place_wal(wal, destination / wal.name)
        # RocksDB deletes a WAL only after writing to the MANIFEST.
        manifest = current_manifest(source)
        if (manifest.name, manifest.stat().st_size) != (state.file_name, len(state.content)):
            raise MovedOnError(f"{source} changes faster than it can be linked")
    (destination / state.file_name).write_bytes(state.content)
    (destination / "CURRENT").write_text(f"{state.file_name}\n")
    return state
