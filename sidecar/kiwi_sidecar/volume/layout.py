"""Where things are on a volume. Stored paths are relative to it, so that it can be copied.

meta/                      the one versioned value
generations/<epoch>/<i>    Kiwi's data directories, holding nothing of ours
generations/<epoch>-<i>/0  the same under Redis routing, with the epoch that made each
generations/lowest-epoch   the fence: no older epoch may be served
quarantine/                rows that were stored in the wrong instance
set-aside/                 damaged files that `accept` took out of use
work/                      scratch space, which is safe to lose
.unfinished-store/         a store being created, until it is moved into place
"""

import re
from pathlib import Path

from kiwi_sidecar.topology.model import Routing

META = "meta"
GENERATIONS = "generations"
FENCE = f"{GENERATIONS}/lowest-epoch"
QUARANTINE = "quarantine"
SET_ASIDE = "set-aside"
WORK = "work"
RESHARD_WORK = f"{WORK}/reshard"
UNFINISHED = ".unfinished-store"
DATA = (GENERATIONS, QUARANTINE)


def generation_path(epoch: int) -> str:
    return f"{GENERATIONS}/{epoch}"


def instance_path(epoch: int, index: int, routing: Routing = Routing.KIWI) -> str:
    if routing is Routing.REDIS:  # an engine of its own, for which it is the only instance
        return f"{generation_path(epoch)}-{index}/0"
    return f"{generation_path(epoch)}/{index}"


def generations(volume: Path) -> set[str]:
    """Those on the disk, in use or not."""
    names = (entry.name for entry in (volume / GENERATIONS).iterdir())
    return {f"{GENERATIONS}/{name}" for name in names if re.fullmatch(r"[0-9][0-9-]*", name)}


def contents(volume: Path) -> set[str]:
    """The names at the top, less those that an empty volume may have."""
    if not volume.is_dir():
        return {"a file"} if volume.exists() else set()
    names = {entry.name for entry in volume.iterdir()} - {"lost+found", WORK, UNFINISHED}
    return names - set(DATA) if is_half_installed(volume) else names


def is_half_installed(volume: Path) -> bool:
    """Whether a creation was killed between moving its data and its metadata into place."""
    return (
        (volume / UNFINISHED / META).exists()
        and not (volume / UNFINISHED / GENERATIONS).exists()
        and not (volume / META).exists()
    )
