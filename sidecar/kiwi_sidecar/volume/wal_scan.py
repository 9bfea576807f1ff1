"""Verifies every record of a database's WALs, where the gate reads only their ends.

RocksDB cannot be asked: it passes over zeroed blocks, and takes other damage for a power cut.
"""

from kiwi_sidecar.rocks.jit import Bytes, compiled  # isort: skip

from pathlib import Path

import numpy as np

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.compiled_log import little_endian, next_record
from kiwi_sidecar.rocks.files import list_wals
from kiwi_sidecar.rocks.manifest import read_manifest
from kiwi_sidecar.volume import wals
from kiwi_sidecar.volume.errors import RESTORE_OR_ACCEPT
from kiwi_sidecar.volume.reasons import VolumeReason


def check_wal_records(
    directory: Path, *, durable_sequence: int | None, shown_as: Path | None = None
) -> None:
    """A hole after `durable_sequence` is a power cut's doing. With None, no hole is excused."""
    database = read_manifest(directory)
    for number, wal in list_wals(directory).items():
        size = wal.stat().st_size
        if number < database.first_needed_log or not (span := wals.span_of(wal, size)):
            continue
        required = span.last
        if durable_sequence is not None:
            required = min(required, max(durable_sequence, database.last_sequence))
        content = np.asarray(np.memmap(wal, np.uint8, "r", shape=size))
        reached = _last_before_damage(content, np.empty(size, np.uint8))
        if reached < required:
            raise Refusal(
                VolumeReason.WAL_DAMAGED,
                expected=f"whole records in {(shown_as or directory) / wal.name}",
                found=f"damage after write {reached} of {span.last}, where recovery would stop",
                next_step=RESTORE_OR_ACCEPT,
            )


@compiled
def _last_before_damage(content: Bytes, batch: Bytes) -> int:
    position = last = 0
    while True:
        after, size, _ = next_record(content, position, 0, batch, 0)
        if after == position or size < 12:
            return last
        position, last = after, little_endian(batch, 0, 8) + little_endian(batch, 8, 4) - 1
