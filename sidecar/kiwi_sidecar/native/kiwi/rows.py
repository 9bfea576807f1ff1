"""The layout of Kiwi's rows. Each `shared` function serves Python and the compiled loops alike.

A key in every family but the vectors' begins with a prefix: 8 zero bytes, the user's key with
each 00 written as 00 01, then 00 00. A meta key goes on with 16 zero bytes, and a data key with
its collection's version. A vector key is 01, the key's length (4 bytes, big-endian), the key as it
is, the instance's incarnation and the set's version (8 bytes each, big-endian), and the element.

A key's slot is a CRC-16. The usual byte-by-byte form must wait for each look-up before it can begin
the next. Here each byte of a stretch has a table for its distance from the stretch's end, so the
look-ups overlap.
"""

import numpy as np
from numpy.typing import NDArray

from kiwi_model.topology.hashing import CRC16_ARC_TABLE, CRC16_XMODEM_TABLE, REDIS_SLOTS
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.compiled_log import little_endian, widen
from kiwi_sidecar.native.functions import memchr
from kiwi_sidecar.native.jit import Bytes, address_of, compiled_as, shared, unsigned_at

RESERVED = 8
PADDING = 16
VECTOR_HEADER = 5
MALFORMED = -1

# The first byte of a meta value.
STRING, HASH, SET, LIST, ZSET, VECTOR_SET = 0, 1, 2, 3, 4, 7
TYPE_NAMES = {
    STRING: "string",
    HASH: "hash",
    SET: "set",
    LIST: "list",
    ZSET: "zset",
    VECTOR_SET: "vectorset",
}
# The type whose rows each data family holds.
TYPE_OF_FAMILY = (STRING, HASH, SET, LIST, ZSET, ZSET, VECTOR_SET)
EMPTY_STRING_META_SIZE = 33
COLLECTION_META_SIZE = 49
VERSION_AT = 9

_OPENING_BRACE, _CLOSING_BRACE = b"{}"
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_STRETCH = 16


def _by_distance(table: NDArray[np.uint16]) -> list[NDArray[np.uint16]]:
    tables = [table]
    while len(tables) < _STRETCH:
        tables.append(tables[-1] >> 8 ^ table[tables[-1] & 0xFF])
    return tables


# With the bytes of its state swapped, XMODEM takes the same steps as ARC.
_TABLES = np.concatenate(
    _by_distance(np.array(CRC16_ARC_TABLE, np.uint16))
    + _by_distance(np.array(CRC16_XMODEM_TABLE, np.uint16).byteswap())
)


@shared
def continue_crc(crc: int, data: Bytes, start: int, end: int, is_xmodem: bool) -> int:
    while start < end:
        stop, total = min(start + _STRETCH, end), 0
        table = (is_xmodem * _STRETCH + stop - start) << 8
        for index in range(start, stop):
            table -= 256
            total ^= widen(_TABLES[table & 0x1F00 | (widen(data[index]) ^ crc) & 0xFF])
            crc >>= 8
        crc, start = crc ^ total, stop
    return crc


@shared
def finish_crc(crc: int, is_xmodem: bool) -> int:
    return crc >> 8 | (crc & 0xFF) << 8 if is_xmodem else crc


def key_prefix(user_key: bytes) -> bytes:
    return bytes(RESERVED) + user_key.replace(b"\0", b"\0\1") + b"\0\0"


def meta_key(user_key: bytes) -> bytes:
    return key_prefix(user_key) + bytes(PADDING)


def data_prefix(family: int, user_key: bytes, *, version: int, incarnation: int) -> bytes:
    """What the keys of one collection's rows in `family` begin with."""
    if family == families.VECTOR_DATA:
        tail = incarnation.to_bytes(8, "big") + version.to_bytes(8, "big")
        return b"\1" + len(user_key).to_bytes(4, "big") + user_key + tail
    return key_prefix(user_key) + version.to_bytes(8, "little")


def user_key_of(family: int, key: bytes) -> bytes:
    end = prefix_end(family, key, len(key))
    if family == families.VECTOR_DATA:
        return key[VECTOR_HEADER:end]
    return key[RESERVED : end - 2].replace(b"\0\1", b"\0")


def _find(byte: int, data: Bytes, start: int, end: int) -> int:
    """Where the byte first is, or else `end`."""
    found: int = data.find(byte, start, max(start, end))
    return end if found < 0 else found


@compiled_as(_find)
def _find_in_memory(byte: int, data: Bytes, start: int, end: int) -> int:
    if start < end and data[start] == byte:  # spares a run of zeros a call for each
        return start
    found = memchr(address_of(data) + start, byte, max(0, end - start))
    return found - address_of(data) if found else end


