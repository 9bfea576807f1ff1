"""Verifies a log from its start, and names what it has verified by a checksum.

In Python, checking small records one by one takes ten times as long as comparing that checksum.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from crc32c import crc32c

from kiwi_sidecar.formats.files import records_backward
from kiwi_sidecar.formats.log import BLOCK_SIZE, FIRST, FULL, HEADER_SIZE, LAST, MIDDLE

_HEADER = struct.Struct("<IHB")
_READ_BYTES = 1 << 18  # stays in the processor's cache
# By whether a record has begun: the fragments that may follow, and whether each leaves one begun.
_MAY_FOLLOW = ({FULL: False, FIRST: True}, {MIDDLE: True, LAST: False})


class Prefix(NamedTuple):
    """Bytes at the start of a log that were seen to be whole records."""

    size: int
    crc: int
    last_record_crc: int = 0  # tells this log from another of its name, also if `crc` fails


NOTHING = Prefix(0, 0)


def size_of_whole_records(path: Path, size: int, known: Prefix) -> int:
    """Where the first damage or the end is, within `size`. `known` may be wrong or outdated."""
    start = known if known.size <= size and _still_holds(path, known) else NOTHING
    return max(extensions(path, start, size), default=start).size


def last_record_crc(path: Path, size: int) -> int | None:
    """Of the last whole record within `size`. A WAL's records include their sequence numbers."""
    with closing(records_backward(path, size)) as records:
        return next(map(crc32c, records), None)


def extensions(path: Path, prefix: Prefix, size: int) -> Iterator[Prefix]:
    """Ever longer prefixes, a block at a time, until there is damage or `size` is reached."""
    offset, crc, has_begun = prefix.size, prefix.crc, False
    with path.open("rb", buffering=0) as file:
        while offset < size:
            room = BLOCK_SIZE - offset % BLOCK_SIZE
            block = os.pread(file.fileno(), min(room, size - offset), offset)
            verified, whole, has_begun = _verify_block(block, has_begun)
            if whole:
                crc = crc32c(block[:whole], crc)
                yield Prefix(offset + whole, crc)
            if room - verified >= HEADER_SIZE:  # more than the padding at a block's end
                return
            offset, crc = offset + room, crc32c(block[whole:], crc)


def _verify_block(block: bytes, has_begun: bool) -> tuple[int, int, bool]:
    """The end of the sound fragments, that of the last whole record, and whether one has begun."""
    position = whole = 0
    last_header, read_header = len(block) - HEADER_SIZE, _HEADER.unpack_from
    while position <= last_header:
        stored, length, kind = read_header(block, position)
        end = position + HEADER_SIZE + length
        crc = crc32c(block[position + 6 : end])
        if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != stored:
            break
        if (goes_on := _MAY_FOLLOW[has_begun].get(kind)) is None or end > len(block):
            break
        position, has_begun = end, goes_on
        if not goes_on:
            whole = end
    return position, whole, has_begun


def _still_holds(path: Path, prefix: Prefix) -> bool:
    buffer, left, crc = memoryview(bytearray(_READ_BYTES)), prefix.size, 0
    with path.open("rb", buffering=0) as file:
        while left and (count := file.readinto(buffer[:left])):
            left, crc = left - count, crc32c(buffer[:count], crc)
    return not left and crc == prefix.crc
