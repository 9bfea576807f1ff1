"""Estimates how many keys an instance holds, from what its tables say of themselves.

Each key has one row in the first column family. As in RocksDB's `estimate-num-keys`, a deletion is
taken to cancel one row. Until a compaction, a key that was written again counts again, and so does
one that has expired. What is only in the WALs is not counted.
"""

from functools import lru_cache
from pathlib import Path

from kiwi_model.topology.model import MAX_INSTANCES
from kiwi_sidecar.formats.families import META
from kiwi_sidecar.formats.manifest import current_manifest, read_manifest
from kiwi_sidecar.formats.properties import read_properties

_TABLES_REMEMBERED = 8192


def estimate_keys(directory: Path) -> int:
    """Raises `OSError` or `RocksError`, also if a compaction removes a table meanwhile."""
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
