"""Writes or verifies a table file outside any database."""

import os
import tempfile
from pathlib import Path

from kiwi_sidecar.formats.files import append_record
from kiwi_sidecar.native import call, checked, options
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.options import DEFAULT_FAMILY


class TableWriter:
    """Compiled loops put rows through `handle`. RocksDB refuses one that is out of order."""

    def __init__(self, path: Path, family: options.FamilyOptions) -> None:
        self.path = path
        # A thread may have 256 writers open.
        files = options.configured("envoptions", writable_file_max_buffer_size=1 << 17)
        self.handle = call("sstfilewriter_create", files, options.family_options(family))
        checked("sstfilewriter_open", self.handle, os.fsencode(path))

    def finish(self) -> None:
        """Syncs the file."""
        checked("sstfilewriter_finish", self.handle)

    def close(self) -> None:
        call("sstfilewriter_destroy", self.handle)


def verify_table(table: Path, size: int, scratch: Path) -> None:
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
