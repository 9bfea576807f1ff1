"""Where things are on a volume. Stored paths are relative to it, so that it can be copied.

meta/                      the one versioned value
generations/<epoch>/<i>    Kiwi's data directories, holding nothing of ours
generations/<epoch>-<i>/0  the same under Redis routing, with the epoch that made each
generations/lowest-epoch   the epoch floor: no older epoch may be served
quarantine/                rows that were stored in the wrong instance
set-aside/                 damaged files that `accept` took out of use
work/                      scratch space and reserves, which are safe to lose
.unfinished-store/         a store being created, until it is moved into place
"""

import re
from pathlib import Path

from kiwi_model.topology.model import Routing
from kiwi_sidecar.formats.kiwi_manifests import RootManifest
from kiwi_sidecar.paths import exists, is_directory

META = "meta"
GENERATIONS = "generations"
EPOCH_FLOOR = f"{GENERATIONS}/lowest-epoch"
QUARANTINE = "quarantine"
SET_ASIDE = "set-aside"
WORK = "work"
RESHARD_WORK = f"{WORK}/reshard"
WAL_CHECKSUMS = f"{WORK}/wal-checksums.json"
FAILED_SYNCS = f"{WORK}/failed-syncs"
RECOVERING = f"{WORK}/recovering"
UNFINISHED = ".unfinished-store"
DATA = (GENERATIONS, QUARANTINE)


def generation_path(epoch: int) -> str:
    return f"{GENERATIONS}/{epoch}"


def instance_path(epoch: int, index: int, routing: Routing = Routing.KIWI) -> str:
    if routing is Routing.REDIS:  # an engine of its own, for which it is the only instance
        return f"{generation_path(epoch)}-{index}/0"
    return f"{generation_path(epoch)}/{index}"


def epoch_of(path: str) -> int:
    """Of a data root or a quarantine."""
    return int(path.rpartition("/")[2].partition("-")[0])


def number_of(root: str) -> int | None:
    """The instance that a data root holds under Redis routing. None under Kiwi routing."""
    number = root.partition("-")[2]
    return int(number) if number else None


def is_data_root(path: str) -> bool:
    return re.fullmatch(rf"{GENERATIONS}/[0-9]+(-[0-9]+)?", path) is not None


def generations(volume: Path) -> set[str]:
    """The data roots on the disk, in use or not."""
    paths = (f"{GENERATIONS}/{entry.name}" for entry in (volume / GENERATIONS).iterdir())
    return set(filter(is_data_root, paths))


def contents(volume: Path) -> set[str]:
    """The names at the top, less those that an empty volume may have."""
    if not is_directory(volume):
        return {"a file"} if exists(volume) else set()
    names = {entry.name for entry in volume.iterdir()} - {"lost+found", WORK, UNFINISHED}
    return names - set(DATA) if is_half_installed(volume) else names


def is_half_installed(volume: Path) -> bool:
    """Whether a creation was killed between moving its data and its metadata into place."""
    return (
        exists(volume / UNFINISHED / META)
        and not exists(volume / UNFINISHED / GENERATIONS)
        and not exists(volume / META)
    )


def is_plain_kiwi(directory: Path) -> bool:
    return exists(directory / RootManifest.FILE_NAME) or exists(directory / "0" / "CURRENT")
