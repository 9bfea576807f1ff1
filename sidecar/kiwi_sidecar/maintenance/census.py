"""Counts one database's keys by slot, in a compiled loop over each range of its meta rows."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from kiwi_model.reasons import unknown_format
from kiwi_model.topology.hashing import KIWI_SLOTS
from kiwi_sidecar.formats import families
from kiwi_sidecar.limits import thread_count
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.compiled_log import little_endian
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.jit import Bytes, bytes_at, per_row, shared
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.ranges import KeyRange, key_ranges
from kiwi_sidecar.native.kiwi.routes import Numbers


@dataclass(frozen=True)
class Census:
    keys: Numbers  # live keys, by type byte and slot
    newest: Numbers  # by slot: the latest time at which a key is known to have been written


def take_census(database: Database, slots: int = KIWI_SLOTS) -> Census:
    """By the routing that has this many slots."""
    threads, now = thread_count(), time.time_ns() // 1000
    ranges = [one for one in key_ranges([database], threads) if one.family == families.META]
    total = _empty_census(slots)
    with ThreadPoolExecutor(threads) as pool:
        for part in pool.map(partial(_count_range, database, slots, now), ranges):
            np.add(total.keys, part.keys, out=total.keys)
            np.maximum(total.newest, part.newest, out=total.newest)
    return total


def _empty_census(slots: int) -> Census:
    types = max(rows.TYPE_NAMES) + 1
    return Census(np.zeros((types, slots), np.int64), np.zeros(slots, np.int64))


def _count_range(database: Database, slots: int, now: int, key_range: KeyRange) -> Census:
    census = _empty_census(slots)
    with database.iterator(families.META, key_range.start, key_range.end, bulk=True) as iterator:
        if not _count(iterator, now, np.zeros(2, np.int64), census.keys, census.newest):
            raise unknown_format("a row that no known Kiwi writes")
    return census


@shared
def _written_at(meta: Bytes, size: int) -> int:
    created = 0 if meta[0] == rows.VECTOR_SET else little_endian(meta, size - 16, 8)
    if rows.HASH <= meta[0] <= rows.ZSET:
        return max(created, rows.version_of(meta))
    return created


@per_row
def _count(iterator: int, now: int, sizes: Numbers, keys: Numbers, newest: Numbers) -> bool:
    """False at a row that no known Kiwi writes."""
    while functions.iterator_valid(iterator):
        key = bytes_at(functions.iterator_key(iterator, sizes.ctypes.data))
        meta = bytes_at(functions.iterator_value(iterator, sizes.ctypes.data + 8))
        slot = rows.slot_of_row(families.META, key, sizes[0], len(newest))
        if slot == rows.MALFORMED or not rows.is_known_meta(meta, sizes[1]):
            return False
        if rows.is_live(meta, sizes[1], now):
            keys[meta[0], slot] += 1
        newest[slot] = max(newest[slot], _written_at(meta, sizes[1]))
        functions.iterator_next(iterator)
    return True
