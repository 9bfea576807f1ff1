"""How near each instance is to a write stall, which RocksDB begins when level 0 has many files."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.manifest import current_manifest, read_manifest

_KIWI_TRIGGERS = {"slowdown": 20, "stop": 36}
_LARGEST_MANIFEST_BYTES = 8 << 20  # it is read whole
_COST_FACTOR = 100  # so that reading takes a hundredth of the time, at most


def triggers(settings: Mapping[str, str]) -> dict[str, int]:
    return {
        name: int(settings.get(f"rocksdb-level0-{name}-writes-trigger", default))
        for name, default in _KIWI_TRIGGERS.items()
    }


class LevelZero:
    def __init__(self) -> None:
        self._counts: dict[Path, int | None] = {}
        self._stale_at = 0.0

    def read(self, directories: Sequence[Path]) -> list[int | None]:
        """The files of each instance's worst family, where that can be told."""
        if time.monotonic() >= self._stale_at or self._counts.keys() != set(directories):
            began = time.thread_time()
            self._counts = {directory: _count(directory) for directory in directories}
            self._stale_at = time.monotonic() + (time.thread_time() - began) * _COST_FACTOR
        return [self._counts[directory] for directory in directories]


def _count(directory: Path) -> int | None:
    with suppress(OSError, RocksError):  # the gate is what judges it
        if current_manifest(directory).stat().st_size <= _LARGEST_MANIFEST_BYTES:
            families = read_manifest(directory).families.values()
            return max(sum(table.level == 0 for table in one.tables.values()) for one in families)
    return None
