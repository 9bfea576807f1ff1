"""The WALs and the lock of a database directory."""

import fcntl
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kiwi_sidecar.rocks import RocksError

_WAL_NAME = re.compile(r"(\d+)\.log")
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


class LockedError(RocksError):
    """Another process has the database open for writing."""


def list_wals(directory: Path) -> dict[int, Path]:
    """By number, oldest first."""
    matches = (_WAL_NAME.fullmatch(entry.name) for entry in os.scandir(directory))
    return dict(sorted((int(match[1]), directory / match[0]) for match in matches if match))


def is_locked(directory: Path) -> bool:
    """Only asks, so it changes nothing and cannot make a starting engine fail."""
    try:
        with (directory / "LOCK").open("rb") as file:
            holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE)
    except FileNotFoundError:
        return False
    return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)


@contextmanager
def hold_lock(directory: Path) -> Iterator[None]:
    """Keeps every RocksDB from opening the directory for writing."""
    with (directory / "LOCK").open("ab") as file:
        try:
            # Unlike RocksDB's own kind of lock, this one survives closing another descriptor.
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
        except (BlockingIOError, PermissionError):
            raise LockedError(f"another process has {directory} open") from None
        yield
