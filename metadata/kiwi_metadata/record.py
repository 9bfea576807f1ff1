"""A record's bytes: a 42-byte header, the payload, and zeros up to a sector boundary."""

import struct
from enum import IntEnum
from typing import NamedTuple

from crc32c import crc32c

from .errors import UnknownFormatError

FORMAT_VERSION = b"\x01\x00"  # Major, minor.
CRC32C_FLAG = 0x0001
CRC = struct.Struct("<I")
MAX_NUMBER = 2**64 - 1  # Of a version or a sequence.
MAX_PAYLOAD_BYTES = 2**32 - 1

_WIDE_LENGTH_FLAG = 0x0002
_FIELDS = struct.Struct("<4s2sHIHQQQ")


class Address(NamedTuple):
    """Where a record starts. Later records have greater addresses."""

    segment: int
    offset: int


# Zero is the first record's address, so it cannot stand for "none".
NO_ADDRESS = Address(2**64 - 1, 2**64 - 1)


def address_or_none(segment: int, offset: int) -> Address | None:
    return None if (segment, offset) == NO_ADDRESS else Address(segment, offset)


class Kind(IntEnum):
    """The flags of each kind of record."""

    DATA = CRC32C_FLAG | _WIDE_LENGTH_FLAG
    META = DATA | 0x0004
    PREPARED = DATA | 0x0008


class Record(NamedTuple):
    kind: Kind
    version: int
    previous: Address | None
    payload: bytes


def unknown_version(what: str, found: bytes) -> UnknownFormatError:
    return UnknownFormatError(
        f"A {what} has format version {found[0]}.{found[1]}, and only 1.0 is known. "
        "Use the release that wrote it, or restore it from a copy."
    )


class RecordCodec:
    """Subclass this to store records differently."""

    magic = b"KVMR"
    header_size: int = _FIELDS.size + CRC.size

    def encode(self, record: Record, sector_size: int) -> bytes:
        kind, version, previous, payload = record
        segment, offset = previous or NO_ADDRESS
        padding = bytes(-(self.header_size + len(payload)) % sector_size)
        fields = _FIELDS.pack(
            self.magic, FORMAT_VERSION, kind, len(payload), len(padding), segment, offset, version
        )
        checksum = crc32c(padding, crc32c(payload, crc32c(fields)))
        return b"".join((fields, CRC.pack(checksum), payload, padding))

    def size(self, data: memoryview) -> int:
        """The length that the record at the start of `data` claims; 0 if it has no header."""
        if len(data) < self.header_size or data[: len(self.magic)] != self.magic:
            return 0
        lengths: tuple[int, ...] = _FIELDS.unpack_from(data)[3:5]
        return self.header_size + sum(lengths)

    def decode(self, data: memoryview) -> Record | None:
        """The record at the start of `data`, or None if it is torn or damaged."""
        size = self.size(data)
        if not size:
            return None
        _, format_version, flags, length, _, segment, offset, version = _FIELDS.unpack_from(data)
        body = data[self.header_size : size]
        (checksum,) = CRC.unpack_from(data, _FIELDS.size)
        is_whole = size <= len(data) and crc32c(body, crc32c(data[: _FIELDS.size])) == checksum
        # Another version may keep its checksum elsewhere, so a mismatch does not prove it torn.
        # Only zeros can be a write that stopped after the magic.
        if format_version != FORMAT_VERSION and (is_whole or any(format_version)):
            raise unknown_version("record", format_version)
        if not is_whole:
            return None
        try:
            kind = Kind(flags)
        except ValueError:
            raise UnknownFormatError(
                f"A record has the unknown flags {flags:#06x}. Use the release that wrote it."
            ) from None
        return Record(kind, version, address_or_none(segment, offset), bytes(body[:length]))
