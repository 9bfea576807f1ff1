"""What the keys themselves show of a Redis slot map, for data that has come without one."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.topology.balancing import UNOWNED, rebalance
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_sidecar.maintenance.census import Numbers, take_census
from kiwi_sidecar.maintenance.reading import views
from kiwi_sidecar.volume import errors, layout

_NO_ACCIDENT = 1e-9
# A CRC is linear, so keys of one pattern leave gaps far more often than random ones would: short
# gaps, and long ones too if the keys are few.
_FEWEST_TELLING_SLOTS = 300
_SHORTEST_TELLING_GAP = REDIS_SLOTS // 16


def count_keys(volume: Path, paths: Sequence[str]) -> Numbers:
    """Live keys, by instance and Redis slot."""
    keys = np.zeros((len(paths), REDIS_SLOTS), np.int64)
    with views(volume, dict.fromkeys(paths, 0)) as taken:
        for index, view in enumerate(taken):
            with view.open() as database:
                keys[index] = take_census(database, REDIS_SLOTS).keys.sum(axis=0)
    return keys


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
