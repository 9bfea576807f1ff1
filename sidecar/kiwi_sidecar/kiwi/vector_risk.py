"""Whether Kiwi could destroy vector sets by opening an instance.

Kiwi's compaction filter gets its database handle only after the open has returned. A compaction of
the vector family that begins before then keeps the first member of each set and drops the others.
So no engine may start on an instance where such a compaction would be due. This judges that from
the files alone, and errs towards yes; `settling` then does the compaction beforehand.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kiwi_sidecar.kiwi.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.kiwi.manifests import InstanceManifest
from kiwi_sidecar.kiwi.settings import is_off
from kiwi_sidecar.rocks.files import list_wals
from kiwi_sidecar.rocks.manifest import Table, read_manifest
from kiwi_sidecar.rocks.properties import read_properties

# RocksDB's defaults, which Kiwi cannot change.
TABLE_LIFE_SECONDS = 30 * 86400  # above the last level
_LEVEL_BYTES = 256 << 20
_LAST_LEVEL = 6

_MEMTABLE_BYTES_PER_WAL_BYTE = 3  # at most
_SHORTEST_DELETION = 24  # in a WAL
# RocksDB counts a deletion as twice the average value. No vector has more than 65,536 floats.
_DELETION_BYTES = 2 * 4 * 65536
_AGE_MARGIN = 0.95


@dataclass(frozen=True)
class CompactionRules:
    """The settings that make a compaction due, with Kiwi's defaults."""

    level_zero_trigger: int = 4
    memtable_bytes: int = 64 << 20
    periodic_seconds: int = 30 * 86400  # 0 for never
    has_dynamic_levels: bool = True

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> Self:
        def number(name: str, default: int) -> int:
            return int(settings.get(f"rocksdb-{name}", default))

        return cls(
            number("level0-file-num-compaction-trigger", cls.level_zero_trigger),
            number("write-buffer-size", cls.memtable_bytes),
            number("periodic-second", cls.periodic_seconds),
            not is_off(settings.get("rocksdb-level-compaction-dynamic-level-bytes", "yes")),
        )


def is_at_risk(directory: Path, rules: CompactionRules) -> bool:
    """For an instance that no engine has open."""
    if InstanceManifest.read(directory).next_generation == 1:  # it has never had a vector set
        return False
    families = read_manifest(directory).families.values()
    family = next(one for one in families if one.name == FAMILIES[VECTOR_DATA].name)
    wals = [wal for number, wal in list_wals(directory).items() if number >= family.log_number]
    wal_bytes = sum(wal.stat().st_size for wal in wals)
    unflushed = _MEMTABLE_BYTES_PER_WAL_BYTE * wal_bytes
    recovered_tables = unflushed and 1 + unflushed // rules.memtable_bytes
    upper = [table for table in family.tables.values() if table.level < _LAST_LEVEL]
    deletions = wal_bytes // _SHORTEST_DELETION + sum(_deletions(directory, one) for one in upper)
    weight = sum(table.size for table in upper) + unflushed + deletions * _DELETION_BYTES
    return (
        len(upper) + recovered_tables >= rules.level_zero_trigger
        or weight >= _LEVEL_BYTES // 2
        or any(table.level > 0 for table in upper)
        or any(_is_old(table, rules) for table in family.tables.values())
    )


def _deletions(directory: Path, table: Table) -> int:
    """Those that weigh, which is as many as outnumber the table's other entries."""
    found = read_properties(directory / table.file_name)
    return max(0, 2 * found.deletions - found.entries) if found else table.size


def _is_old(table: Table, rules: CompactionRules) -> bool:
    now = time.time()
    if table.level < _LAST_LEVEL and now - table.oldest_data_at > _AGE_MARGIN * TABLE_LIFE_SECONDS:
        return True
    created_at = table.created_at or table.oldest_data_at  # recovery records only the latter
    return 0 < _AGE_MARGIN * rules.periodic_seconds < now - created_at
