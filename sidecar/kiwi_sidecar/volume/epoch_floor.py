"""The lowest epoch that may be served.

It is kept apart from the metadata. If that falls back to an older version, the generation it names
may still be there, whole and out of date, and only this floor shows that it was retired.
"""

import re
from pathlib import Path

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar import durable
from kiwi_sidecar.volume import layout


def read(volume: Path) -> int | None:
    """None if it is damaged."""
    try:
        content = (volume / layout.EPOCH_FLOOR).read_bytes()
    except FileNotFoundError:
        return 0
    return int(content) if re.fullmatch(rb"\s*\d{1,18}\s*", content) else None


def raise_to(volume: Path, epoch: int) -> None:
    if (read(volume) or 0) < epoch:
        durable.replace_file(volume / layout.EPOCH_FLOOR, f"{epoch}\n".encode())
    else:
        # An earlier call may have been killed between its rename and its sync.
        durable.sync(volume / layout.GENERATIONS)


def check(volume: Path, state: StoreState) -> None:
    lowest = read(volume)
    if lowest == 0:  # with the file gone, any generation that is there may have been served
        lowest = max(map(layout.epoch_of, layout.generations(volume)), default=0)
    if lowest is None or state.epoch < lowest:
        raise Refusal(
            VolumeReason.GENERATION_RETIRED,
            expected=f"metadata of epoch {lowest} or later, since that epoch may have taken writes"
            if lowest
            else f"an epoch in {layout.EPOCH_FLOOR}, to show that the metadata is the newest",
            found=f"metadata of epoch {state.epoch}" if lowest else "something else there",
            next_step="Put back the newest meta/. If going back was deliberate, confirm it with "
            "`kiwi-store accept VOLUME`.",
        )
