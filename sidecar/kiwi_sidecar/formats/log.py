"""The framing that RocksDB's WALs and MANIFESTs share.

A file is a run of 32 KiB blocks. A record is one or more fragments, each inside one block and
behind a 7-byte header: masked CRC32C (4 bytes), length (2), kind (1).

The MANIFEST reader runs these functions as Python, and the WAL replay compiles them.
"""

from typing import Any

import crc32c

BLOCK_SIZE = 32768
HEADER_SIZE = 7
FULL, FIRST, MIDDLE, LAST = 1, 2, 3, 4


def checksum(data: Any, start: int, size: int) -> int:
    return crc32c.crc32c(data[start : start + size])


def copy_bytes(source: Any, start: int, size: int, target: Any, target_start: int) -> None:
    target[target_start : target_start + size] = source[start : start + size]


def next_record(
    data: Any, position: int, file_offset: int, payloads: Any, filled: int
) -> tuple[int, int, bool]:
    """Joins the record at `data[position]` into `payloads[filled]`.

    `data` begins at `file_offset` in its file. Returns the position after the record, the end of
    its payload, and False. If there is no whole record, returns `position`, `filled`, and whether
    that is because of damage, as opposed to the end of `data`.
    """
    at, end, inside = position, filled, False
    while True:
        room = BLOCK_SIZE - (file_offset + at) % BLOCK_SIZE
        if room < HEADER_SIZE:
            at, room = at + room, BLOCK_SIZE
        if at + HEADER_SIZE > len(data):
            return position, filled, False
        size = little_endian(data, at + 4, 2)
        kind = data[at + 6]
        fits = kind in (MIDDLE, LAST) if inside else kind in (FULL, FIRST)
        if not fits or HEADER_SIZE + size > room:
            return position, filled, True
        if at + HEADER_SIZE + size > len(data):
            return position, filled, False
        crc = checksum(data, at + 6, size + 1)
        if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != little_endian(data, at, 4):
            return position, filled, True
        copy_bytes(data, at + HEADER_SIZE, size, payloads, end)
        at, end, inside = at + HEADER_SIZE + size, end + size, True
        if kind in (FULL, LAST):
            return at, end, False


def widen(byte: int) -> int:
    """Compiled, a byte is unsigned, and mixing that with a signed number would give a float."""
    return int(byte)


def little_endian(data: Any, start: int, size: int) -> int:
    number = 0
    for index in range(size):
        number |= widen(data[start + index]) << 8 * index
    return number


def varint(data: Any, position: int, end: int) -> tuple[int, int]:
    """The number at `position` and the position after it, which is past `end` if it is cut off."""
    number = 0
    for index in range(min(10, end - position)):
        byte = widen(data[position + index])
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    return 0, end + 1
