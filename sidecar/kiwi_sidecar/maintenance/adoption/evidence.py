"""What the keys themselves show of a slot map or an instance count that was recorded nowhere."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.topology.balancing import UNOWNED, rebalance
from kiwi_model.topology.hashing import KIWI_SLOTS, REDIS_SLOTS
from kiwi_sidecar.maintenance.census import Census, take_census
from kiwi_sidecar.maintenance.reading import views
from kiwi_sidecar.native.kiwi.routes import Numbers
from kiwi_sidecar.volume import errors, layout

_NO_ACCIDENT = 1e-9
# A CRC is linear, so keys of one pattern leave gaps far more often than random ones would: short
# gaps, and long ones too if the keys are few.
_FEWEST_TELLING_SLOTS = 300
_SHORTEST_TELLING_GAP = REDIS_SLOTS // 16


def count_keys(volume: Path, paths: Sequence[str]) -> Numbers:
    """Live keys, by instance and Redis slot."""
    return np.array([census.keys.sum(axis=0) for census in _censuses(volume, paths, REDIS_SLOTS)])


def slot_map_of(keys: Numbers) -> bytes:
    """A slot goes where its keys are, or else with its neighbours, or else to even the map."""
    holders, fullest = np.count_nonzero(keys, axis=0), keys.argmax(axis=0).tolist()
    known = {slot: fullest[slot] for slot in np.flatnonzero(holders).tolist()}
    for first, last in pairwise(np.flatnonzero(holders == 1).tolist()):
        if fullest[first] == fullest[last]:
            known.update(dict.fromkeys(range(first, last), fullest[first]))
    return rebalance([UNOWNED] * REDIS_SLOTS, len(keys), known)


def refuse_retired(keys: Numbers, roots: Sequence[Path]) -> None:
    """An instance that a reshard has dropped has no successor by name, only by its keys."""
    epochs, retired = np.array([layout.epoch_of(root.name) for root in roots]), []
    for index, root in enumerate(roots):
        newer = keys[epochs > epochs[index]].any(axis=0)
        if 2 * np.count_nonzero(keys[index][newer]) > np.count_nonzero(keys[index]):
            retired.append(str(root))
    if retired:
        raise Refusal(
            VolumeReason.SOURCE_AMBIGUOUS,
            expected="each slot's keys in one instance",
            found=f"that a later epoch has the slots of {errors.some_of(retired)}",
            next_step="A reshard had retired those, and not yet removed them. Move them away.",
        )


def sign_of_missing_instances(keys: Numbers) -> Finding | None:
    """A whole store's keys scatter over all the slots, and an instance's lie in a few ranges."""
    slots = np.flatnonzero(keys.any(axis=0))
    if len(slots) < _FEWEST_TELLING_SLOTS:
        return None
    gaps = np.diff(slots, append=slots[:1] + REDIS_SLOTS) - 1
    chances = len(slots) * (1 - gaps / REDIS_SLOTS) ** (len(slots) - 1)
    empty = int(gaps[(chances < _NO_ACCIDENT) & (gaps >= _SHORTEST_TELLING_GAP)].sum())
    if empty < REDIS_SLOTS / (len(keys) + 1) / 2:  # half of what one more instance would own
        return None
    return Finding(
        reason=VolumeReason.SOURCE_PARTIAL,
        expected="keys all over the slots of Redis routing, as any whole store has",
        found=f"{keys.sum()} keys, and none in ranges of {empty} slots, as if this were only a "
        "part of a store with Redis routing",
        next_step="Adopt that store's whole volume. If this is all there is, say so with "
        f"`--instances {len(keys)}`; `kiwi-store audit VOLUME --repair` then clears the warning.",
    )


def likely_count(volume: Path, paths: Sequence[str]) -> int:
    """For a legacy Kiwi: the count that has gone longest without a write it would put elsewhere.

    Its directories show the highest count that it ever had. After a cut in the count, the last
    directories are left over, and serving them again would show old values and hide new ones.
    """
    last_exception = dict.fromkeys(range(len(paths), 0, -1), 0)
    for index, census in enumerate(_censuses(volume, paths, KIWI_SLOTS)):
        slots = np.flatnonzero(census.newest)
        for count, latest in last_exception.items():
            elsewhere = census.newest[slots[slots % count != index]]
            last_exception[count] = max(latest, int(elsewhere.max(initial=0)))
    return min(last_exception, key=lambda count: last_exception[count])


def _censuses(volume: Path, paths: Sequence[str], slots: int) -> Iterator[Census]:
    with views(volume, dict.fromkeys(paths, 0)) as taken:
        for view in taken:
            with view.open() as database:
                yield take_census(database, slots)
