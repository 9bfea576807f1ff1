"""A store's keys, and those in its quarantine, as the lines of `kiwi-store dump`."""

import time
from collections.abc import Sequence
from pathlib import Path

from kiwi_model.state import QUARANTINE_INCARNATION, StoreState
from kiwi_sidecar.maintenance.reading import View, databases, views
from kiwi_sidecar.native.kiwi.entries import ALL_OF_NUMBER_ZERO, Text, entries


def dump(volume: Path, state: StoreState) -> Text:
    """Every live key that Kiwi can reach. On a serving volume, each instance is of one moment."""
    owners, records = state.layout.placement.slot_map(), state.layout.instances
    with views(volume, databases(state)) as taken:
        for number, view in enumerate(taken):
            yield from _live(view, records[number].storage_incarnation, owners, number)


def dump_quarantine(volume: Path, paths: Sequence[str]) -> Text:
    """A key that was quarantined more than once has a line for each value."""
    with views(volume, dict.fromkeys(paths, 0)) as taken:
        for view in taken:
            yield from _live(view, QUARANTINE_INCARNATION, ALL_OF_NUMBER_ZERO, 0)


def _live(view: View, incarnation: int, owners: bytes, number: int) -> Text:
    with view.open() as database:
        now = time.time_ns() // 1000
        yield from entries(
            database, incarnation=incarnation, now_microseconds=now, owners=owners, number=number
        )
