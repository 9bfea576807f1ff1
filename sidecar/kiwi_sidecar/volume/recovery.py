"""Checks that an engine's recovery brought back every write that was recorded as durable.

The gate has verified the WALs, but a disk can give the engine other bytes than it gave us. RocksDB
then drops what follows the damage and deletes the WAL, so hard links keep it until this check.
"""

import logging
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar import paths
from kiwi_sidecar.durable import sync
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.manifest import DatabaseState, read_last_sequence
from kiwi_sidecar.volume import layout

log = logging.getLogger(__name__)


def cut_wals(ends: Mapping[Path, int]) -> None:
    """Ends the WALs at a hole that a power cut left among writes that were never synced.

    RocksDB can pass over a zeroed block, and would then apply later writes without earlier ones.
    The hole goes last, so a start that is cut short finds it again.
    """
    for wal, size in reversed(list(ends.items())):
        log.warning("Dropping what follows a power cut's hole: %s ends at byte %d", wal, size)
        os.truncate(wal, size)
        sync(wal)


def keep_wals(directories: Collection[Path]) -> None:
    """Of instances that have passed the gate, before anything opens them."""
    for root in {directory.parent for directory in directories}:
        for earlier in paths.entries(_kept(root).parent):
            if earlier.name == root.name or not paths.exists(root.with_name(earlier.name)):
                shutil.rmtree(earlier, ignore_errors=True)
    for directory in directories:
        kept = _kept(directory.parent) / directory.name
        with suppress(OSError):  # a full disk must still start
            for wal in list_wals(directory).values():
                if wal.stat().st_size:
                    kept.mkdir(parents=True, exist_ok=True)
                    (kept / wal.name).hardlink_to(wal)


def release_wals(root: Path) -> None:
    shutil.rmtree(_kept(root), ignore_errors=True)


def shortfall(root: Path, durable_sequences: Sequence[int]) -> str | None:
    """Once the engine on this data root answers, says what it has failed to recover, if anything.

    Recovery moves all that it finds into tables, so the MANIFEST tells, also at any later time.
    """
    for index, durable in enumerate(durable_sequences):
        if (reached := read_last_sequence(root / str(index))) < durable:
            return f"recovered {root / str(index)} only up to write {reached} of {durable}"
    return None


def dropped_wals(directory: Path, database: DatabaseState) -> list[Path]:
    """Those that a recovery is done with, if it has not been seen to be complete."""
    try:
        kept = list_wals(_kept(directory.parent) / directory.name)
    except FileNotFoundError:
        return []
    return [wal for number, wal in kept.items() if number < database.first_needed_log]


def _kept(root: Path) -> Path:
    return root.parents[1] / layout.RECOVERING / root.name
