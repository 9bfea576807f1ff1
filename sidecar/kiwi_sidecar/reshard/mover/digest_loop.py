"""The compiled loops that check a move. They share none of its routing, merging or rewriting."""

from kiwi_sidecar.rocks.jit import bytes_at, compiled, float_at, shared  # isort: skip

import math
from typing import NamedTuple

import numpy as np

from kiwi_sidecar.kiwi import rows
from kiwi_sidecar.kiwi.families import META, VECTOR_DATA, ZSET_SCORE
from kiwi_sidecar.kiwi.routes import Buffer, Numbers
from kiwi_sidecar.rocks import native

FINISHED, PAUSED, UNKNOWN_ROW, READ_FAILED = range(4)

# The rows and columns of a tally.
OWNED, MISPLACED = range(2)
ALL_ROWS, LIVE_ROWS, HASH_SUM = range(3)

_TYPE_OF_FAMILY = np.array(rows.TYPE_OF_FAMILY)


class Subject(NamedTuple):
    """One instance, and the standard by which its rows are judged."""

    database: int
    read_options: int
    meta_handle: int
    number: int
    incarnation: int
    now_microseconds: int
    owners: Buffer


@shared
def _write_meta_key(family: int, key: int, end: int, meta_key: Buffer) -> int:
    """Returns its length."""
    length = end
    if family == VECTOR_DATA:
        meta_key[: rows.RESERVED] = 0
        length = rows.RESERVED
        for index in range(rows.VECTOR_HEADER, end):
            meta_key[length] = bytes_at(key)[index]
            meta_key[length + 1] = 1
            length += 1 if meta_key[length] else 2
        meta_key[length : length + 2] = 0
        length += 2
    else:
        native.memmove(meta_key.ctypes.data, key, end)
    meta_key[length : length + rows.PADDING] = 0
    return length + rows.PADDING


@shared
def _live_version(
    subject: Subject, family: int, meta_key: Buffer, length: int, error: Numbers, size: Numbers
) -> tuple[bool, int]:
    """Whether the key is a live collection that keeps rows in `family`, and their version."""
    pinned = native.get_pinned(
        subject.database,
        subject.read_options,
        subject.meta_handle,
        meta_key.ctypes.data,
        length,
        error.ctypes.data,
    )
    if not pinned:
        return False, 0
    meta = bytes_at(native.pinned_value(pinned, size.ctypes.data))
    is_live = (
        rows.is_known_meta(meta, size[0])
        and meta[0] == _TYPE_OF_FAMILY[family]
        and rows.is_live(meta, size[0], subject.now_microseconds)
    )
    version = rows.version_of(meta) if is_live else 0
    native.pinned_destroy(pinned)
    return is_live, version


