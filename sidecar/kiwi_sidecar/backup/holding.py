"""Keeps files that the engine may delete, by open descriptors, which end with the process."""

import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.limits import allow_many_files

_HIGHEST_FLOOR_BYTES = 1 << 30
_POLL_SECONDS = 0.1
_SCRATCH_PREFIX = "kiwi-scratch-"
_VIEW = "snapshot-view"


def floor_bytes(volume: Path) -> int:
    """What is left free for the engine. Less than a reshard leaves: a full store needs backups."""
    return min(shutil.disk_usage(volume).total // 20, _HIGHEST_FLOOR_BYTES)


class Holder:
    """Lets go of everything before the disk fills, even while an upload hangs."""

    def __init__(self, volume: Path, *, writes_to_its_disk: bool) -> None:
        self._volume, self._writes_to_its_disk = volume, writes_to_its_disk
        self._descriptors: set[int] = set()
        self._mutex = threading.Lock()
        self._leaving = threading.Event()
        self._refusal: Refusal | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        allow_many_files()
        watcher = threading.Thread(target=self._watch, name="disk-watcher", daemon=True)
        watcher.start()
        try:
            yield
        except Exception:
            self.require_intact()  # the cause of whatever a reader met
            raise
        finally:
            self._leaving.set()
            watcher.join()
            self.release_all()

    def hold(self, path: Path) -> int:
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
        """Call it after reading, since a file that was let go reads as empty."""
        if self._refusal:
            raise self._refusal

    def _watch(self) -> None:
        while not self._refusal and not self._leaving.wait(_POLL_SECONDS):
            with suppress(OSError), self._mutex:
                free, floor = shutil.disk_usage(self._volume).free, floor_bytes(self._volume)
                if free < floor:
                    self._give_up_if_to_blame(free, floor)

    def _give_up_if_to_blame(self, free: int, floor: int) -> None:
        deleted = sum(one.st_size for one in map(os.fstat, self._descriptors) if not one.st_nlink)
        if not (deleted or self._writes_to_its_disk):
            return
        cause = f"{deleted >> 20:,} MiB in deleted files that the backup still held"
        self._refusal = Refusal(
            BackupReason.VOLUME_FILLING,
            expected=f"at least {floor >> 20:,} MiB left free for the engine",
            found=f"{free >> 20:,} MiB, with {cause if deleted else 'the backup on the same disk'}",
            next_step="Grow the volume, or back up while fewer writes arrive. A retry resumes.",
        )
        with Path(os.devnull).open("rb") as nothing:
            for descriptor in self._descriptors:  # closed, its number could come to mean another
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A path off the volume. It also clears those of killed backups, which hold only links."""
    for earlier in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            # An empty one may be about to be locked, and one that holds more is not ours.
            if [one.name for one in earlier.iterdir()] == [_VIEW]:
                with _locked(earlier):
                    shutil.rmtree(earlier)
    directory = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    with _locked(directory):
        try:
            yield directory / _VIEW
        finally:
            shutil.rmtree(directory)


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
