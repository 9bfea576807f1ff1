"""Cuts a column family into key ranges for several threads.

`skip_to` moves an iterator from one wanted key to the next, for loops that join two families.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kiwi_sidecar.formats.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.formats.manifest import Table, read_manifest
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.jit import shared
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.comparators import compare_rows
from kiwi_sidecar.native.kiwi.routes import Numbers

SMALLEST_RANGE_BYTES = 4 << 20
LARGEST_RANGE_BYTES = 256 << 20
_SHORTEST_SHARE = 1 / 32  # of a thread's work
_SAMPLED_DATABASES = 4  # keys are spread by hash, so a few instances show the shape of all
_LONGEST_BOUND = 256
_STEPS_BEFORE_A_SEEK = 12  # they cost about the same


@dataclass(frozen=True)
class KeyRange:
    family: int
    start: bytes  # empty for no bound
    end: bytes
    table_bytes: tuple[float, ...]  # in each database, roughly

    def holds(self, key: bytes) -> bool:
        """Bounds lie between users' keys, where every family's order is bytewise."""
        return self.start <= key and (not self.end or key < self.end)


def key_ranges(
    databases: Sequence[Database], threads: int, *, most_per_family: float = math.inf
) -> list[KeyRange]:
    """Covers every key of every family, largest range first. Only the sizes are estimates."""
    tables = [tables_by_family(database) for database in databases]
    total = sum(table.size for one in tables for family in one for table in family)
    smallest = max(min(total / threads * _SHORTEST_SHARE, 32 << 20), SMALLEST_RANGE_BYTES)
    ranges = []
    for family in range(len(FAMILIES)):
        sizes = [sum(table.size for table in one[family]) for one in tables]
        largest = sorted(range(len(sizes)), key=sizes.__getitem__)[-_SAMPLED_DATABASES:]
        bounds = _bounds(
            family,
            [databases[index] for index in largest],
            [table for index in largest for table in tables[index][family]],
            _cuts(sum(sizes), max(smallest, sum(sizes) / most_per_family), threads),
        )
        for (start, before), (end, after) in pairwise([(b"", 0.0), *bounds.items(), (b"", 1.0)]):
            shares = tuple(size * (after - before) for size in sizes)
            ranges.append(KeyRange(family, start, end, shares))
    return sorted(ranges, key=lambda key_range: -sum(key_range.table_bytes))


def ranges_of_each(databases: Sequence[Database], threads: int) -> list[tuple[int, KeyRange]]:
    """Each range is of one database, whose place in the list comes with it. Largest first."""
    cut = [(n, part) for n, one in enumerate(databases) for part in key_ranges([one], threads)]
    return sorted(cut, key=lambda task: -task[1].table_bytes[0])


def _cuts(size: float, smallest: float, threads: int) -> list[float]:
    """As shares of `size`. Ranges shrink towards the end, so that no thread finishes long after
    the others."""
    cuts, left = [], size
    while left >= 1.5 * smallest:
        left -= max(min(left / (2 * threads), LARGEST_RANGE_BYTES), smallest)
        cuts.append(1 - left / size)
    return cuts


def tables_by_family(database: Database) -> list[list[Table]]:
    by_name = {one.name: one.tables for one in read_manifest(database.path).families.values()}
    return [list(by_name[family.name].values()) for family in FAMILIES]


def _bounds(
    family: int, sample: list[Database], tables: list[Table], cuts: list[float]
) -> dict[bytes, float]:
    """Bisects the users' keys as numbers. All the rows of one key stay in one range."""
    if not cuts:
        return {}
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

    size = sum(table.size for table in tables)
    low, high = min(numbers), max(numbers)
    found = {}
    for before, cut in pairwise([0.0, *cuts]):
        tolerance = (cut - before) * size / 8
        low = _bisect(bytes_before, low, high, wanted=cut * size, tolerance=tolerance)
        found[bound(low)] = cut
    return found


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


@shared
def skip_to(family: int, iterator: int, key: int, size: int, found_size: Numbers) -> None:
    """To the first row that is not before `key`. It never goes back, so a run of tombstones is
    passed only once, and an iterator that has failed keeps its error."""
    for _ in range(_STEPS_BEFORE_A_SEEK):
        if not functions.iterator_valid(iterator):
            return
        found = functions.iterator_key(iterator, found_size.ctypes.data)
        if compare_rows(family, found, found_size[0], key, size) >= 0:
            return
        functions.iterator_next(iterator)
    if functions.iterator_valid(iterator):
        functions.iterator_seek(iterator, key, size)
