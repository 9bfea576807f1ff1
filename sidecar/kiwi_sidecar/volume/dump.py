"""A store's keys, and those in its quarantine, as the lines of `kiwi-store dump`."""

from kiwi_sidecar.kiwi.entries import entries  # isort: skip

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kiwi_sidecar.topology.state import QUARANTINE_INCARNATION, StoreState
from kiwi_sidecar.volume.reading import View, databases, views

Entries = Iterator[dict[str, Any]]


def dump(volume: Path, state: StoreState) -> Entries:
    """Every live key that Kiwi can reach. On a serving volume, each instance is of one moment."""
    owner_of, records = state.layout.placement.owner_lookup(), state.layout.instances

    def owned_by(index: int) -> Callable[[bytes], bool]:
        return lambda key: owner_of(key) == index

    with views(volume, databases(state)) as taken:
        for index, view in enumerate(taken):
            yield from _live(view, records[index].storage_incarnation, owned_by(index))


def dump_quarantine(volume: Path, paths: Sequence[str]) -> Entries:
    """A key that was quarantined more than once has a line for each value."""
    with views(volume, dict.fromkeys(paths, 0)) as taken:
        for view in taken:
            yield from _live(view, QUARANTINE_INCARNATION, None)


def _live(view: View, incarnation: int, keep: Callable[[bytes], bool] | None) -> Entries:
    with view.open() as database:
        now = time.time_ns() // 1000
        yield from entries(database, incarnation=incarnation, now_microseconds=now, keep=keep)
