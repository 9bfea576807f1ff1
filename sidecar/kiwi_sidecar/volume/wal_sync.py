"""Syncs WALs, which Kiwi never does. Every process that syncs one does it through here.

After a failed sync, Linux marks the pages as written and reports success from then on. So a failure
stands until that WAL is gone, and a mark on the volume tells other and later processes of it. A
mark names the inode too, so it holds for a hard link but not for a copy, which was written anew.
"""

import logging
import os
import time
import weakref
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.volume import layout

log = logging.getLogger(__name__)


class SyncFailed(OSError):
    def __init__(self, wal: Path, failed_at: float) -> None:
        super().__init__(f"a sync of {wal} failed, so some of its writes may not be on the disk")
        self.failed_at = failed_at  # Unix seconds


def has_failed(volume: Path, wal: Path) -> bool:
    return (volume / layout.FAILED_SYNCS / _identity(wal, wal.stat())).exists()


def forget_past_failures(volume: Path) -> None:
    """Removes the marks of WALs that are gone, before their names and inodes can return."""
    for identity in _marks(volume):
        namesakes = volume.glob(f"{layout.GENERATIONS}/*/*/{identity.partition('-')[2]}")
        if all(_identity(wal, wal.stat()) != identity for wal in namesakes):
            (volume / layout.FAILED_SYNCS / identity).unlink(missing_ok=True)


class WalSync:
    """For the WALs in one directory, from one thread at a time."""

    def __init__(self, volume: Path, directory: Path) -> None:
        self._volume, self._directory = volume, directory
        self._synced: dict[str, int] = {}  # all three by identity
        self._failed_at: dict[str, float] = {}
        # An error is reported to each descriptor that was open then, but to a later one only if
        # nobody has seen it yet. So a WAL stays open for as long as it may grow.
        self._open: dict[str, int] = {}
        weakref.finalize(self, _close_all_but, self._open, None)

    def sync(self) -> dict[Path, int]:
        """The size to which each WAL is now durable, oldest first.

        Syncs all that it can before it raises `SyncFailed`.
        """
        present: dict[str, Path] = {}
        synced: dict[str, int] = {}
        # Listed before they are measured: a WAL is whole once it has a successor.
        for wal in list_wals(self._directory).values():
            with suppress(FileNotFoundError):  # flushed meanwhile
                status = wal.stat()  # before the sync, so that nothing written during it is claimed
                identity = _identity(wal, status)
                if status.st_size != self._synced.get(identity):
                    self._sync_file(wal, identity)
                present[identity], synced[identity] = wal, status.st_size
        self._synced = synced
        _close_all_but(self._open, next(reversed(present), None))
        self._raise_any_failure(present)
        return {present[identity]: size for identity, size in synced.items()}

    def _sync_file(self, wal: Path, identity: str) -> None:
        if identity not in self._open:
            self._open[identity] = os.open(wal, os.O_RDONLY)
        folder = None if identity in self._synced else os.open(self._directory, os.O_RDONLY)
        try:
            os.fdatasync(self._open[identity])
            if folder is not None:
                os.fsync(folder)
        except OSError as error:
            log.warning("Could not sync %s: %s", wal, error)
            self._failed_at.setdefault(identity, time.time())
        finally:
            if folder is not None:
                os.close(folder)

    def _raise_any_failure(self, present: dict[str, Path]) -> None:
        marks = _marks(self._volume)
        failed_at = self._failed_at | marks
        self._failed_at = {one: failed_at[one] for one in present if one in failed_at}
        for identity in self._failed_at.keys() - marks.keys():
            with suppress(OSError):  # the disk is failing; the next call tries again
                durable.make_directory(self._volume / layout.FAILED_SYNCS)
                (self._volume / layout.FAILED_SYNCS / identity).touch()
                durable.sync(self._volume / layout.FAILED_SYNCS)
        for identity, moment in self._failed_at.items():
            raise SyncFailed(present[identity], moment)


def _identity(wal: Path, status: os.stat_result) -> str:
    return f"{status.st_ino}-{wal.name}"


def _marks(volume: Path) -> dict[str, float]:
    marks = {}
    with suppress(FileNotFoundError):
        for mark in (volume / layout.FAILED_SYNCS).iterdir():
            with suppress(FileNotFoundError):
                marks[mark.name] = mark.stat().st_mtime
    return marks


def _close_all_but(descriptors: dict[str, int], kept: str | None) -> None:
    for identity in descriptors.keys() - {kept}:
        os.close(descriptors.pop(identity))