def _find_terminator(key: Bytes, size: int) -> int:
    """Where the first two zeros of a prefix's key are, or else `size`."""
    found: int = key.find(b"\0\0", RESERVED, size)
    return size if found < 0 else found


@compiled_as(_find_terminator)
def _find_terminator_in_memory(key: Bytes, size: int) -> int:
    """Each comparison of two rows calls it, so it passes escaped zeros eight bytes at a time."""
    at = _find(0, key, RESERVED, size - 1)
    while at < size - 1 and key[at + 1] != 0:
        at += 1
        while at + 8 < size:
            pairs = unsigned_at(address_of(key) + at) | unsigned_at(address_of(key) + at + 1)
            if (pairs - _LOW_BITS) & ~pairs & _HIGH_BITS:  # one of its bytes is zero
                break
            at += 8
        at = _find(0, key, at, size - 1)
    return at if at < size - 1 else size


@shared
def big_endian(data: Bytes, start: int, size: int) -> int:
    number = 0
    for index in range(size):
        number = number << 8 | widen(data[start + index])
    return number


@shared
def prefix_end(family: int, key: Bytes, size: int) -> int:
    """Where the user's key ends, with its terminator. `size` if a terminator is missing."""
    if family == families.VECTOR_DATA:
        return VECTOR_HEADER + big_endian(key, 1, 4)
    return min(_find_terminator(key, size) + 2, size)


@shared
def _user_key_span(family: int, key: Bytes, size: int) -> tuple[int, int]:
    """Where the user's key lies, or MALFORMED twice for a key that Kiwi would not write."""
    if family == families.VECTOR_DATA:
        if size < VECTOR_HEADER or key[0] != 1 or prefix_end(family, key, size) + 16 > size:
            return MALFORMED, MALFORMED
        return VECTOR_HEADER, prefix_end(family, key, size)
    limit = size - PADDING - 1
    zero = _find(0, key, RESERVED, limit)
    while zero < limit and key[zero + 1] == 1:
        zero = _find(0, key, zero + 2, limit)
    if zero < limit and key[zero + 1] == 0:
        return RESERVED, zero
    return MALFORMED, MALFORMED


@shared
def _hash_tag_span(key: Bytes, start: int, end: int) -> tuple[int, int]:
    opening = _find(_OPENING_BRACE, key, start, end)
    closing = _find(_CLOSING_BRACE, key, opening + 1, end)
    return (opening + 1, closing) if opening + 1 < closing < end else (start, end)


@shared
def is_well_formed(family: int, key: Bytes, size: int) -> bool:
    return _user_key_span(family, key, size)[0] != MALFORMED


@shared
def slot_of_row(family: int, key: Bytes, size: int, slot_count: int) -> int:
    """The slot of the user's key under the routing that has `slot_count` slots, or MALFORMED."""
    index, end = _user_key_span(family, key, size)
    if index == MALFORMED:
        return MALFORMED
    is_redis = slot_count == REDIS_SLOTS
    if is_redis:
        index, end = _hash_tag_span(key, index, end)
    crc = 0
    while index < end:
        zero = end if family == families.VECTOR_DATA else _find(0, key, index, end)
        crc = continue_crc(crc, key, index, min(zero + 1, end), is_redis)
        index = zero + 2
    return finish_crc(crc, is_redis) & slot_count - 1


@shared
def incarnation_of_row(key: Bytes, size: int) -> int:
    return big_endian(key, prefix_end(families.VECTOR_DATA, key, size), 8)


@shared
def version_at(family: int, key: Bytes, end_of_prefix: int) -> int:
    if family == families.VECTOR_DATA:
        return big_endian(key, end_of_prefix + 8, 8)
    return little_endian(key, end_of_prefix, 8)


def version_of_row(family: int, key: bytes, size: int) -> int:
    return version_at(family, key, prefix_end(family, key, size))


@shared
def is_known_meta(meta: Bytes, size: int) -> bool:
    if size < EMPTY_STRING_META_SIZE:
        return False
    kind = widen(meta[0])
    is_collection = HASH <= kind <= ZSET or kind == VECTOR_SET
    return kind == STRING or (is_collection and size >= COLLECTION_META_SIZE)


@shared
def count_of(meta: Bytes) -> int:
    return little_endian(meta, 1, 8)


@shared
def version_of(meta: Bytes) -> int:
    return little_endian(meta, VERSION_AT, 8)


@shared
def expiry_of(meta: Bytes, size: int) -> int:
    """Unix microseconds, or 0 for never."""
    return little_endian(meta, size - 8, 8)


@shared
def is_live(meta: Bytes, size: int, now_microseconds: int) -> bool:
    """For a known meta value: whether Kiwi would show the key."""
    if 0 < expiry_of(meta, size) < now_microseconds:
        return False
    return bool(meta[0] == STRING or count_of(meta) != 0)
