"""Settles, in a child, the instances that may hold vector sets. `maintenance.settling` says why."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar import jobs
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.formats.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.formats.manifest import read_manifest

log = logging.getLogger(__name__)

_MOST_TRIES = 3  # for a child that is killed; more points to a memory limit


def protect_vectors(
    directories: Iterable[Path], settings: Mapping[str, str], closing: threading.Event
) -> None:
    """After the gate has passed them, and just before their engine starts.

    Raises `jobs.Cancelled` at `closing`.
    """
    paths = list(filter(_may_hold_vectors, directories))
    if not paths:
        return None
    log.info("Settling the vector sets of %s", ", ".join(map(str, paths)))
    job = partial(_settle, paths, CompactionRules.of(settings))
    for _ in range(_MOST_TRIES):
        try:
            return jobs.run(
                "vectors", job, is_cancelled=closing.is_set, raises=(RocksError, OSError)
            )
        except (RocksError, OSError) as error:
            found = str(error)
            break
        except jobs.Died as death:
            found = f"that this ended with status {death.status}"
            if death.status >= 0:
                break
            log.warning("The compaction of the vector sets was ended by signal %d", -death.status)
    raise Refusal(
        ServiceReason.VECTORS_UNSETTLED,
        expected="to compact the vector sets first, since Kiwi can lose members if it does",
        found=found,
        next_step="Check the free space and the sidecar's memory limit. It is tried again.",
    )


def _settle(directories: list[Path], rules: CompactionRules, _: Callable[[None], None]) -> None:
    from kiwi_sidecar.maintenance.due_compactions import settle_if_due

    settle_if_due(directories, rules)


def _may_hold_vectors(directory: Path) -> bool:
    if InstanceManifest.read(directory).next_generation == 1:  # it has never had a vector set
        return False
    families = read_manifest(directory).families.values()
    family = next(one for one in families if one.name == FAMILIES[VECTOR_DATA].name)
    wals = (wal for number, wal in list_wals(directory).items() if number >= family.log_number)
    return bool(family.tables) or any(wal.stat().st_size for wal in wals)
