"""Disk space that is held in files, to be given up when nothing else is left."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.volume import layout

# RocksDB allocates 4 MiB ahead for its MANIFEST, and cannot open on a disk with less.
OPEN_INSTANCE_BYTES = 17 << 18
WAL_ALLOCATION = 1.1  # memtables, which RocksDB allocates ahead for each instance
_LARGEST_BYTES = 2 << 30
_STEP_BYTES = 64 << 20


@dataclass(frozen=True)
class Needs:
    """What an engine needs to start on a full disk, and to delete there."""

    instances: int
    memtable_bytes: int
    preallocated_bytes: int = 0  # of the live WALs

    def reserve_bytes(self, capacity: int) -> int:
        """Its half for a start always has room for the MANIFESTs, which come before all else."""
        return self._less_preallocated(capacity, least=2 * self.instances * OPEN_INSTANCE_BYTES)

    def _less_preallocated(self, capacity: int, least: int) -> int:
        """What the WALs hold is not set aside twice, but for one that a flush is replacing."""
        whole = self._whole_bytes(capacity)
        held = max(0, self.preallocated_bytes - int(self.memtable_bytes * WAL_ALLOCATION))
        return min(whole, max(whole - held, least))

    def _whole_bytes(self, capacity: int) -> int:
        """A start turns the WALs into tables, and the first write allocates a new WAL."""
        each = OPEN_INSTANCE_BYTES + int(self.memtable_bytes * WAL_ALLOCATION)
        return min(self.instances * each + 3 * self.memtable_bytes, capacity // 4, _LARGEST_BYTES)

    def margin_bytes(self, capacity: int) -> int:
        """With less than this free, the next flush may fail."""
        return min(self.memtable_bytes, self._whole_bytes(capacity) // 4)

    def recovery_bytes(self, capacity: int) -> int:
        """What a full volume must have free, or kept for a start, to count as usable again."""
        reserve = self._less_preallocated(capacity, least=self.instances * OPEN_INSTANCE_BYTES)
        return reserve + 2 * self.margin_bytes(capacity)

    def shortfall_bytes(self, capacity: int, free: int) -> int:
        """In whole steps, and enough also if it is added to the volume, whose reserve then grows.

        RocksDB itself resumes only with a memtable's size free.
        """
        more = _STEP_BYTES
        while free + more < max(self.recovery_bytes(capacity + more), self.memtable_bytes):
            more += _STEP_BYTES
        return more


class Reserve:
    """In two halves. A running engine's compactions can use up the one that it is given, so the
    other is kept for its next start."""

    def __init__(self, volume: Path) -> None:
        self._volume = volume
        self._for_start = volume / layout.WORK / "reserve-for-start"
        self._for_deletions = volume / layout.WORK / "reserve-for-deletions"

    @property
    def is_given_up(self) -> bool:
        """The file is left empty, so that a restart knows that the volume was full."""
        return _size(self._for_deletions) == 0

    @property
    def start_bytes(self) -> int:
        return _size(self._for_start) or 0

    def grow_towards(self, size: int, *, leaving: int, is_full: bool) -> None:
        """By a limited amount, since without `fallocate` that takes a while.

        A volume with ample room gets no files: there is time to make them as it fills.
        """
        if self.is_given_up and not is_full:
            self._for_deletions.unlink()
        for path in [self._for_start] if is_full else [self._for_start, self._for_deletions]:
            held, free = _size(path) or 0, shutil.disk_usage(self._volume).free
            reach = min(size // 2, held + free - leaving, held + 2 * _STEP_BYTES)
            if held < reach and free < size + _LARGEST_BYTES:
                allocate(path, reach)

    def shrink_to(self, size: int) -> None:
        for path in (self._for_start, self._for_deletions):
            if (_size(path) or 0) > size // 2:
                with suppress(OSError):  # a full volume must still be reported
                    os.truncate(path, size // 2)

    def give_up(self) -> None:
        if not self.is_given_up:
            with suppress(OSError):  # if there was none, there may be no room for an empty one
                self._for_deletions.parent.mkdir(0o770, exist_ok=True)
                self._for_deletions.write_bytes(b"")

    def make_room_to_start(self) -> None:
        if shutil.disk_usage(self._volume).free < 2 * self.start_bytes:
            self._for_start.unlink()
            self.give_up()


def preallocated_bytes(volume: Path, instances: Iterable[str]) -> int:
    """What RocksDB has allocated for these instances' WALs and not yet written."""
    if shutil.disk_usage(volume).free > 2 * _LARGEST_BYTES:
        return 0  # with so much room it changes nothing, so the listings are spared
    total = 0
    for path in instances:
        with suppress(FileNotFoundError):  # a WAL that was flushed, or a switch
            for wal in reversed(list_wals(volume / path).values()):
                status = wal.stat()
                total += max(0, status.st_blocks * 512 - status.st_size)
    return total


def _size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return None


def allocate(path: Path, size: int) -> None:
    """Makes the file at least this long, with every block really taken."""
    path.parent.mkdir(0o770, exist_ok=True)
    # Without `fallocate`, as on NFS, the C library writes the blocks, but not for O_APPEND.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o660)
    try:
        os.posix_fallocate(descriptor, 0, size)
    finally:
        os.close(descriptor)
