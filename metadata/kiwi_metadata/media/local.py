"""Segments as plain files in one directory."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import LockedError
from .base import Medium, Segments

_WRITERS: "weakref.WeakSet[LocalSegments]" = weakref.WeakSet()
_EMPTY_LISTINGS = 8


class LocalSegments(Segments):
    def __init__(self, directory: Path, name: str) -> None:
        super().__init__(f"local://{directory}", name)
        self._directory = directory
        self._lock_path = directory / f"{name}.lock"
        self._lock: int | None = None
        self._appending: tuple[int, int] | None = None  # A segment's number and descriptor.

    def lock(self) -> None:
        _make_directory(self._directory)
        self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
        _WRITERS.add(self)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed the file since it was opened here.
            is_ours = os.fstat(self._lock).st_nlink > 0
        except BlockingIOError:
            is_ours = False
        if not is_ours:
            self.drop_descriptors()
            raise self._locked()

    def close(self, *, remove_lock: bool = False) -> None:
        try:
            if self._lock is not None:
                if remove_lock:
                    self._lock_path.unlink()
                # Closing is not enough while a child between fork and exec shares the descriptor.
                fcntl.flock(self._lock, fcntl.LOCK_UN)
        finally:
            self.drop_descriptors()

    def drop_descriptors(self) -> None:
        self._stop_appending()
        if self._lock is not None:
            descriptor, self._lock = self._lock, None
            os.close(descriptor)

    def sizes(self) -> dict[int, int]:
        # A long directory is listed in steps. Beside a reclaim, one listing can miss both the new
        # segment and the old one, which would look as if nothing were stored.
        for _ in range(_EMPTY_LISTINGS):
            if sizes := self._list():
                return sizes
        return {}

    def _list(self) -> dict[int, int]:
        try:
            paths = list(self._directory.iterdir())
        except FileNotFoundError:
            return {}
        sizes = {}
        for path in paths:
            if (number := self._number(path.name)) is not None:
                # One that was just reclaimed stays listed, lest the chain seem never to have been.
                sizes[number] = 0
                with suppress(FileNotFoundError):
                    sizes[number] = path.stat().st_size
        return sizes

    def read(self, number: int, offset: int, length: int) -> bytes:
        try:
            with self._path(number).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except FileNotFoundError:
            return b""

    def create(self, number: int, data: bytes) -> None:
        self._begin_change()
        if number == 0:  # Whoever made the directory may not have made it durable.
            _flush(self._directory.parent)
        temporary = self._directory / f"{self.name}.tmp"
        try:
            with _opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
                _write_durably(descriptor, data, 0)
            temporary.rename(self._path(number))
        except OSError:
            with suppress(OSError):
                temporary.unlink()
            raise
        _flush(self._directory)

    def append(self, number: int, offset: int, data: bytes) -> None:
        if self._appending is None or self._appending[0] != number:
            self._begin_change()
            self._appending = (number, os.open(self._path(number), os.O_WRONLY))
        _write_durably(self._appending[1], data, offset)

    def truncate(self, number: int, length: int) -> None:
        self._begin_change()
        with _opened(self._path(number), os.O_WRONLY) as descriptor:
            os.ftruncate(descriptor, length)

    def delete(self, number: int) -> None:
        self._begin_change()
        self._path(number).unlink()

    def flush(self, number: int | None = None) -> None:
        if number is not None:
            with _opened(self._path(number), os.O_RDONLY) as descriptor:
                os.fsync(descriptor)
                # After a failed flush, Linux keeps pages that it will never write and calls them
                # clean. Dropping them makes the next read show what is really on the disk.
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        _flush(self._directory)

    def _path(self, number: int) -> Path:
        return self._directory / self._file_name(number)

    def _begin_change(self) -> None:
        if self._lock is None:
            raise LockedError(f"A forked child cannot write its parent's {self.label}.")
        self._stop_appending()

    def _stop_appending(self) -> None:
        if self._appending is not None:
            descriptor, self._appending = self._appending[1], None
            os.close(descriptor)


class LocalMedium(Medium):
    # A page, so that writing a record never rewrites the end of the one before it.
    sector_size = 4096

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def segments(self, name: str) -> Segments:
        return LocalSegments(self._directory, name)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _write_durably(descriptor: int, data: bytes, offset: int) -> None:
    written = os.pwrite(descriptor, data, offset)
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)
    os.fdatasync(descriptor)


def _flush(path: Path) -> None:
    with _opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        _flush(path.parent)


def _disown_locks() -> None:
    """A lock lasts while any copy of its descriptor does, so a forked child gives up its copies."""
    for writer in list(_WRITERS):
        writer.drop_descriptors()


os.register_at_fork(after_in_child=_disown_locks)
