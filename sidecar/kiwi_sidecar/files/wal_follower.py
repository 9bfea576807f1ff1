"""Pins an instance's WALs, syncs them, and gives the byte ranges that are new.

Kiwi never syncs a WAL, and every process that does so does it through here. After a failed sync,
Linux marks the pages as written and reports success from then on. So a failure stands until that
WAL is gone, and `volume.failed_syncs` tells other processes of it.
"""

import logging
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar.files import StartOver
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.volume import failed_syncs

log = logging.getLogger(__name__)


class SyncFailed(OSError):
    def __init__(self, wal: Path, failed_at: float) -> None:
        super().__init__(f"a sync of {wal} failed, so some of its writes may not be on the disk")
        self.failed_at = failed_at  # Unix seconds


def pin_wals(source: Path, directory: Path) -> None:
    """Hard-links the WALs into `directory`, because Kiwi deletes each one once it is flushed."""
    for wal in list_wals(source).values():
        link = directory / wal.name
        with suppress(FileNotFoundError):  # flushed since; the sequence numbers will show any gap
            with suppress(FileExistsError):
                link.hardlink_to(wal)
            if not link.samefile(wal):
                raise StartOver(f"{link} is a copy of the WAL, and no longer a link to it")


class WalFollower:
    """For the WALs in one directory, from one thread at a time.

    With a `source`, the directory holds pins, and each sync first pins the source's new WALs.
    """

    def __init__(self, volume: Path, directory: Path, source: Path | None = None) -> None:
        self.number = self.offset = 0  # the next WAL and byte to read; the reader moves them
        self._volume, self._directory, self._source = volume, directory, source
        self._readable: dict[Path, int] = {}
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
        if self._source:
            pin_wals(self._source, self._directory)
        present: dict[str, Path] = {}
        synced: dict[str, int] = {}
        # Listed before they are measured: a WAL is whole once it has a successor.
        for wal in list_wals(self._directory).values():
            with suppress(FileNotFoundError):  # flushed meanwhile
                status = wal.stat()  # before the sync, so that nothing written during it is claimed
                identity = failed_syncs.identity_of(wal, status)
                if status.st_size != self._synced.get(identity):
                    self._sync_file(wal, identity)
                present[identity], synced[identity] = wal, status.st_size
        self._synced = synced
        _close_all_but(self._open, next(reversed(present), None))
        self._raise_any_failure(present)
        self._readable = {present[identity]: size for identity, size in synced.items()}
        return self._readable

    def unread(self) -> Iterator[tuple[Path, int, bool]]:
        """Each WAL to read from `offset`, the size that is synced, and whether it is the newest."""
        for wal, size in self._readable.items():
            if int(wal.stem) > self.number:
                self.number, self.offset = int(wal.stem), 0
            if int(wal.stem) == self.number:
                yield wal, size, wal == next(reversed(self._readable))

    def spent(self) -> list[Path]:
        """The WALs that the reader has left behind."""
        return [wal for number, wal in list_wals(self._directory).items() if number < self.number]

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
        marks = failed_syncs.marks(self._volume)
        failed_at = self._failed_at | marks
        self._failed_at = {one: failed_at[one] for one in present if one in failed_at}
        for identity in self._failed_at.keys() - marks.keys():
            with suppress(OSError):  # the disk is failing; the next call tries again
                failed_syncs.mark(self._volume, identity)
        for identity, moment in self._failed_at.items():
            raise SyncFailed(present[identity], moment)


def _close_all_but(descriptors: dict[str, int], kept: str | None) -> None:
    for identity in descriptors.keys() - {kept}:
        os.close(descriptors.pop(identity))
