"""Reads a whole store for what the gate leaves out to be quick: misplaced keys and bad blocks.

A census counts one database's keys by slot, in a compiled loop over each range of its meta rows.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from kiwi_model.reasons import VolumeReason, unknown_format
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard.request import REPAIR_CAVEAT
from kiwi_model.state import StoreState
from kiwi_model.topology.hashing import KIWI_SLOTS
from kiwi_model.topology.model import MAX_INSTANCES, Frozen, Routing
from kiwi_sidecar.formats import families
from kiwi_sidecar.limits import thread_count
from kiwi_sidecar.maintenance.reading import databases, views
from kiwi_sidecar.native import checked, functions
from kiwi_sidecar.native.compiled_log import little_endian
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.jit import Bytes, bytes_at, per_row, shared
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.ranges import KeyRange, key_ranges
from kiwi_sidecar.native.kiwi.routes import Numbers
from kiwi_sidecar.native.kiwi.rows import TYPE_NAMES

Advance = Callable[[float, str], None]

_MOST_EARLIER_COUNTS = 3


@dataclass(frozen=True)
class Census:
    keys: Numbers  # live keys, by type byte and slot
    newest: Numbers  # by slot: the latest time at which a key is known to have been written


def take_census(database: Database, slots: int = KIWI_SLOTS) -> Census:
    """By the routing that has this many slots."""
    threads, now = thread_count(), time.time_ns() // 1000
    ranges = [one for one in key_ranges([database], threads) if one.family == families.META]
    total = _empty_census(slots)
    with ThreadPoolExecutor(threads) as pool:
        for part in pool.map(partial(_count_range, database, slots, now), ranges):
            np.add(total.keys, part.keys, out=total.keys)
            np.maximum(total.newest, part.newest, out=total.newest)
    return total


def _empty_census(slots: int) -> Census:
    types = max(rows.TYPE_NAMES) + 1
    return Census(np.zeros((types, slots), np.int64), np.zeros(slots, np.int64))


def _count_range(database: Database, slots: int, now: int, key_range: KeyRange) -> Census:
    census = _empty_census(slots)
    with database.iterator(families.META, key_range.start, key_range.end, bulk=True) as iterator:
        if not _count(iterator, now, np.zeros(2, np.int64), census.keys, census.newest):
            raise unknown_format("a row that no known Kiwi writes")
    return census


@shared
def _written_at(meta: Bytes, size: int) -> int:
    created = 0 if meta[0] == rows.VECTOR_SET else little_endian(meta, size - 16, 8)
    if rows.HASH <= meta[0] <= rows.ZSET:
        return max(created, rows.version_of(meta))
    return created


@per_row
def _count(iterator: int, now: int, sizes: Numbers, keys: Numbers, newest: Numbers) -> bool:
    """False at a row that no known Kiwi writes."""
    while functions.iterator_valid(iterator):
        key = bytes_at(functions.iterator_key(iterator, sizes.ctypes.data))
        meta = bytes_at(functions.iterator_value(iterator, sizes.ctypes.data + 8))
        slot = rows.slot_of_row(families.META, key, sizes[0], len(newest))
        if slot == rows.MALFORMED or not rows.is_known_meta(meta, sizes[1]):
            return False
        if rows.is_live(meta, sizes[1], now):
            keys[meta[0], slot] += 1
        newest[slot] = max(newest[slot], _written_at(meta, sizes[1]))
        functions.iterator_next(iterator)
    return True


class InstanceAudit(Frozen):
    instance: int
    reachable_keys: int
    misplaced_keys: int
    misplaced_by_type: dict[str, int]


class Audit(Frozen):
    """Counts live keys only."""

    reachable_keys: int
    misplaced_keys: int  # still in an instance
    quarantined_keys: int  # moved out by a reshard, and waiting for a repair
    quarantined_by_type: dict[str, int]
    # Under Kiwi routing, the fewest counts that explain where every misplaced key is, if any do.
    earlier_counts: tuple[int, ...]
    instances: tuple[InstanceAudit, ...]

    @property
    def hidden_keys(self) -> int:
        return self.misplaced_keys + self.quarantined_keys

    @property
    def warnings(self) -> tuple[Finding, ...]:
        if not self.hidden_keys:
            return ()
        found = f"{self.hidden_keys} that Kiwi cannot reach"
        if self.earlier_counts:
            found += f", placed as if there were {' or '.join(map(str, self.earlier_counts))}"
            found += " instances"
        return (
            Finding(
                reason=VolumeReason.KEYS_MISPLACED,
                expected="every key in the instance that its hash names",
                found=found,
                next_step="Run `kiwi-store audit VOLUME --repair` to bring them back. "
                + REPAIR_CAVEAT,
            ),
        )


def unreported(share: float, text: str) -> None:
    """An `Advance` for when nobody is watching."""


def audit(volume: Path, state: StoreState, advance: Advance = unreported) -> Audit:
    owners = np.frombuffer(state.layout.placement.slot_map(), np.uint8)
    instances, strays, quarantined = [], [], Counter[str]()
    with views(volume, databases(state, state.hidden)) as taken:
        for index, view in enumerate(taken):
            advance(index / len(taken), f"auditing {view.directory.relative_to(volume)}")
            with view.open() as database:
                census = take_census(database, len(owners))
            if index >= len(state.layout.instances):
                quarantined.update(_by_type(census.keys))
                continue
            instances.append(_summarise(index, census, owners == index))
            strays.append(np.flatnonzero(census.keys.any(axis=0) & (owners != index)))
    return Audit(
        reachable_keys=sum(one.reachable_keys for one in instances),
        misplaced_keys=sum(one.misplaced_keys for one in instances),
        quarantined_keys=quarantined.total(),
        quarantined_by_type=dict(quarantined),
        earlier_counts=_earlier_counts(strays) if state.topology.routing is Routing.KIWI else (),
        instances=tuple(instances),
    )


def _by_type(keys: Numbers) -> dict[str, int]:
    totals = keys.sum(axis=1)
    return {name: int(totals[kind]) for kind, name in TYPE_NAMES.items() if totals[kind]}


def _summarise(index: int, census: Census, is_owned: np.ndarray) -> InstanceAudit:
    misplaced = _by_type(census.keys[:, ~is_owned])
    return InstanceAudit(
        instance=index,
        reachable_keys=int(census.keys.sum()) - sum(misplaced.values()),
        misplaced_keys=sum(misplaced.values()),
        misplaced_by_type=misplaced,
    )


def _earlier_counts(strays: list[Numbers]) -> tuple[int, ...]:
    """Takes the slots of each instance's misplaced keys."""
    slots = np.concatenate(strays)
    places = np.repeat(np.arange(len(strays)), [len(one) for one in strays])
    counts: list[int] = []
    while len(slots) and len(counts) < _MOST_EARLIER_COUNTS:
        fits = [np.count_nonzero(slots % n == places) for n in range(1, MAX_INSTANCES + 1)]
        counts.append(1 + int(np.argmax(fits)))
        unexplained = slots % counts[-1] != places
        slots, places = slots[unexplained], places[unexplained]
    return () if len(slots) else tuple(sorted(counts))


def deep_check(volume: Path, state: StoreState, advance: Advance = unreported) -> Audit:
    """Verifies every block, then audits. For a volume that has passed the gate."""
    with views(volume, databases(state, state.hidden + state.superseded)) as taken:
        for index, view in enumerate(taken):
            advance(index / len(taken) / 2, f"verifying {view.directory.relative_to(volume)}")
            with view.open() as database:
                checked("verify_checksum", database.handle)
    report = audit(volume, state, lambda share, text: advance((1 + share) / 2, text))
    if report.misplaced_keys:
        raise Refusal.of(report.warnings[0])
    return report
