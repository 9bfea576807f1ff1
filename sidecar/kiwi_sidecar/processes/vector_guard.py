"""Settles, in a child, the instances that may hold vector sets. `kiwi.settling` says why."""

import json
import logging
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.formats.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.processes import child

log = logging.getLogger(__name__)

_MOST_TRIES = 3  # for a child that is killed; more points to a memory limit


def protect_vectors(
    directories: Iterable[Path], settings: Mapping[str, str], closing: threading.Event
) -> None:
    """After the gate has passed them, and just before their engine starts.

    Raises `child.Cancelled` at `closing`.
    """
    paths = [str(directory) for directory in directories if _may_hold_vectors(directory)]
    if not paths:
        return
    log.info("Settling the vector sets of %s", ", ".join(paths))
    arguments = [json.dumps(asdict(CompactionRules.of(settings))), *paths]
    for _ in range(_MOST_TRIES):
        status, output = child.run_module(
            "kiwi_sidecar.maintenance.due_compactions", arguments, is_cancelled=closing.is_set
        )
        if status >= 0:
            break
        log.warning("The compaction of the vector sets was ended by signal %d", -status)
    if status:
        printed = output.decode(errors="replace").strip()
        raise Refusal(
            ServiceReason.VECTORS_UNSETTLED,
            expected="to compact the vector sets first, since Kiwi can lose members if it does",
            found=printed or f"that this ended with status {status}",
            next_step="Check the free space and the sidecar's memory limit. It is tried again.",
        )


def _may_hold_vectors(directory: Path) -> bool:
    if InstanceManifest.read(directory).next_generation == 1:  # it has never had a vector set
        return False
    families = read_manifest(directory).families.values()
    family = next(one for one in families if one.name == FAMILIES[VECTOR_DATA].name)
    wals = (wal for number, wal in list_wals(directory).items() if number >= family.log_number)
    return bool(family.tables) or any(wal.stat().st_size for wal in wals)
