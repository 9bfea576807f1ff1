"""The order of each column family. RocksDB checks only a comparator's name, so these must agree
with Kiwi's on every key."""

import ctypes
import functools
import math

from kiwi_sidecar.formats import families
from kiwi_sidecar.native import call
from kiwi_sidecar.native.functions import memcmp
from kiwi_sidecar.native.jit import bytes_at, callback, float_at, shared, unsigned_at
from kiwi_sidecar.native.kiwi.rows import RESERVED, prefix_end


@shared
def compare_bytes(a: int, a_size: int, b: int, b_size: int) -> int:
    order = memcmp(a, b, min(a_size, b_size))
    if order:
        return order
    return (a_size > b_size) - (a_size < b_size)


@shared
def _compare_scores(a: float, b: float) -> int:
    if math.isnan(a) or math.isnan(b):
        return math.isnan(a) - math.isnan(b)
    return (a > b) - (a < b)


@shared
def compare_rows(family: int, a: int, a_size: int, b: int, b_size: int) -> int:
    """Takes the addresses of two keys."""
    if family != families.LIST_DATA and family != families.ZSET_SCORE:
        return compare_bytes(a, a_size, b, b_size)
    # No prefix begins another, so keys that agree as far as one's prefix have the same one.
    # The reserved bytes, which Kiwi skips for scores, are always zero.
    end = prefix_end(family, bytes_at(a), a_size)
    shorter = min(a_size, b_size)
    if end <= RESERVED or end + 8 > shorter:
        return compare_bytes(a, a_size, b, b_size)
    order = memcmp(a, b, end)
    if order:
        return order
    if unsigned_at(a + end) != unsigned_at(b + end):
        return 1 if unsigned_at(a + end) > unsigned_at(b + end) else -1
    rest = end + 16
    if rest > shorter:
        return compare_bytes(a, a_size, b, b_size)
    if family == families.LIST_DATA:
        a_index, b_index = unsigned_at(a + end + 8), unsigned_at(b + end + 8)
        return int(a_index > b_index) - int(a_index < b_index)
    order = _compare_scores(float_at(a + end + 8), float_at(b + end + 8))
    if order:
        return order
    return compare_bytes(a + rest, a_size - rest, b + rest, b_size - rest)


# RocksDB hands each callback the comparator's state: the family's id, and then its name.
def _compare(state: int, a: int, a_size: int, b: int, b_size: int) -> int:
    return compare_rows(bytes_at(state)[0], a, a_size, b, b_size)


def _name(state: int) -> int:
    return state + 1


_COMPARE, _NAME = callback(5, _compare), callback(1, _name)


@functools.cache
def _state(family: int) -> ctypes.Array[ctypes.c_char]:
    name = families.FAMILIES[family].comparator.rocksdb_name
    return ctypes.create_string_buffer(bytes([family]) + name.encode())


@functools.cache
def comparator_of(family: int) -> int:
    """A `rocksdb_comparator_t*` that is never destroyed, or 0 for bytewise order."""
    if families.FAMILIES[family].comparator is families.BYTEWISE:
        return 0
    return call("comparator_create", _state(family), 0, _COMPARE.address, _NAME.address)
