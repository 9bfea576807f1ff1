"""A store's keys, and those in its quarantine, as the lines of `kiwi-store dump`."""

from kiwi_sidecar.kiwi.entries import Text, entries  # isort: skip

import time
from collections.abc import Sequence
from pathlib import Path

from kiwi_sidecar.topology.state import QUARANTINE_INCARNATION, StoreState
from kiwi_sidecar.volume.reading import databases, views


def dump(volume: Path, state: StoreState) -> Text:
    """Every live key that Kiwi can reach. On a serving volume, each instance is of one moment."""
    owners, records = state.layout.placement.slot_map(), state.layout.instances
    with views(volume, databases(state)) as taken:
        for number, view in enumerate(taken):
            with view.open() as database:
                yield from entries(
                    database,
                    incarnation=records[number].storage_incarnation,
                    now_microseconds=time.time_ns() // 1000,
                    owners=owners,
                    number=number,
                )


def dump_quarantine(volume: Path, paths: Sequence[str]) -> Text:
    """A key that was quarantined more than once has a line for each value."""
    with views(volume, dict.fromkeys(paths, 0)) as taken:
        for view in taken:
            with view.open() as database:
                now = time.time_ns() // 1000
                yield from entries(
                    database, incarnation=QUARANTINE_INCARNATION, now_microseconds=now
                )
