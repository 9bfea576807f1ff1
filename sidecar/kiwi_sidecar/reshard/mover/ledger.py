"""The copy's key ranges, and the tables that each finished one gave."""

import json
from pathlib import Path
from typing import NamedTuple, Self

import rocksdict

from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.native.kiwi.ranges import KeyRange

_RANGES = b"ranges"


class CopiedTable(NamedTuple):
    family: int
    destination: int
    file_name: str


class Ledger:
    def __init__(self, path: Path) -> None:
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_write_buffer_size(1 << 20)  # RocksDB reserves this much disk for the WAL
        options.set_manifest_preallocation_size(1 << 16)
        self._entries = rocksdict.Rdict(str(path), options)
        durable = rocksdict.WriteOptions()
        durable.sync = True
        self._entries.set_write_options(durable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._entries.close()

    def ranges(self) -> list[KeyRange] | None:
        if (stored := self._entries.get(_RANGES)) is None:
            return None
        return [
            KeyRange(family, bytes.fromhex(start), bytes.fromhex(end), tuple(sizes))
            for family, start, end, sizes in json.loads(stored)
        ]

    def record_ranges(self, ranges: list[KeyRange]) -> None:
        fields = [(one.family, one.start.hex(), one.end.hex(), one.table_bytes) for one in ranges]
        self._entries[_RANGES] = json.dumps(fields).encode()
        failpoint("ranges-recorded")

    def tables(self, range_index: int) -> list[CopiedTable] | None:
        stored = self._entries.get(range_index.to_bytes(4))
        return None if stored is None else [CopiedTable(*one) for one in json.loads(stored)]

    def record_tables(self, range_index: int, tables: list[CopiedTable]) -> None:
        self._entries[range_index.to_bytes(4)] = json.dumps(tables).encode()
        failpoint("range-recorded")
