"""How many bytes each instance has on the disk."""

import os
import time
from contextlib import suppress
from pathlib import Path

from kiwi_model.state import Layout

_FRESH_SECONDS = 30
_SIGNIFICANT_DIGITS = 2


def measure(volume: Path, layout: Layout, suffix: str = "") -> tuple[int, ...]:
    """Of the files whose names end in `suffix`."""
    return tuple(_bytes_in(volume / instance.path, suffix) for instance in layout.instances)


def _bytes_in(directory: Path, suffix: str) -> int:
    total = 0
    with suppress(OSError), os.scandir(directory) as entries:  # the gate is what judges it
        for entry in (one for one in entries if one.name.endswith(suffix)):
            with suppress(FileNotFoundError):  # compacted away
                total += entry.stat().st_size
    return total


class Gauge:
    """Rounded and seldom renewed, since every change of a report is a write to Kubernetes."""

    def __init__(self, volume: Path) -> None:
        self._volume = volume
        self._reading: tuple[list[str], float, tuple[int, ...]] = ([], 0, ())

    def read(self, layout: Layout) -> tuple[int, ...]:
        paths, now = [instance.path for instance in layout.instances], time.monotonic()
        measured, stale_at, sizes = self._reading
        if measured != paths or now >= stale_at:
            exact = measure(self._volume, layout)
            sizes = tuple(round(size, _SIGNIFICANT_DIGITS - len(str(size))) for size in exact)
            self._reading = (paths, now + _FRESH_SECONDS, sizes)
        return sizes
