"""Finds the data of a store whose metadata is lost, by its directories' names and the epoch floor.

An epoch above the floor was never served. One below it may have been retired by a reshard that
had not yet cleaned up. What the names leave in doubt is refused.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from kiwi_model.reasons import TopologyReason, VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.paths import entries
from kiwi_sidecar.volume import epoch_floor, errors, layout
from kiwi_sidecar.volume.gate import identity_check
from kiwi_sidecar.volume.layout import epoch_of, number_of
from kiwi_sidecar.volume.store import read_state

_METADATA_LOST = (
    VolumeReason.METADATA_DAMAGED,
    VolumeReason.GENERATION_RETIRED,
    TopologyReason.SLOT_MAP_MISSING,
    TopologyReason.SLOT_MAP_CORRUPT,
    TopologyReason.SLOT_MAP_CHECKSUM_MISMATCH,
)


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
