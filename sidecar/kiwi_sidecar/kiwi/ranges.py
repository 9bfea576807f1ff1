"""Cuts a column family into key ranges of about equal size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kiwi_sidecar.kiwi import rows
from kiwi_sidecar.kiwi.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.rocks.database import Database
from kiwi_sidecar.rocks.manifest import Table, read_manifest

SMALLEST_RANGE_BYTES = 4 << 20
LARGEST_RANGE_BYTES = 256 << 20
_RANGES_PER_THREAD = 3
_SAMPLED_DATABASES = 4  # keys are spread by hash, so a few instances show the shape of all
_LONGEST_BOUND = 256


@dataclass(frozen=True)
class KeyRange:
    family: int
    start: bytes  # empty for no bound
    end: bytes
    table_bytes: tuple[float, ...]  # in each database, roughly


def key_ranges(
    databases: Sequence[Database], threads: int, *, most_per_family: float = math.inf
) -> list[KeyRange]:
    """Covers every key of every family, largest range first. Only the sizes are estimates."""
    tables = [_tables_by_family(database) for database in databases]
    total = sum(table.size for one in tables for family in one for table in family)
    wanted = total // (threads * _RANGES_PER_THREAD)
    range_bytes = min(max(wanted, SMALLEST_RANGE_BYTES), LARGEST_RANGE_BYTES)
    ranges = []
    for family in range(len(FAMILIES)):
        sizes = [sum(table.size for table in one[family]) for one in tables]
        largest = sorted(range(len(sizes)), key=sizes.__getitem__)[-_SAMPLED_DATABASES:]
        bounds = _bounds(
            family,
            [databases[index] for index in largest],
            [table for index in largest for table in tables[index][family]],
            count=round(min(sum(sizes) / range_bytes, most_per_family)),
        )
        shares = tuple(size / (len(bounds) + 1) for size in sizes)
        ranges += [KeyRange(family, *pair, shares) for pair in pairwise([b"", *bounds, b""])]
    return sorted(ranges, key=lambda key_range: -sum(key_range.table_bytes))


def _tables_by_family(database: Database) -> list[list[Table]]:
    by_name = {one.name: one.tables for one in read_manifest(database.path).families.values()}
    return [list(by_name[family.name].values()) for family in FAMILIES]


def _bounds(family: int, sample: list[Database], tables: list[Table], count: int) -> list[bytes]:
    """Bisects the users' keys as numbers. All the rows of one key stay in one range."""
    if count < 2:
        return []
    edges = [key for table in tables for key in (table.smallest_key, table.largest_key)]
    if family != VECTOR_DATA:
        edges = [rows.user_key_of(family, key) for key in edges]
    width = min(max(map(len, edges)), _LONGEST_BOUND)
    numbers = [int.from_bytes(key[:width].ljust(width, b"\0")) for key in edges]

    def bound(number: int) -> bytes:
        key = number.to_bytes(width)
        return key if family == VECTOR_DATA else rows.key_prefix(key)

    def bytes_before(number: int) -> int:
        return sum(one.table_bytes_between(family, b"", bound(number)) for one in sample)

    step = sum(table.size for table in tables) / count
    low, high = min(numbers), max(numbers)
    found = set()
    for index in range(1, count):
        low = _bisect(bytes_before, low, high, wanted=index * step, tolerance=step / 10)
        found.add(low)
    return [bound(number) for number in sorted(found)]


def _bisect(
    measure: Callable[[int], int], low: int, high: int, *, wanted: float, tolerance: float
) -> int:
    while high - low > 1:
        middle = (low + high) // 2
        error = measure(middle) - wanted
        if abs(error) <= tolerance:
            return middle
        low, high = (middle, high) if error < 0 else (low, middle)
    return low
