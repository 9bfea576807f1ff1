"""Turns a failure of the disk into a refusal that says what to do."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.volume import layout

RESTORE_OR_ACCEPT = (
    "Put back what is lost from a copy of this volume, or run `kiwi-store accept VOLUME` to "
    "see what going on without it would give up."
)


@contextmanager
def reading(volume: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(
            VolumeReason.VOLUME_UNREADABLE,
            expected=f"to read {volume}",
            found=str(error),
            next_step="Check the path, the mount, and that this user may read every file in it.",
        ) from error


def unwritable(volume: Path, error: Exception) -> Refusal:
    return Refusal(
        VolumeReason.VOLUME_UNWRITABLE,
        expected=f"to write to {volume}",
        found=str(error),
        next_step="Free some space or grow the volume, and check that this user may write to it.",
    )


def in_use(volume: Path, found: str) -> Refusal:
    return Refusal(
        VolumeReason.VOLUME_IN_USE,
        expected=f"no other process to be serving or changing {volume}",
        found=found,
        next_step="Stop that process, or wait for it to end.",
    )


def metadata_damaged(volume: Path, found: str) -> Refusal:
    return Refusal(
        VolumeReason.METADATA_DAMAGED,
        expected=f"whole metadata in {volume / layout.META}",
        found=found,
        next_step="Restore meta/ from a copy, or make a new store of the data with "
        f"`kiwi-store adopt NEW_VOLUME --from {shlex.quote(str(volume))}`.",
    )


def wal_garbled(wal: Path, position: int) -> Refusal:
    return Refusal(
        VolumeReason.WAL_GARBLED,
        expected=f"{wal} to end in a way that RocksDB can recover from",
        found=f"garbage at byte {position} that its recovery would read for ever",
        next_step="Run `kiwi-store accept VOLUME`, which drops the garbage and keeps the records.",
    )


def quarantine_missing(found: str) -> Refusal:
    return Refusal(
        VolumeReason.QUARANTINE_MISSING,
        expected="every set of quarantined rows that the metadata lists",
        found=found,
        next_step=RESTORE_OR_ACCEPT,
    )


def some_of(names: Iterable[str]) -> str:
    """Short enough for an Event, however many there are."""
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5} more" if ordered[5:] else "")
