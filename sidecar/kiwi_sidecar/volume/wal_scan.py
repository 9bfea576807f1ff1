"""Verifies every record of a database's WALs, where the gate reads only their ends.

RocksDB cannot be asked: it passes over zeroed blocks, and takes other damage for a power cut.
"""

from kiwi_sidecar.rocks.jit import Bytes, compiled  # isort: skip

from pathlib import Path

import numpy as np

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.compiled_log import little_endian, next_record
from kiwi_sidecar.rocks.files import find_endless_header, list_wals
from kiwi_sidecar.rocks.manifest import read_manifest
from kiwi_sidecar.volume import errors, wals
from kiwi_sidecar.volume.reasons import VolumeReason


def scan_wals(
    directory: Path, *, durable_sequence: int | None, shown_as: Path | None = None
) -> dict[str, int]:
    """A hole after `durable_sequence` is a power cut's doing. With None, no hole is excused.

    Returns, by name, where a WAL has garbage that RocksDB's recovery would never get past.
    """
    database, endless = read_manifest(directory), {}
    reached = database.sequence_before_wals
    for number, wal in list_wals(directory).items():
        size = wal.stat().st_size
        if number < database.first_needed_log or not (ending := wals.last_batch(wal, size)):
            continue
        required = ending.last
        if durable_sequence is not None:
            required = min(required, max(durable_sequence, database.last_sequence))
        content = np.asarray(np.memmap(wal, np.uint8, "r", shape=size))
        position, last = _up_to_damage(content, np.empty(size, np.uint8))
        reached = last if position else reached
        if reached < required:
            raise Refusal(
                VolumeReason.WAL_DAMAGED,
                expected=f"whole records in {(shown_as or directory) / wal.name}",
                found=f"damage from byte {position}, after write {reached} of {ending.last}, "
                "where recovery would stop",
                next_step=errors.RESTORE_OR_ACCEPT,
            )
        if (header := find_endless_header(wal, position)) is not None:
            endless[wal.name] = header
    return endless


def check_wal_records(
    directory: Path, *, durable_sequence: int, shown_as: Path | None = None
) -> None:
    """RocksDB may open the directory once this has passed."""
    endless = scan_wals(directory, durable_sequence=durable_sequence, shown_as=shown_as)
    for name, position in endless.items():
        raise errors.wal_garbled((shown_as or directory) / name, position)


@compiled
def _up_to_damage(content: Bytes, batch: Bytes) -> tuple[int, int]:
    """The size of the whole records at the start, and their last write."""
    position = last = 0
    while True:
        after, size, _ = next_record(content, position, 0, batch, 0)
        if after == position or size < 12:
            return position, last
        position, last = after, little_endian(batch, 0, 8) + little_endian(batch, 8, 4) - 1
