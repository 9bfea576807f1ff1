"""A meta block's bytes: a 12-byte header, 48 bytes of watermarks, opaque bytes and a CRC."""

import struct
from typing import NamedTuple, Self

from crc32c import crc32c

from . import record
from .errors import DamagedError, UnknownFormatError
from .record import CRC, CRC32C_FLAG, FORMAT_VERSION, NO_ADDRESS, Address

_MAGIC = b"KVMB"
_HEADER = struct.Struct("<4s2sHHH")
_WATERMARKS = struct.Struct("<6Q")
_OPAQUE_START = _HEADER.size + _WATERMARKS.size

MAX_OPAQUE_BYTES = 0xFFFF - _WATERMARKS.size
MAX_BLOCK_BYTES = _OPAQUE_START + MAX_OPAQUE_BYTES + CRC.size


class MetaBlock(NamedTuple):
    highest: Address | None = None
    lowest: Address | None = None
    last_committed: int = 0
    last_prepared: int = 0
    opaque: bytes = b""

    def encode(self) -> bytes:
        addresses = (*(self.highest or NO_ADDRESS), *(self.lowest or NO_ADDRESS))
        payload = _WATERMARKS.pack(*addresses, self.last_committed, self.last_prepared)
        payload += self.opaque
        covered = _HEADER.pack(_MAGIC, FORMAT_VERSION, CRC32C_FLAG, len(payload), 0) + payload
        return covered + CRC.pack(crc32c(covered))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if len(data) < _OPAQUE_START + CRC.size or not data.startswith(_MAGIC):
            raise _damaged("has no header")
        _, format_version, flags, length, padding_length = _HEADER.unpack_from(data)
        if format_version != FORMAT_VERSION:
            raise record.unknown_version("meta block", format_version)
        end = _HEADER.size + length + padding_length
        if length < _WATERMARKS.size or end + CRC.size != len(data):
            raise _damaged("has the wrong length")
        if CRC.pack(crc32c(data[:end])) != data[end:]:
            raise _damaged("fails its checksum")
        if flags != CRC32C_FLAG:
            raise UnknownFormatError(
                f"A meta block has the unknown flags {flags:#06x}. Use the release that wrote it."
            )
        marks = _WATERMARKS.unpack_from(data, _HEADER.size)
        return cls(
            highest=record.address_or_none(*marks[0:2]),
            lowest=record.address_or_none(*marks[2:4]),
            last_committed=marks[4],
            last_prepared=marks[5],
            opaque=data[_OPAQUE_START : _HEADER.size + length],
        )


def _damaged(problem: str) -> DamagedError:
    return DamagedError(f"The meta block {problem}. Restore it from a copy.")
