"""Counts one database's keys by slot, in a compiled loop over its meta rows."""

from kiwi_sidecar.rocks.jit import Bytes, bytes_at, compiled, shared  # isort: skip

import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kiwi_sidecar.kiwi import families, rows
from kiwi_sidecar.rocks import native
from kiwi_sidecar.rocks.compiled_log import little_endian
from kiwi_sidecar.rocks.database import Database
from kiwi_sidecar.topology.hashing import KIWI_SLOTS
from kiwi_sidecar.volume import errors

Numbers = NDArray[np.int64]

_ROWS_PER_CALL = 1 << 19  # so that Ctrl-C is seen
_DONE, _MORE, _UNKNOWN_ROW = range(3)


@dataclass(frozen=True)
class Census:
    keys: Numbers  # live keys, by type byte and slot
    newest: Numbers  # by slot: the latest time at which a key is known to have been written


def take_census(database: Database, slots: int = KIWI_SLOTS) -> Census:
    """By the routing that has this many slots."""
    census = Census(
        np.zeros((max(rows.TYPE_NAMES) + 1, slots), np.int64), np.zeros(slots, np.int64)
    )
    now, sizes, outcome = time.time_ns() // 1000, np.zeros(2, np.int64), _MORE
    with database.iterator(families.META, bulk=True) as iterator:
        while outcome == _MORE:
            outcome = _count(iterator, now, sizes, census.keys, census.newest)
    if outcome == _UNKNOWN_ROW:
        raise errors.unknown_format("a row that no known Kiwi writes")
    return census


@shared
def _written_at(meta: Bytes, size: int) -> int:
    created = 0 if meta[0] == rows.VECTOR_SET else little_endian(meta, size - 16, 8)
    if rows.HASH <= meta[0] <= rows.ZSET:
        return max(created, rows.version_of(meta))
    return created


@compiled
def _count(iterator: int, now: int, sizes: Numbers, keys: Numbers, newest: Numbers) -> int:
    for _ in range(_ROWS_PER_CALL):
        if not native.iterator_valid(iterator):
            return _DONE
        key = bytes_at(native.iterator_key(iterator, sizes.ctypes.data))
        meta = bytes_at(native.iterator_value(iterator, sizes.ctypes.data + 8))
        slot = rows.slot_of_row(families.META, key, sizes[0], len(newest))
        if slot == rows.MALFORMED or not rows.is_known_meta(meta, sizes[1]):
            return _UNKNOWN_ROW
        if rows.is_live(meta, sizes[1], now):
            keys[meta[0], slot] += 1
        newest[slot] = max(newest[slot], _written_at(meta, sizes[1]))
        native.iterator_next(iterator)
    return _MORE
