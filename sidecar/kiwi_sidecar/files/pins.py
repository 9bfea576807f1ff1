"""Keeps files that the engine may delete, and stops before they fill its disk.

A pin is a hard link or an open descriptor. Links survive a kill, so the work can resume.
Descriptors need no write to the volume, and a kill leaves nothing behind.
"""

import errno
import fcntl
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.files.wal_follower import pin_wals

_DISK_POLL_SECONDS = 0.1
_WAL_POLL_SECONDS = 0.02
_BUSY_SHARE = 0.05  # of one CPU, however many files there are to list
_SCRATCH_PREFIX = "kiwi-scratch-"
_VIEW = "snapshot-view"


class Floor(NamedTuple):
    """The space that a job leaves free, for the engine's own flushes and compactions."""

    divisor: int  # of the disk's size
    most_bytes: int

    def bytes_on(self, volume: Path) -> int:
        return min(shutil.disk_usage(volume).total // self.divisor, self.most_bytes)

    def is_crossed(self, volume: Path) -> bool:
        return shutil.disk_usage(volume).free < self.bytes_on(volume)


RESHARD_FLOOR = Floor(10, 2 << 30)
BACKUP_FLOOR = Floor(20, 1 << 30)  # lower, since a store that is nearly full needs backups


class DiskGuard(NamedTuple):
    volume: Path
    floor: Floor
    # Asked below the floor, with the bytes of deleted files that descriptors keep. None goes on.
    refusal: Callable[[int], Refusal | None]


class Pins:
    """One thread links new WALs and watches the disk, also while the job is busy or hangs.

    `wals` maps each instance's directory to the one for its links, which the caller removes.
    """

    def __init__(self, guard: DiskGuard | None = None, wals: Mapping[Path, Path] = {}) -> None:
        self._guard, self._wals = guard, wals
        self._descriptors: set[int] = set()
        self._mutex, self._leaving = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, name="pins", daemon=True)
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        if self._wals:  # before the caller takes its snapshot
            self._poll()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()
        self.release_all()

    def open(self, path: Path) -> int:
        descriptor = os.open(path, os.O_RDONLY)
        with self._mutex:
            self._descriptors.add(descriptor)
        return descriptor

    def release(self, descriptor: int) -> None:
        with self._mutex:
            self._descriptors.remove(descriptor)
            os.close(descriptor)

    def release_all(self) -> None:
        for descriptor in list(self._descriptors):
            self.release(descriptor)

    def require_intact(self) -> None:
        """Raises what stopped the thread. Call it after reading: a dropped file reads as empty."""
        if self._error:
            raise self._error

    def _watch(self) -> None:
        interval, spent = _WAL_POLL_SECONDS if self._wals else _DISK_POLL_SECONDS, 0.0
        try:
            while not self._leaving.wait(max(interval, spent / _BUSY_SHARE)):
                started = time.thread_time()
                self._poll()
                spent = time.thread_time() - started
        except Exception as error:
            self._error = error  # first, so that no reader takes an empty file for the real one
            with suppress(OSError), self._mutex, Path(os.devnull).open("rb") as nothing:
                for descriptor in self._descriptors:  # closed, its number could be used again
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)

    def _poll(self) -> None:
        for source, directory in self._wals.items():
            pin_wals(source, directory)
        with suppress(OSError), self._mutex:  # the next poll looks again
            if (guard := self._guard) and guard.floor.is_crossed(guard.volume):
                files = map(os.fstat, self._descriptors)
                if refusal := guard.refusal(sum(one.st_size for one in files if not one.st_nlink)):
                    raise refusal


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A path off the volume. It also clears those of killed processes, which hold only links."""
    for earlier in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            # An empty one may be about to be locked, and one that holds more is not ours.
            if [one.name for one in earlier.iterdir()] == [_VIEW]:
                with _locked(earlier):
                    shutil.rmtree(earlier)
    with writing_scratch():
        directory = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    with _locked(directory):
        try:
            yield directory / _VIEW
        finally:
            shutil.rmtree(directory)


@contextmanager
def writing_scratch() -> Iterator[None]:
    """For a block that writes only to a scratch directory, so that the volume is not blamed."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Refusal(
            ServiceReason.TEMPORARY_DIRECTORY_FULL,
            expected=f"room for a few small files in {tempfile.gettempdir()}",
            found=os.strerror(error.errno),
            next_step="Free some space there, or set `TMPDIR` to another directory.",
        ) from error


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
