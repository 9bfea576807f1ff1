"""What a table says of itself, read without RocksDB. Checksums are left for RocksDB to check.

A table ends with its meta index, that block's trailer, and a footer. The meta index tells where
the properties are. Both are blocks of keys and values, and neither is ever compressed.
"""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from kiwi_model.topology.model import MAX_INSTANCES
from kiwi_sidecar.formats.families import META
from kiwi_sidecar.formats.log import little_endian, varint
from kiwi_sidecar.formats.manifest import current_manifest, read_manifest

_FOOTER_BYTES, _TRAILER_BYTES = 53, 5
_FOOTER_MARK = b"\x3e\x00\x7a\x00"  # since format 6
# From format 7, the codecs in use stand between semicolons. Before, there is one name.
_NO_CODEC = re.compile(rb"[^;]*;;.*|NoCompression")
_LARGEST_BLOCK = 1 << 20
_TAIL_BYTES = 8192
_SESSION_PROPERTY = b"session.identity"  # the start of its name is shared with the one before

_TABLES_REMEMBERED = 8192


@dataclass(frozen=True)
class Properties:
    entries: int
    deletions: int  # among the entries
    row_bytes: int  # before any compression
    index_bytes: int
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
            return _parse(_entries(read(start, varint(handle, after, len(handle))[0])))
        except KeyError:
            return None


def mark_of(descriptor: int, size: int) -> str | None:
    """Equal only for copies of one table, whatever their names. Backups store it.

    A table ends with its properties, which hold its first number and the random ID of the session
    that wrote it. RocksDB begins a session at each open, so no two histories share one. The ID must
    lie within the bytes that are hashed, which parsing the properties would not show.
    """
    tail = os.pread(descriptor, _TAIL_BYTES, max(0, size - _TAIL_BYTES))
    return sha256(b"%d %b" % (size, tail)).hexdigest() if _SESSION_PROPERTY in tail else None


def _parse(found: dict[bytes, bytes]) -> Properties:
    def number(name: bytes) -> int:
        value = found[b"rocksdb." + name]
        return varint(value, 0, len(value))[0]

    return Properties(
        entries=number(b"num.entries"),
        deletions=number(b"deleted.keys"),
        row_bytes=number(b"raw.key.size") + number(b"raw.value.size"),
        index_bytes=number(b"index.size"),
        is_compressed=not _NO_CODEC.fullmatch(found[b"rocksdb.compression"]),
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


def estimate_keys(directory: Path) -> int:
    """Raises `OSError` or `RocksError`, also if a compaction removes a table meanwhile.

    Each key has one row in the first column family. As in RocksDB's `estimate-num-keys`, a deletion
    is taken to cancel one row. Until a compaction, a key that was written again counts again, and
    so does one that has expired. What is only in the WALs is not counted.
    """
    return _keys_in_instance(directory, _version_of(current_manifest(directory)))


def _version_of(file: Path) -> tuple[int, ...]:
    found = file.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns


@lru_cache(maxsize=2 * MAX_INSTANCES)
def _keys_in_instance(directory: Path, _manifest_version: tuple[int, ...]) -> int:
    tables = read_manifest(directory).families[META].tables.values()
    paths = (directory / table.file_name for table in tables)
    return max(0, sum(_keys_in_table(str(path), _version_of(path)) for path in paths))


@lru_cache(maxsize=_TABLES_REMEMBERED)
def _keys_in_table(path: str, _version: tuple[int, ...]) -> int:
    found = read_properties(Path(path))
    return found.entries - 2 * found.deletions if found else 0
