"""An open database, and table files that are written or verified outside any.

A column family is named by its position in the list that its database was opened with.
"""

import ctypes
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import append_record
from kiwi_sidecar.native import address_array, call, checked, options, sized_bytes, string_array
from kiwi_sidecar.native.options import DEFAULT_FAMILY, Mode

__all__ = ["Change", "Database", "Mode"]

_BULK_READ_BYTES = 64 << 10  # a read for each 4 KiB block makes a scan a fifth slower

# The family, the key, and the value or None to delete.
Change = tuple[int, bytes, bytes | None]


class Database:
    def __init__(self, path: Path, families: Sequence[options.FamilyOptions], mode: Mode) -> None:
        handles = address_array([0] * len(families))
        is_read_only = mode.is_read_only
        each = [options.family_options(family, only_scans=is_read_only) for family in families]
        arguments = (
            options.database_options(mode),
            os.fsencode(path),
            len(families),
            string_array([family.name.encode() for family in families]),
            address_array(each),
            handles,
        )
        self.path = path
        self.handle = (
            checked("open_for_read_only_column_families", *arguments, False)
            if is_read_only
            else checked("open_column_families", *arguments)
        )
        self.family_handles: list[int] = list(handles)
        self._iterators: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Reports no error, so `flush` first whatever was written without the WAL."""
        if self.handle:
            # A traceback can keep `rows` suspended, and RocksDB aborts on an iterator left behind.
            while self._iterators:
                call("iter_destroy", self._iterators.pop())
            for family in self.family_handles:
                call("column_family_handle_destroy", family)
            call("close", self.handle)
            self.handle = 0

    @property
    def latest_sequence(self) -> int:
        return call("get_latest_sequence_number", self.handle)

    def get(self, family: int, key: bytes) -> bytes | None:
        reading = options.configured("readoptions")
        pinned = checked(
            "get_pinned_cf", self.handle, reading, self.family_handles[family], key, len(key)
        )
        if not pinned:
            return None
        value = sized_bytes("pinnableslice_value", pinned)
        call("pinnableslice_destroy", pinned)
        return value

    @contextmanager
    def iterator(
        self, family: int, start: bytes | None = b"", end: bytes = b"", *, bulk: bool = False
    ) -> Iterator[int]:
        """A raw iterator over `start` up to `end`, where empty means no bound. With no
        `start` it stands nowhere yet.

        RocksDB ends an iteration early on an error, so leaving the block raises that error.
        """
        reading = call("readoptions_create")
        call("readoptions_set_fill_cache", reading, not bulk)
        call("readoptions_set_readahead_size", reading, _BULK_READ_BYTES if bulk else 0)
        if end:
            call("readoptions_set_iterate_upper_bound", reading, end, len(end))
        iterator = call("create_iterator_cf", self.handle, reading, self.family_handles[family])
        self._iterators.add(iterator)
        try:
            if start:
                call("iter_seek", iterator, start, len(start))
            elif start is not None:
                call("iter_seek_to_first", iterator)
            yield iterator
            checked("iter_get_error", iterator)
        finally:
            if self.handle:
                self._iterators.remove(iterator)
                call("iter_destroy", iterator)
            call("readoptions_destroy", reading)

    def rows(
        self, family: int, start: bytes = b"", *, prefix: bytes = b""
    ) -> Generator[tuple[bytes, bytes], None, None]:
        """From `start`, or else `prefix`, while keys have `prefix`. Too slow for bulk work."""
        with self.iterator(family, start or prefix) as iterator:
            while call("iter_valid", iterator) & 0xFF:
                key = sized_bytes("iter_key", iterator)
                if not key.startswith(prefix):
                    break
                yield key, sized_bytes("iter_value", iterator)
                assert self.handle, "the database has been closed"
                call("iter_next", iterator)

    def write(self, changes: Iterable[Change], *, wal: bool = True) -> None:
        """Atomic, and not synced."""
        batch = call("writebatch_create")
        try:
            for family, key, value in changes:
                row = (batch, self.family_handles[family], key, len(key))
                if value is None:
                    call("writebatch_delete_cf", *row)
                else:
                    call("writebatch_put_cf", *row, value, len(value))
            self.write_batch(batch, wal=wal)
        finally:
            call("writebatch_destroy", batch)

    def write_batch(self, batch: int, *, wal: bool) -> None:
        checked("write", self.handle, options.write_options(wal=wal), batch)

    def flush(self) -> None:
        """Puts every write into synced tables."""
        flushing = options.configured("flushoptions", wait=True, allow_write_stall=True)
        families = address_array(self.family_handles)
        checked("flush_cfs", self.handle, flushing, families, len(families))

    def set_options(self, family: int, **settings: int) -> None:
        names = string_array([name.encode() for name in settings])
        values = string_array([b"%d" % value for value in settings.values()])
        checked(
            "set_options_cf", self.handle, self.family_handles[family], len(names), names, values
        )

    def is_compaction_pending(self, family: int) -> bool:
        name, answer = b"rocksdb.compaction-pending", ctypes.c_uint64()
        handle = self.family_handles[family]
        if call("property_int_cf", self.handle, handle, name, ctypes.byref(answer)) & 0xFF:
            raise RocksError("RocksDB does not say whether a compaction is pending")
        return bool(answer.value)

    def wait_for_compactions(self) -> None:
        checked("wait_for_compact", self.handle, options.configured("wait_for_compact_options"))

    def merge_level_zero(self, family: int, file_names: Sequence[str]) -> None:
        """Rewrites these level-0 tables as one, and touches no other level."""
        inputs = (string_array([name.encode() for name in file_names]), len(file_names))
        compacting = options.configured("compaction_options")
        handle, level, no_outputs = self.family_handles[family], 0, (0, 0, 0, 0)
        checked("compact_files_cf", self.handle, handle, compacting, *inputs, level, *no_outputs)

    def ingest(self, family: int, tables: Sequence[Path]) -> None:
        """Hard-links tables that do not overlap into the database."""
        ingesting = options.configured(
            "ingestexternalfileoptions", link_files=True, snapshot_consistency=False
        )
        paths = string_array([os.fsencode(table) for table in tables])
        handle = self.family_handles[family]
        checked("ingest_external_file_cf", self.handle, handle, paths, len(paths), ingesting)

    def table_bytes_between(self, family: int, start: bytes, end: bytes) -> int:
        """An estimate from the tables' indexes."""
        size = ctypes.c_uint64()
        bounds = (string_array([start]), address_array([len(start)]))
        bounds_end = (string_array([end]), address_array([len(end)]))
        handle = self.family_handles[family]
        checked(
            "approximate_sizes_cf", self.handle, handle, 1, *bounds, *bounds_end, ctypes.byref(size)
        )
        return size.value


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
