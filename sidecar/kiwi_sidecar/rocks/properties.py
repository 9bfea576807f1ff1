"""What a table says of itself, read without RocksDB. Checksums are left for RocksDB to check.

A table ends with its meta index, that block's trailer, and a footer. The meta index tells where
the properties are. Both are blocks of keys and values, and neither is ever compressed.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar.rocks.log import little_endian, varint

_FOOTER_BYTES, _TRAILER_BYTES = 53, 5
_FOOTER_MARK = b"\x3e\x00\x7a\x00"  # since format 6
_LARGEST_BLOCK = 1 << 20


@dataclass(frozen=True)
class Properties:
    entries: int
    deletions: int  # among the entries
    is_compressed: bool


def read_properties(table: Path) -> Properties | None:
    """None for a table that is damaged, or of another format."""
    with table.open("rb") as file:

        def read(start: int, size: int) -> bytes:
            is_sane = 0 <= start < 1 << 62 and size <= _LARGEST_BLOCK
            return os.pread(file.fileno(), size, start) if is_sane else b""

        footer_at = os.fstat(file.fileno()).st_size - _FOOTER_BYTES
        if (footer := read(footer_at, _FOOTER_BYTES))[1:5] != _FOOTER_MARK:
            return None
        size = little_endian(footer, 13, 4)
        try:
            handle = _entries(read(footer_at - _TRAILER_BYTES - size, size))[b"rocksdb.properties"]
            start, after = varint(handle, 0, len(handle))
            found = _entries(read(start, varint(handle, after, len(handle))[0]))
            entries, deletions = found[b"rocksdb.num.entries"], found[b"rocksdb.deleted.keys"]
            compression = found[b"rocksdb.compression"]
        except KeyError:
            return None
    return Properties(
        entries=varint(entries, 0, len(entries))[0],
        deletions=varint(deletions, 0, len(deletions))[0],
        # Like `BuiltinV2;04;`, with the codecs that blocks really use in the middle.
        is_compressed=any(compression.split(b";")[1:2]),
    )


def _entries(block: bytes) -> dict[bytes, bytes]:
    """Each key shares a beginning with the one before. A list of offsets ends the block."""
    end = len(block) - 4 * (1 + int.from_bytes(block[-4:], "little"))
    found, key, at = {}, b"", 0
    while at < end:
        shared, at = varint(block, at, end)
        own, at = varint(block, at, end)
        size, at = varint(block, at, end)
        key = key[:shared] + block[at : at + own]
        found[key] = block[at + own : at + own + size]
        at += own + size
    return found
