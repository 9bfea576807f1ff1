"""Works out what was recorded nowhere, or in metadata that is lost.

The keys show a slot map or an instance count. The directories' names and the epoch floor show
where the data is. An epoch above the floor was never served. One below it may have been retired by
a reshard that had not yet cleaned up. What the names leave in doubt is refused.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from kiwi_model.reasons import TopologyReason, VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.topology.hashing import KIWI_SLOTS, REDIS_SLOTS
from kiwi_model.topology.placement import UNOWNED, rebalance
from kiwi_sidecar.maintenance.audit import Census, take_census
from kiwi_sidecar.maintenance.reading import views
from kiwi_sidecar.native.kiwi.routes import Numbers
from kiwi_sidecar.paths import entries
from kiwi_sidecar.volume import epoch_floor, errors, layout
from kiwi_sidecar.volume.gate import identity_check
from kiwi_sidecar.volume.layout import epoch_of, number_of
from kiwi_sidecar.volume.store import read_state

_NO_ACCIDENT = 1e-9
# A CRC is linear, so keys of one pattern leave gaps far more often than random ones would: short
# gaps, and long ones too if the keys are few.
_FEWEST_TELLING_SLOTS = 300
_SHORTEST_TELLING_GAP = REDIS_SLOTS // 16
_METADATA_LOST = (
    VolumeReason.METADATA_DAMAGED,
    VolumeReason.GENERATION_RETIRED,
    TopologyReason.SLOT_MAP_MISSING,
    TopologyReason.SLOT_MAP_CORRUPT,
    TopologyReason.SLOT_MAP_CHECKSUM_MISMATCH,
)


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


def require_lost_metadata(volume: Path) -> None:
    try:
        state = read_state(volume)
        identity_check.check_slot_map(state.layout)
        epoch_floor.check(volume, state)
    except Refusal as refusal:
        if refusal.reason in _METADATA_LOST:
            return
        raise
    raise Refusal(
        VolumeReason.SOURCE_NOT_KIWI,
        expected=f"Kiwi's data directory at {volume}, or a store that has lost its metadata",
        found=f"a store of {state.topology}, with its metadata",
        next_step="Serve it as it is, or copy it while it is stopped.",
    )


def data_roots(volume: Path) -> list[str]:
    """Those that were last served, in the order of their instances."""
    paths = _up_to_floor(volume, layout.generations(volume))
    if paths and epoch_of(paths[-1]) == epoch_floor.read(volume):  # so what it replaced is retired
        is_kiwi = number_of(paths[-1]) is None
        newest = {number_of(one): one for one in paths if (number_of(one) is None) == is_kiwi}
        paths = list(newest.values())
    paths.sort(key=lambda path: number_of(path) or 0)
    if [number_of(path) for path in paths] not in ([None], list(range(max(len(paths), 1)))):
        raise Refusal(
            VolumeReason.SOURCE_AMBIGUOUS,
            expected=f"one directory EPOCH in {volume / layout.GENERATIONS}, or one EPOCH-NUMBER "
            "for each instance from 0 on",
            found=errors.some_of(paths) or f"none up to the epoch in {layout.EPOCH_FLOOR}",
            next_step="Put back any that is missing, and move away those that were not being "
            "served. If one is gone for good, rename the last to take its number.",
        )
    return paths


def quarantines(volume: Path) -> list[str]:
    """Oldest first."""
    found = (f"{layout.QUARANTINE}/{one.name}" for one in entries(volume / layout.QUARANTINE))
    return _up_to_floor(volume, (one for one in found if re.fullmatch(r".*/\d+-[\w-]+", one)))


def _up_to_floor(volume: Path, paths: Iterable[str]) -> list[str]:
    highest = epoch_floor.read(volume)
    return sorted((one for one in paths if not highest or epoch_of(one) <= highest), key=epoch_of)
