"""Counts a snapshot's keys, so that a person can tell a good backup from one of an emptied store.

A scan sees the WALs and every deletion, but it reads the strings' values too. So it is exact for a
small store or an emptied one, and gives way to an estimate once it has read its share.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kiwi_sidecar.formats.tables import estimate_keys
from kiwi_sidecar.maintenance.reading import room_to_open
from kiwi_sidecar.native import call, functions, options
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.jit import bytes_at, per_row
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.options import DEFAULT_FAMILY

SCANNED_BYTES = 32 << 20  # of all instances together
_MEMTABLE_TIER = 3


def count_keys(instances: Sequence[Path]) -> int:
    """Their WALs must have been verified. One instance's unflushed keys are in memory at a time."""
    return sum(_keys_in(instance, SCANNED_BYTES // len(instances)) for instance in instances)


def precompile() -> None:
    with tempfile.TemporaryDirectory() as directory:
        Database(Path(directory), [DEFAULT_FAMILY], Mode.CREATE).close()
        count_keys([Path(directory)])


def _keys_in(instance: Path, most_bytes: int) -> int:
    with room_to_open(instance), Database(instance, [DEFAULT_FAMILY], Mode.READ_ONLY) as database:
        with database.iterator(0, bulk=True) as iterator:
            seen, is_all = _scan(iterator, most_bytes)
        return seen if is_all else max(seen, estimate_keys(instance) + _gain_in_wals(database))


def _gain_in_wals(database: Database) -> int:
    """However often a key was written there, it counts once."""
    unflushed = options.configured("readoptions", read_tier=_MEMTABLE_TIER)
    iterator = call("create_iterator", database.handle, unflushed)
    try:
        call("iter_seek_to_first", iterator)
        written, _ = _scan(iterator, 1 << 62)
    finally:
        call("iter_destroy", iterator)
    deleted = np.zeros(1, np.int64)
    name = b"rocksdb.num-deletes-active-mem-table"
    call("property_int", database.handle, name, deleted.ctypes.data)
    return written - int(deleted[0])


def _scan(iterator: int, most_bytes: int) -> tuple[int, bool]:
    return _count_live(iterator, most_bytes, time.time_ns() // 1000, np.zeros(2, np.int64))


@per_row
def _count_live(
    iterator: int, most_bytes: int, now: int, sizes: NDArray[np.int64]
) -> tuple[int, bool]:
    """The live keys that it passed, and whether it reached the end."""
    keys = 0
    while functions.iterator_valid(iterator):
        if most_bytes <= 0:
            return keys, False
        functions.iterator_key(iterator, sizes.ctypes.data)
        meta = bytes_at(functions.iterator_value(iterator, sizes.ctypes.data + 8))
        if rows.is_known_meta(meta, sizes[1]) and rows.is_live(meta, sizes[1], now):
            keys += 1
        most_bytes -= sizes[0] + sizes[1]
        functions.iterator_next(iterator)
    return keys, True
