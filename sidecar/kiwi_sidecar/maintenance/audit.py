"""Reads a whole store for what the gate leaves out to be quick: misplaced keys and bad blocks."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import StoreState
from kiwi_model.topology.model import MAX_INSTANCES, Frozen, Routing
from kiwi_sidecar.maintenance.census import Census, take_census
from kiwi_sidecar.maintenance.reading import databases, views
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.kiwi.routes import Numbers
from kiwi_sidecar.native.kiwi.rows import TYPE_NAMES

Advance = Callable[[float, str], None]

REPAIR_CAVEAT = "A repair can bring back a key that was deleted while it was hidden."
_MOST_EARLIER_COUNTS = 3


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
