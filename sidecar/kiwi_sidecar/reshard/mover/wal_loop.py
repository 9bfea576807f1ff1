"""The compiled loops of the replay: WAL bytes to operations, and those to write batches.

A WAL record is one batch: its first sequence number (8 bytes), a count (4), then that many
operations, each of which uses up a sequence number.
"""

import numpy as np

from kiwi_sidecar.formats.families import LIST_DATA, VECTOR_DATA, ZSET_SCORE
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.compiled_log import little_endian, next_record, varint, widen
from kiwi_sidecar.native.jit import address_of, bytes_at, compiled, per_row, shared
from kiwi_sidecar.native.kiwi.routes import (
    Buffer,
    Numbers,
    Routes,
    destination_of,
    with_incarnation,
)
from kiwi_sidecar.native.kiwi.rows import RESERVED, prefix_end

END_OF_DATA, REACHED_CUT, DAMAGED, GAP, UNKNOWN_OPERATION = range(5)
ANY_SEQUENCE = -1
ALREADY_COPIED = -1  # in place of a family

# The columns of an operation. Keys and values are addresses, and a delete's value is 0.
FAMILY, KEY, KEY_SIZE, VALUE, VALUE_SIZE, COLUMNS = range(6)
SHORTEST_KEY = 21

_BATCH_HEADER = 12
_SORT_KEY_BYTES = 64
_DELETE, _PUT, _FAMILY_DELETE, _FAMILY_PUT = 0, 1, 4, 5


@shared
def _decode_batch(
    batch: Buffer, start: int, end: int, families: Numbers, operations: Numbers, count: int
) -> int:
    """Returns the new count of operations, or -1."""
    address = address_of(batch)
    at = start + _BATCH_HEADER
    for _ in range(little_endian(batch, start + 8, 4)):
        if at >= end:
            return -1
        kind, family_id = widen(batch[at]), 0
        at += 1
        if kind in (_FAMILY_DELETE, _FAMILY_PUT):
            family_id, at = varint(batch, at, end)
        elif kind not in (_DELETE, _PUT):
            return -1
        key_size, key = varint(batch, at, end)
        if not (0 <= family_id < len(families) and SHORTEST_KEY <= key_size <= end - key):
            return -1
        at, value, value_size = key + key_size, 0, 0
        if kind in (_PUT, _FAMILY_PUT):
            value_size, at = varint(batch, at, end)
            if not 0 <= value_size <= end - at:
                return -1
            value, at = address + at, at + value_size
        if families[family_id] != ALREADY_COPIED:
            operations[count, FAMILY] = families[family_id]
            operations[count, KEY], operations[count, KEY_SIZE] = address + key, key_size
            operations[count, VALUE], operations[count, VALUE_SIZE] = value, value_size
            count += 1
    return count if at == end else -1


@compiled
def decode(
    data: Buffer,
    file_offset: int,
    families: Numbers,
    sequence: int,
    latest_start: int,
    cut: int,
    operations: Numbers,
) -> tuple[int, int, int, int]:
    """Decodes whole batches, from the one numbered `sequence` up to `cut`.

    Their fragments are joined in place, at the front of `data`.

    With ANY_SEQUENCE the first may have any number up to `latest_start`. `families` is by
    RocksDB's id. Returns why it stopped, the bytes used, the operations and the next sequence.
    """
    position = filled = count = 0
    while True:
        after, end, damaged = next_record(data, position, file_offset, data, filled)
        if after == position:
            return DAMAGED if damaged else END_OF_DATA, position, count, sequence
        if end - filled < _BATCH_HEADER:
            return UNKNOWN_OPERATION, position, count, sequence
        first = little_endian(data, filled, 8)
        if first != sequence and not (sequence == ANY_SEQUENCE and first <= latest_start):
            return GAP, position, count, sequence
        if first > cut:
            return REACHED_CUT, position, count, first
        decoded = _decode_batch(data, filled, end, families, operations, count)
        if decoded < 0:
            return UNKNOWN_OPERATION, position, count, sequence
        sequence = first + little_endian(data, filled + 8, 4)
        position, filled, count = after, end, decoded


@compiled
def route(operations: Numbers, source: int, routes: Routes) -> Numbers:
    destinations = np.empty(len(operations), np.int64)
    for index in range(len(operations)):
        family, key = operations[index, FAMILY], operations[index, KEY]
        destinations[index] = destination_of(
            routes, source, family, key, operations[index, KEY_SIZE]
        )
    return destinations


@compiled
def sort_keys(operations: Numbers) -> Buffer:
    """The beginning of each row's key, in so far as its family's order is bytewise. Keys that
    RocksDB takes as equal, such as those of the scores 0 and -0, give the same bytes."""
    keys = np.zeros((len(operations), _SORT_KEY_BYTES), np.uint8)
    for index in range(len(operations)):
        family, key, size, _, _ = operations[index]
        if family in (LIST_DATA, ZSET_SCORE):
            size = prefix_end(family, bytes_at(key), size)
        start = 0 if family == VECTOR_DATA else RESERVED
        keys[index, 0] = family
        at = address_of(keys) + index * _SORT_KEY_BYTES + 1
        functions.memmove(at, key + start, min(size - start, _SORT_KEY_BYTES - 1))
    return keys


def nearly_sorted(operations: Numbers) -> Numbers:
    """RocksDB takes a row sooner near the one before. Operations on one row keep their order."""
    keys = sort_keys(operations).view(f"S{_SORT_KEY_BYTES}").ravel()
    return operations[keys.argsort(kind="stable")]


@per_row
def fill_batch(
    operations: Numbers, batch: int, family_handles: Numbers, incarnation: int, scratch: Buffer
) -> None:
    """`scratch` must be as long as any key."""
    for index in range(len(operations)):
        family, key, size, value, value_size = operations[index]
        if family == VECTOR_DATA:
            key = with_incarnation(key, size, incarnation, scratch)
        if value:
            functions.batch_put(batch, family_handles[family], key, size, value, value_size)
        else:
            functions.batch_delete(batch, family_handles[family], key, size)
