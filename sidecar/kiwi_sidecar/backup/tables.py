"""Recognises a table without reading it, and verifies one without its database."""

import os
import tempfile
from pathlib import Path

from kiwi_sidecar.backup.stored import digest_of
from kiwi_sidecar.formats.files import append_record
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.options import DEFAULT_FAMILY

_TAIL_BYTES = 8192
_SESSION_PROPERTY = b"session.identity"  # the start of its name is shared with the one before


def mark_of(descriptor: int, size: int) -> str | None:
    """Equal only for copies of one table, whatever their names.

    A table ends with its properties, which hold its first number and the random ID of the session
    that wrote it. RocksDB begins a session at each open, so no two histories share one.
    """
    tail = os.pread(descriptor, _TAIL_BYTES, max(0, size - _TAIL_BYTES))
    return digest_of(b"%d %b" % (size, tail)) if _SESSION_PROPERTY in tail else None


def verify(table: Path, size: int, scratch: Path) -> None:
    """Raises `RocksError` unless every block matches its checksum.

    The C API verifies only databases, so this makes one of the table alone. No key is compared, and
    so its order does not matter.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        directory = Path(name)
        (directory / "000001.sst").symlink_to(table)
        (directory / "MANIFEST-000002").write_bytes(_manifest_of_one_table(size))
        (directory / "CURRENT").write_text("MANIFEST-000002\n")
        with Database(directory, [DEFAULT_FAMILY], Mode.READ_ONLY) as database:
            checked("verify_checksum", database.handle)


def _manifest_of_one_table(size: int) -> bytes:
    numbers = bytes([2, 0, 3, 3, 4, 0])  # log 0, next file 3, last sequence 0
    padded_size = bytes(size >> shift & 0x7F | 0x80 for shift in range(0, 56, 7)) + b"\0"
    empty_key = bytes([8, 1]) + bytes(7)  # its length, then a put with sequence 0
    # A new table at level 0 with number 1; after its keys, its two sequences and the end.
    table = bytes([103, 0, 1]) + padded_size + 2 * empty_key + bytes([0, 0, 1])
    content = bytearray()
    append_record(content, numbers + table)
    return bytes(content)
