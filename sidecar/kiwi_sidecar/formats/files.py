"""The logs and the lock of a database directory."""

import fcntl
import os
import re
import struct
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kiwi_sidecar.formats import RocksError, log
from kiwi_sidecar.paths import exists

_WAL_NAME = re.compile(r"(\d+)\.log")
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
_WHOLE_FILE_SHARED = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
_RECYCLED_KINDS = (5, 6, 7, 8, 11, 131)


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
        _lock(file.fileno(), _WHOLE_FILE, directory)
        yield


@contextmanager
def hold_lock_as_reader(directory: Path) -> Iterator[None]:
    """The same, for a directory that is not ours to write. Without a `LOCK` it holds nothing."""
    if not exists(directory / "LOCK"):
        yield
        return
    with (directory / "LOCK").open("rb") as file:
        _lock(file.fileno(), _WHOLE_FILE_SHARED, directory)
        yield


def _lock(descriptor: int, request: bytes, directory: Path) -> None:
    try:
        # Unlike RocksDB's own kind of lock, this one survives closing another descriptor.
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
    except (BlockingIOError, PermissionError):
        raise LockedError(f"another process has {directory} open") from None


def first_record(path: Path) -> bytes | None:
    """Of a WAL or a MANIFEST, if it is whole."""
    with path.open("rb", buffering=0) as file:
        found = _record_at(file.fileno(), 0, os.fstat(file.fileno()).st_size)
    return found[0] if found else None


def records_backward(path: Path, size: int | None = None) -> Generator[bytes, None, None]:
    """The whole records in the first `size` bytes of a log, last first. Passes over damage."""
    with closing(_records_and_ends(path, size)) as found:
        yield from (record for record, _ in found)


def end_of_records(path: Path) -> int:
    """The position after the last whole record, or 0."""
    with closing(_records_and_ends(path, None)) as found:
        return next((end for _, end in found), 0)


def find_endless_header(path: Path, start: int) -> int | None:
    """The position of a header that only a recycled WAL has, from the record at `start` on.

    In any other WAL, RocksDB's recovery reads such a header again and again, for ever. Garbage is
    enough, since the kind is judged before the checksum. Other damage sends it to the next block.
    """
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        while start < size:
            end = min(start - start % log.BLOCK_SIZE + log.BLOCK_SIZE, size)
            block, position = os.pread(file.fileno(), end - start, start), 0
            while position + log.HEADER_SIZE <= len(block):
                checksum, length, kind = struct.unpack_from("<IHB", block, position)
                if kind in _RECYCLED_KINDS:
                    return start + position
                if checksum != _masked_checksum(block[position + 6 : position + 7 + length]):
                    break
                position += log.HEADER_SIZE + length
            start = end
    return None


def _records_and_ends(path: Path, size: int | None) -> Generator[tuple[bytes, int], None, None]:
    with path.open("rb", buffering=0) as file:
        if size is None:
            size = os.fstat(file.fileno()).st_size
        for offset in reversed(range(0, size, log.BLOCK_SIZE)):
            block = os.pread(file.fileno(), min(log.BLOCK_SIZE, size - offset), offset)
            for start in reversed(_record_starts(block)):
                if found := _record_at(file.fileno(), offset + start, size):
                    yield found


def _record_starts(block: bytes) -> list[int]:
    starts, position, last = [], 0, len(block) - log.HEADER_SIZE
    while position <= last and (kind := block[position + 6]):
        if kind <= log.FIRST:
            starts.append(position)
        position += log.HEADER_SIZE + block[position + 4] + 256 * block[position + 5]
    return starts


def _record_at(descriptor: int, offset: int, file_size: int) -> tuple[bytes, int] | None:
    wanted = 1024
    while True:
        data, payload = os.pread(descriptor, min(wanted, file_size - offset), offset), bytearray()
        after, size, damaged = log.next_record(data, 0, offset, payload, 0)
        if after:
            return bytes(payload[:size]), offset + after
        if damaged or len(data) < wanted:
            return None
        wanted *= 8


def _masked_checksum(body: bytes) -> int:
    crc = log.checksum(body, 0, len(body))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def append_record(content: bytearray, record: bytes) -> None:
    kinds, rest = (log.FIRST, log.FULL), record
    while rest:
        room = log.BLOCK_SIZE - len(content) % log.BLOCK_SIZE - log.HEADER_SIZE
        if room < 0:
            content += bytes(room + log.HEADER_SIZE)
            continue
        piece, rest = rest[:room], rest[room:]
        body = bytes([kinds[not rest]]) + piece
        content += struct.pack("<IH", _masked_checksum(body), len(piece)) + body
        kinds = (log.MIDDLE, log.LAST)
