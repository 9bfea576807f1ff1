"""The compiled loop that checks a copy. It shares none of its routing, merging or rewriting."""

from typing import NamedTuple

import numpy as np

from kiwi_sidecar.formats.families import META, VECTOR_DATA
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.jit import bytes_at, per_row, shared
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.comparators import compare_bytes
from kiwi_sidecar.native.kiwi.ranges import skip_to
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers

FINISHED, PAUSED, NEEDS_SCRATCH, UNKNOWN_ROW, READ_FAILED = range(5)
NOTES = 4

# The rows and columns of a tally.
OWNED, MISPLACED = range(2)
ALL_ROWS, LIVE_ROWS, HASH_SUM = range(3)

_TYPE_OF_FAMILY = np.array(rows.TYPE_OF_FAMILY)


class Subject(NamedTuple):
    """One instance, and the standard by which its rows are judged."""

    number: int
    incarnation: int
    now_microseconds: int
    owners: Buffer


def new_scratch(key_size: int) -> Buffer:
    """For a collection's prefix, and for its meta key, in which every byte may be escaped."""
    return np.empty((2, 2 * key_size + 32), np.uint8)


@shared
def _write_meta_key(family: int, key: int, end: int, meta_key: Buffer) -> int:
    """Returns its length."""
    length = end
    if family == VECTOR_DATA:
        functions.memset(meta_key.ctypes.data, 0, rows.RESERVED)
        length = rows.RESERVED
        for index in range(rows.VECTOR_HEADER, end):
            meta_key[length] = bytes_at(key)[index]
            meta_key[length + 1] = 1
            length += 1 if meta_key[length] else 2
        meta_key[length] = meta_key[length + 1] = 0
        length += 2
    else:
        functions.memmove(meta_key.ctypes.data, key, end)
    functions.memset(meta_key.ctypes.data + length, 0, rows.PADDING)
    return length + rows.PADDING


@shared
def _live_version(
    subject: Subject, family: int, metas: int, meta_key: int, length: int, size: Numbers
) -> tuple[bool, int]:
    """Whether `metas` stands at this key, and that is a live collection with rows in `family`.
    Also gives their version."""
    if not functions.iterator_valid(metas):
        return False, 0
    found = functions.iterator_key(metas, size.ctypes.data)
    if compare_bytes(found, size[0], meta_key, length):
        return False, 0
    meta = bytes_at(functions.iterator_value(metas, size.ctypes.data))
    is_live = (
        rows.is_known_meta(meta, size[0])
        and meta[0] == _TYPE_OF_FAMILY[family]
        and rows.is_live(meta, size[0], subject.now_microseconds)
    )
    return is_live, rows.version_of(meta) if is_live else 0


@per_row
def tally_rows(
    subject: Subject,
    family: int,
    iterator: int,
    metas: int,
    tally: Numbers,
    budget: int,
    notes: Numbers,
    scratch: Buffer,
) -> tuple[int, int, int, int]:
    """Adds a hash of each live row to `tally`. A sum does not depend on where the rows are kept.

    Returns why it stopped, any key size or error message, and the rows and bytes that it read.
    `metas` is an iterator over the meta rows, and `notes` begins as NOTES zeros.
    """
    key_size, value_size, error, former_end = notes[0:], notes[1:], notes[2:], notes[3:]
    prefix, meta_key = scratch[0], scratch[1]
    count = read = end = slot = version = 0
    is_live = collection_is_live = False
    while functions.iterator_valid(iterator):
        if read >= budget:
            return PAUSED, 0, count, read
        key = functions.iterator_key(iterator, key_size.ctypes.data)
        size = key_size[0]
        if (
            family == META
            or not 0 < end <= size - 16
            or functions.memcmp(key, prefix.ctypes.data, end)
        ):
            slot = rows.slot_of_row(family, bytes_at(key), size, len(subject.owners))
            if slot == rows.MALFORMED:
                return UNKNOWN_ROW, 0, count, read
            if family != META:
                end = rows.prefix_end(family, bytes_at(key), size)
                if 2 * end + 32 > len(prefix):
                    return NEEDS_SCRATCH, 2 * end, count, read
                functions.memmove(prefix.ctypes.data, key, end)
                length = _write_meta_key(family, key, end, meta_key)
                # Collections come in the order of their meta rows, but vector sets by length first.
                if not former_end[0] or (family == VECTOR_DATA and end != former_end[0]):
                    functions.iterator_seek(metas, meta_key.ctypes.data, length)
                former_end[0] = end
                skip_to(META, metas, meta_key.ctypes.data, length, value_size)
                functions.iterator_error(metas, error.ctypes.data)
                if error[0]:
                    return READ_FAILED, error[0], count, read
                collection_is_live, version = _live_version(
                    subject, family, metas, meta_key.ctypes.data, length, value_size
                )

        value = functions.iterator_value(iterator, value_size.ctypes.data)
        if family == META:
            if not rows.is_known_meta(bytes_at(value), value_size[0]):
                return UNKNOWN_ROW, 0, count, read
            is_live = rows.is_live(bytes_at(value), value_size[0], subject.now_microseconds)
        else:
            is_live = collection_is_live and version == rows.version_at(family, bytes_at(key), end)
        if family == VECTOR_DATA:
            is_live &= rows.incarnation_of_row(bytes_at(key), size) == subject.incarnation
            key_hash = functions.xxh3(key + end + 8, size - end - 8, functions.xxh3(key, end, 0))
        else:
            key_hash = functions.xxh3(key, size, 0)

        place = OWNED if subject.owners[slot] == subject.number else MISPLACED
        tally[place, ALL_ROWS] += 1
        if is_live:
            tally[place, LIVE_ROWS] += 1
            tally[place, HASH_SUM] += functions.xxh3(value, value_size[0], key_hash)
        count += 1
        read += size + value_size[0]
        functions.iterator_next(iterator)
    return FINISHED, 0, count, read
