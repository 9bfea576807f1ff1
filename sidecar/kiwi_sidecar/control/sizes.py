"""How many bytes each instance has on the disk."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from kiwi_model.state import Layout

_BEGAN = time.monotonic()
_FRESH_SECONDS = 30
_SIGNIFICANT_DIGITS = 2


def measure(volume: Path, layout: Layout, suffix: str = "") -> tuple[int, ...]:
    """Of the files whose names end in `suffix`."""
    return tuple(_bytes_in(volume / instance.path, suffix) for instance in layout.instances)


def rounded_sizes(volume: Path, layout: Layout) -> tuple[int, ...]:
    """Rounded and seldom renewed, since every change of a report is a write to Kubernetes."""
    paths = tuple(instance.path for instance in layout.instances)
    return _rounded(volume, paths, (time.monotonic() - _BEGAN) // _FRESH_SECONDS)


@lru_cache(maxsize=1)
def _rounded(volume: Path, paths: tuple[str, ...], _period: float) -> tuple[int, ...]:
    exact = (_bytes_in(volume / path, "") for path in paths)
    return tuple(round(size, _SIGNIFICANT_DIGITS - len(str(size))) for size in exact)


def _bytes_in(directory: Path, suffix: str) -> int:
    total = 0
    with suppress(OSError), os.scandir(directory) as entries:  # the gate is what judges it
        for entry in (one for one in entries if one.name.endswith(suffix)):
            with suppress(FileNotFoundError):  # compacted away
                total += entry.stat().st_size
    return total
