"""Puts rows into table files with Kiwi's own options, or into an instance's WAL."""

import ctypes
import functools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.kiwi_rows import Rows
from benchmarks.shapes import join
from kiwi_sidecar.formats.families import FAMILIES
from kiwi_sidecar.native import call, checked, raise_error
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.jit import compiled, external
from kiwi_sidecar.native.kiwi.comparators import comparator_of

TABLE_BYTES = 64 << 20
# Kiwi compresses only from the third level below level 0, which a family of this size needs.
COMPRESSED_FROM_BYTES = 10 * (256 << 20)
_DELETE_IN_FAMILY, _PUT_IN_FAMILY = 4, 5
_ROWS_PER_BATCH = 100

_put = external("rocksdb_sstfilewriter_put", 6)
_delete = external("rocksdb_sstfilewriter_delete", 4)


@compiled
def _write_rows(writer, count, keys, key_size, values, value_size, error):
    for row in range(count):
        key = keys + row * key_size
        if values:
            _put(writer, key, key_size, values + row * value_size, value_size, error)
        else:
            _delete(writer, key, key_size, error)


@functools.cache
def _options(family: int, is_compressed: bool) -> int:
    described = FAMILIES[family]
    bloom = "filter_policy=bloomfilter:10:false;" if described.bloom_filter else ""
    text = (
        f"compression={'kLZ4Compression' if is_compressed else 'kNoCompression'};"
        f"block_based_table_factory={{{bloom}block_size={described.block_size};format_version=7}}"
    )
    options = call("options_create")
    checked("get_options_from_string", call("options_create"), text.encode(), options)
    if comparator := comparator_of(family):
        call("options_set_comparator", options, comparator)
    return options


class Run:
    """The tables of one family that do not overlap. Rows must come in order."""

    def __init__(self, directory: Path, family: int, *, is_compressed: bool) -> None:
        self.directory, self.family = directory, family
        self.options = _options(family, is_compressed)
        self.tables: list[Path] = []
        self._writer = 0

    def add(self, rows: Rows) -> None:
        if not self._writer:
            self.tables.append(self.directory / f"{self.family}-{len(self.tables)}.sst")
            self._writer = call("sstfilewriter_create", call("envoptions_create"), self.options)
            checked("sstfilewriter_open", self._writer, os.fsencode(self.tables[-1]))
        error, size = ctypes.c_int64(), ctypes.c_uint64()
        keys = (len(rows.keys), rows.keys.ctypes.data, rows.keys.shape[1])
        values = (0, 0) if rows.values is None else (rows.values.ctypes.data, rows.values.shape[1])
        _write_rows(self._writer, *keys, *values, ctypes.addressof(error))
        raise_error(error.value)
        call("sstfilewriter_file_size", self._writer, ctypes.byref(size))
        if size.value >= TABLE_BYTES:
            self._finish_table()

    def move_into(self, database: Database) -> None:
        """RocksDB puts them at the lowest level that keeps them above what they overlap."""
        if self._writer:
            self._finish_table()
        database.ingest(self.family, self.tables)
        for table in self.tables:
            table.unlink(missing_ok=True)

    def _finish_table(self) -> None:
        checked("sstfilewriter_finish", self._writer)
        call("sstfilewriter_destroy", self._writer)
        self._writer = 0


def log(database: Database, changes: Iterable[Rows]) -> None:
    """Writes to the WAL and the memtable."""
    for rows in changes:
        _log(database, rows)


def _log(database: Database, rows: Rows) -> None:
    kind = _DELETE_IN_FAMILY if rows.values is None else _PUT_IN_FAMILY
    parts = [bytes([kind, rows.family]), _varint(rows.keys.shape[1]), rows.keys]
    if rows.values is not None:
        parts += [_varint(rows.values.shape[1]), rows.values]
    operations = join(len(rows.keys), *parts)
    for some in np.split(operations, range(_ROWS_PER_BATCH, len(operations), _ROWS_PER_BATCH)):
        content = bytes(8) + len(some).to_bytes(4, "little") + some.tobytes()
        batch = call("writebatch_create_from", content, len(content))
        database.write_batch(batch, wal=True)
        call("writebatch_destroy", batch)


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