@compiled
def tally_rows(
    subject: Subject, family: int, iterator: int, tally: Numbers, budget: int
) -> tuple[int, int, int, int]:
    """Adds a hash of each live row to `tally`. A sum does not depend on where the rows are kept.

    Returns why it stopped, any error message, and the rows and bytes that it read.
    """
    key_size, value_size, error = (
        np.zeros(1, np.int64),
        np.zeros(1, np.int64),
        np.zeros(1, np.int64),
    )
    prefix, meta_key = np.empty(0, np.uint8), np.empty(0, np.uint8)
    count = read = end = slot = version = 0
    is_live = collection_is_live = False
    while native.iterator_valid(iterator):
        if read >= budget:
            return PAUSED, 0, count, read
        key = native.iterator_key(iterator, key_size.ctypes.data)
        size = key_size[0]
        if (
            family == META
            or not 0 < end <= size - 16
            or native.memcmp(key, prefix.ctypes.data, end)
        ):
            slot = rows.slot_of_row(family, bytes_at(key), size, len(subject.owners))
            if slot == rows.MALFORMED:
                return UNKNOWN_ROW, 0, count, read
            if family != META:
                end = rows.prefix_end(family, bytes_at(key), size)
                if end > len(prefix):
                    prefix, meta_key = np.empty(2 * end, np.uint8), np.empty(4 * end + 32, np.uint8)
                native.memmove(prefix.ctypes.data, key, end)
                length = _write_meta_key(family, key, end, meta_key)
                collection_is_live, version = _live_version(
                    subject, family, meta_key, length, error, value_size
                )
                if error[0]:
                    return READ_FAILED, error[0], count, read

        value = native.iterator_value(iterator, value_size.ctypes.data)
        if family == META:
            if not rows.is_known_meta(bytes_at(value), value_size[0]):
                return UNKNOWN_ROW, 0, count, read
            is_live = rows.is_live(bytes_at(value), value_size[0], subject.now_microseconds)
        else:
            is_live = collection_is_live and version == rows.version_of_row(
                family, bytes_at(key), size
            )
        if family == VECTOR_DATA:
            is_live &= rows.incarnation_of_row(bytes_at(key), size) == subject.incarnation
            key_hash = native.xxh3(key + end + 8, size - end - 8, native.xxh3(key, end, 0))
        else:
            key_hash = native.xxh3(key, size, 0)

        place = OWNED if subject.owners[slot] == subject.number else MISPLACED
        tally[place, ALL_ROWS] += 1
        if is_live:
            tally[place, LIVE_ROWS] += 1
            tally[place, HASH_SUM] += native.xxh3(value, value_size[0], key_hash)
        count += 1
        read += size + value_size[0]
        native.iterator_next(iterator)
    return FINISHED, 0, count, read


@shared
def _identity(family: int, key: int, size: int) -> int:
    """A hash that is equal for keys that RocksDB takes as equal: 0 and -0 are one score."""
    score_at = rows.prefix_end(family, bytes_at(key), size) + 8
    if family == ZSET_SCORE:
        score = float_at(key + score_at)
        if score == 0 or math.isnan(score):
            before = native.xxh3(key, score_at, -1 if score == 0 else -2)
            return native.xxh3(key + score_at + 8, size - score_at - 8, before)
    return native.xxh3(key, size, family)


@compiled
def count_unapplied(
    operations: Numbers, source: Subject, target_owners: Buffer, targets: Numbers
) -> tuple[int, int]:
    """Reads back the last operation on each row. Returns how many differ, and any error message.

    Each row of `targets` has a database, its incarnation, and its family handles.
    """
    size_found, error = np.zeros(1, np.int64), np.zeros(1, np.int64)
    scratch = np.empty(0, np.uint8)
    seen = {0}
    wrong = 0
    for index in range(len(operations) - 1, -1, -1):
        family, key, size, value, value_size = operations[index]
        slot = rows.slot_of_row(family, bytes_at(key), size, len(source.owners))
        identity = _identity(family, key, size)
        if source.owners[slot] != source.number or identity in seen:
            continue
        seen.add(identity)
        target = target_owners[rows.slot_of_row(family, bytes_at(key), size, len(target_owners))]
        if family == VECTOR_DATA:
            if rows.incarnation_of_row(bytes_at(key), size) != source.incarnation:
                continue
            if size > len(scratch):
                scratch = np.empty(2 * size, np.uint8)
            native.memmove(scratch.ctypes.data, key, size)
            last = rows.prefix_end(family, bytes_at(key), size) + 7
            for byte in range(8):
                scratch[last - byte] = bytes_at(targets[target, 1:].ctypes.data)[byte]
            key = np.int64(scratch.ctypes.data)
        database, handle = targets[target, 0], targets[target, 2 + family]
        pinned = native.get_pinned(
            database, source.read_options, handle, key, size, error.ctypes.data
        )
        if error[0]:
            break
        if pinned:
            found = native.pinned_value(pinned, size_found.ctypes.data)
            if not value or size_found[0] != value_size or native.memcmp(found, value, value_size):
                wrong += 1
            native.pinned_destroy(pinned)
        elif value:
            wrong += 1
    return wrong, error[0]
