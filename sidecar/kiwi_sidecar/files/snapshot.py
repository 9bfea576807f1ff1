"""Snapshots a database that may be serving, without opening it."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tenacity

from kiwi_sidecar.files.pins import Pins, writing_scratch
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import end_of_records, list_wals
from kiwi_sidecar.formats.manifest import DatabaseState, current_manifest, read_manifest
from kiwi_sidecar.limits import allow_many_files

Place = Callable[[Path, Path], object]


@dataclass(frozen=True)
class PinnedFile:
    path: str  # in the volume
    descriptor: int
    size: int

    @property
    def is_table(self) -> bool:
        return self.path.endswith(".sst")

    @property
    def is_wal(self) -> bool:
        return self.path.endswith(".log")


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


def capture(
    volume: Path, path: str, view: Path, pins: Pins
) -> tuple[DatabaseState, list[PinnedFile]]:
    """Snapshots one database into `view / path`, as symbolic links to pinned descriptors.

    RocksDB can open that, and cannot remove a file of the engine's through it. The size of each WAL
    is the end of its last whole record.
    """
    allow_many_files()
    opened: dict[str, int] = {}

    def place(source: Path, link: Path) -> None:
        if link.name in opened:  # by an attempt that a flush overtook
            pins.release(opened.pop(link.name))
        opened[link.name] = pins.open(source)
        link.symlink_to(f"/proc/self/fd/{opened[link.name]}")

    with writing_scratch():
        database = take_snapshot(volume / path, view / path, place_table=place, place_wal=place)
    files = []
    for file in sorted((view / path).iterdir()):
        descriptor = opened.pop(file.name) if file.name in opened else pins.open(file)
        size = end_of_records(file) if file.suffix == ".log" else os.fstat(descriptor).st_size
        files.append(PinnedFile(f"{path}/{file.name}", descriptor, size))
    for descriptor in opened.values():
        pins.release(descriptor)
    return database, files
