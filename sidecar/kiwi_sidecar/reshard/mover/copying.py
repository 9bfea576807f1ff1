"""Copies the snapshots' tables into tables for each destination, range by range."""

import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import rocksdict

from kiwi_sidecar import durable
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.formats.families import FAMILIES
from kiwi_sidecar.formats.tables import read_properties
from kiwi_sidecar.native import raise_error
from kiwi_sidecar.native.database import Database, Mode, TableWriter
from kiwi_sidecar.native.kiwi.instance import FAMILY_OPTIONS, open_instance
from kiwi_sidecar.native.kiwi.ranges import KeyRange, key_ranges, tables_by_family
from kiwi_sidecar.native.kiwi.routes import Routes
from kiwi_sidecar.native.options import FamilyOptions
from kiwi_sidecar.reshard.errors import unknown_row
from kiwi_sidecar.reshard.mover import copy_loop
from kiwi_sidecar.reshard.mover.scan_pool import ScanPool
from kiwi_sidecar.reshard.workspace import Workspace

# A writer keeps its index and filter in memory, so one huge collection is cut into several tables.
_ROWS_PER_ROUND_OF_TABLES = 2_000_000
_BYTES_PER_ROUND_OF_TABLES = 1 << 30
# A table for a successor overlaps its data, so it may land in level 0, where few can wait.
_MOST_RANGES_FOR_SUCCESSORS = 6
_MOST_GROWTH = 0.05  # of a plain copy over its sources; the plan leaves more room than that
_RANGES = b"ranges"


class CopiedTable(NamedTuple):
    family: int
    destination: int
    file_name: str


class Ledger:
    """Stores the key ranges, and the tables that each finished one gave, so a copy can resume."""

    def __init__(self, path: Path) -> None:
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_write_buffer_size(1 << 20)  # RocksDB reserves this much disk for the WAL
        options.set_manifest_preallocation_size(1 << 16)
        self._entries = rocksdict.Rdict(str(path), options)
        synced = rocksdict.WriteOptions()
        synced.sync = True
        self._entries.set_write_options(synced)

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


def copy_tables(
    workspace: Workspace,
    senders: Sequence[int],
    routes: Routes,
    scans: ScanPool,
    report_shares: Callable[[tuple[float, ...]], None],
) -> list[CopiedTable]:
    """Resumes after the finished ranges. Reports the finished share of each sender."""
    durable.make_directory(workspace.tables)
    with Ledger(workspace.ledger) as ledger, ExitStack() as stack:
        ranges = ledger.ranges()
        finished = {
            index: tables
            for index in range(len(ranges or ()))
            if (tables := ledger.tables(index)) is not None
        }
        if ranges is None or len(finished) < len(ranges):
            sources = {
                number: stack.enter_context(
                    open_instance(workspace.snapshot(number), Mode.READ_ONLY)
                )
                for number in senders
            }
            if ranges is None:
                most = _MOST_RANGES_FOR_SUCCESSORS if routes.has_successor.any() else math.inf
                cut = key_ranges(list(sources.values()), scans.threads, most_per_family=most)
                ranges = [one for one in cut if any(one.table_bytes)]
                ledger.record_ranges(ranges)
            reporting, formats = threading.Lock(), table_formats(sources.values())

            def copy(index: int) -> None:
                family = ranges[index].family
                with _Writers(workspace.tables, index, family, formats[family], routes) as writers:
                    _copy_range(sources, ranges[index], routes, writers, scans)
                    with scans.waiting():
                        writers.finish()
                        ledger.record_tables(index, writers.finished)
                        with reporting:
                            finished[index] = writers.finished
                            report_shares(_shares(ranges, list(finished)))

            scans.map(copy, [index for index in range(len(ranges)) if index not in finished])
    return [table for tables in finished.values() for table in tables]


def table_formats(sources: Iterable[Database]) -> list[FamilyOptions]:
    """Kiwi compresses only a family that has grown large. The copy does as its sources do."""
    sizes, growth = [0] * len(FAMILIES), [0.0] * len(FAMILIES)
    for source in sources:
        for family, tables in enumerate(tables_by_family(source)):
            for table in tables:
                sizes[family] += table.size
                if (found := read_properties(source.path / table.file_name)) is None:
                    growth[family] = math.inf
                elif found.is_compressed:
                    growth[family] += found.row_bytes - table.size
    return [
        replace(options, compresses=growth[family] > _MOST_GROWTH * sizes[family])
        for family, options in enumerate(FAMILY_OPTIONS)
    ]


def _shares(ranges: list[KeyRange], finished: list[int]) -> tuple[float, ...]:
    sizes = np.array([key_range.table_bytes for key_range in ranges]) + 1e-9
    return tuple((sizes[finished].sum(axis=0) / sizes.sum(axis=0)).round(4).tolist())


class _Writers:
    """The tables of one range."""

    def __init__(
        self, directory: Path, range_index: int, family: int, options: FamilyOptions, routes: Routes
    ) -> None:
        self._options = options
        self._directory, self._range_index, self._family = directory, range_index, family
        self._open: dict[int, TableWriter] = {}
        self.handles = np.zeros_like(routes.destination_incarnations)
        self.finished: list[CopiedTable] = []

    def __enter__(self) -> "_Writers":
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._open.values():
            writer.close()

    def open(self, destination: int) -> None:
        name = f"{self._range_index}-{len(self.finished) + len(self._open)}.sst"
        writer = TableWriter(self._directory / name, self._options)
        self._open[destination] = writer
        self.handles[destination] = writer.handle

    def finish(self) -> None:
        for destination, writer in list(self._open.items()):
            writer.finish()
            self._open.pop(destination).close()
            self.finished.append(CopiedTable(self._family, destination, writer.path.name))
        self.handles[:] = 0
        durable.sync(self._directory)
        failpoint("tables-written")


def _copy_range(
    sources: Mapping[int, Database],
    key_range: KeyRange,
    routes: Routes,
    writers: _Writers,
    scans: ScanPool,
) -> None:
    family = key_range.family
    with ExitStack() as stack:
        iterators = np.zeros_like(routes.source_incarnations)
        for number, source in sources.items():
            opened = source.iterator(family, key_range.start, key_range.end, bulk=True)
            iterators[number] = stack.enter_context(opened)
        notes = np.zeros((copy_loop.NOTE_ROWS, len(iterators)), np.int64)
        status, fullness, scratch = copy_loop.PAUSED, 0.0, np.empty(0, np.uint8)
        while status != copy_loop.FINISHED:
            status, detail, rows, size = copy_loop.copy_rows(
                family, iterators, routes, writers.handles, scans.slice_bytes(), notes, scratch
            )
            scans.account(rows, size)
            fullness += max(rows / _ROWS_PER_ROUND_OF_TABLES, size / _BYTES_PER_ROUND_OF_TABLES)
            if status == copy_loop.NEEDS_WRITER:
                writers.open(detail)
            elif status == copy_loop.NEEDS_SCRATCH:
                scratch = np.empty(2 * detail, np.uint8)
            elif status == copy_loop.UNKNOWN_ROW:
                raise unknown_row(
                    f"a malformed key in {FAMILIES[family].name} of instance {detail}"
                )
            elif status == copy_loop.WRITE_FAILED:
                raise_error(detail)
            elif fullness >= 1:
                with scans.waiting():
                    writers.finish()
                fullness = 0.0
