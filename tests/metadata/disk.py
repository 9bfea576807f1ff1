"""A simulated disk, beneath the real code of the local medium.

It promises only what POSIX does. Until a file is flushed, each write to it may be kept, dropped,
torn or replaced by garbage, in any order. Until the directory is flushed, so may each change of a
name. As on Linux, what a failed flush covered stays readable but is never written.
"""

import copy
import errno
import io
import os
import sys
from dataclasses import dataclass, field
from types import SimpleNamespace

from kiwi_metadata.media import local

SECTOR = 512


@dataclass(eq=False)
class File:
    cached: bytes = b""
    durable: bytes = b""
    unflushed: list = field(default_factory=list)  # (offset, data), or (length, None) for a cut


def _apply(content, offset, data):
    if data is None:
        return content[:offset].ljust(offset, b"\0")
    return content[:offset].ljust(offset, b"\0") + data + content[offset + len(data) :]


def _partly(content, offset, data, rng):
    fate = rng.choice(["kept", "dropped", "prefix", "sectors"])
    if fate == "dropped":
        return content
    if fate == "kept" or data is None:
        return _apply(content, offset, data)
    if fate == "prefix":
        return _apply(content, offset, data[: rng.choice([rng.randrange(48), len(data) // 2])])
    for start in range(0, len(data), SECTOR):
        sector = data[start : start + SECTOR]
        sector = rng.choice([sector, sector, bytes(len(sector)), rng.randbytes(len(sector))])
        content = _apply(content, offset + start, sector)
    return content


class Disk:
    def __init__(self, segment_size=local.LocalMedium.segment_size):
        self.segment_size = segment_size
        self.names = {}
        self.durable_names = {}
        self.unflushed_names = []  # Each maps names to a file, or to None, and is atomic.
        self.has_directory = self.has_durable_directory = False
        self.on_step = lambda step: None  # Runs before each change and flush, and may raise.
        self.skips_flush = lambda target, callers: False
        self.free_bytes = None
        self.bytes_read = self.reads = self.flushes = 0

    @property
    def medium(self):
        medium = local.LocalMedium(Directory(self))
        medium.segment_size = self.segment_size
        return medium

    @property
    def used_bytes(self):
        return sum(len(file.cached) for file in self.names.values())

    def has_unflushed_records(self):
        return any(file.unflushed for name, file in self.names.items() if name.endswith(".chain"))

    def after_kill(self):
        """The process dies, and the kernel keeps its cache."""
        survivor = self._blank()
        survivor.names, survivor.durable_names, survivor.unflushed_names = copy.deepcopy(
            (self.names, self.durable_names, self.unflushed_names)
        )
        survivor.has_directory = self.has_directory
        survivor.has_durable_directory = self.has_durable_directory
        return survivor

    def after_power_loss(self, rng=None):
        """Without `rng`, all that was not flushed is lost."""
        survivor = self._blank()
        if not (self.has_durable_directory or (rng and rng.random() < 0.5)):
            return survivor
        names = dict(self.durable_names)
        for change in self.unflushed_names:
            if rng and rng.random() < 0.5:
                names.update(change)
        for name, file in names.items():
            if file:
                content = file.durable
                for write in rng.sample(file.unflushed, len(file.unflushed)) if rng else ():
                    content = _partly(content, *write, rng)
                survivor.names[name] = File(content, content)
        survivor.durable_names = dict(survivor.names)
        survivor.has_directory = survivor.has_durable_directory = True
        return survivor

    def _blank(self):
        disk = Disk(self.segment_size)
        disk.skips_flush = self.skips_flush
        return disk

    def rename(self, change):
        self.unflushed_names.append(change)
        self.names = {name: file for name, file in (self.names | change).items() if file}

    def write(self, file, offset, data):
        file.cached = _apply(file.cached, offset, data)
        file.unflushed.append((offset, data))

    def flush(self, target):
        file = target if isinstance(target, File) else None
        try:
            self.on_step("flush")
        except OSError:
            if file:
                file.unflushed = [write for write in file.unflushed if write[1] is None]
            raise
        self.flushes += 1
        if self.skips_flush("file" if file else target, _callers):
            return
        if file:
            for write in file.unflushed:
                file.durable = _apply(file.durable, *write)
            file.unflushed = []
        elif target == "directory":
            self.durable_names, self.unflushed_names = dict(self.names), []
        else:
            self.has_durable_directory = self.has_directory


def _callers():
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_code.co_qualname


@dataclass
class Directory:
    disk: Disk
    role: str = "directory"

    def __repr__(self):
        return "/simulated"

    def __truediv__(self, name):
        return FilePath(self.disk, name)

    @property
    def parent(self):
        return Directory(self.disk, "parent")

    def is_dir(self):
        return self.role == "parent" or self.disk.has_directory

    def mkdir(self, exist_ok):
        self.disk.has_directory = True

    def iterdir(self):
        return [self / name for name in self.disk.names]


@dataclass
class FilePath:
    disk: Disk
    name: str

    @property
    def file(self):
        if self.name not in self.disk.names:
            raise FileNotFoundError(self.name)
        return self.disk.names[self.name]

    def stat(self):
        return SimpleNamespace(st_size=len(self.file.cached))

    def open(self, mode):
        return CountingReader(self.disk, self.file.cached)

    def rename(self, target):
        self.disk.on_step("rename")
        self.disk.rename({target.name: self.file, self.name: None})

    def unlink(self):
        self.stat()
        self.disk.on_step("unlink")
        self.disk.rename({self.name: None})


class CountingReader(io.BytesIO):
    def __init__(self, disk, content):
        super().__init__(content)
        self.disk = disk

    def read(self, length):
        data = super().read(length)
        self.disk.reads += 1
        self.disk.bytes_read += len(data)
        return data


class SystemCalls:
    """Stands in for `os` and `fcntl`. A descriptor is a disk and what was opened on it."""

    O_RDONLY, O_WRONLY, O_RDWR = os.O_RDONLY, os.O_WRONLY, os.O_RDWR
    O_CREAT, O_TRUNC = os.O_CREAT, os.O_TRUNC
    LOCK_EX = LOCK_NB = LOCK_UN = POSIX_FADV_DONTNEED = 0

    def open(self, path, flags, mode=0):
        disk = path.disk
        if isinstance(path, Directory):
            return disk, path.role
        if flags & os.O_CREAT and path.name not in disk.names:
            disk.rename({path.name: File()})
        if flags & os.O_TRUNC:
            disk.write(path.file, 0, None)
        return disk, path.file

    def pwrite(self, descriptor, data, offset):
        disk, file = descriptor
        disk.on_step("write")
        if disk.free_bytes is not None:
            if not (data := data[: disk.free_bytes]):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            disk.free_bytes -= len(data)
        disk.write(file, offset, data)
        return len(data)

    def ftruncate(self, descriptor, length):
        disk, file = descriptor
        disk.on_step("truncate")
        disk.write(file, length, None)

    def fsync(self, descriptor):
        disk, target = descriptor
        disk.flush(target)

    fdatasync = fsync

    def posix_fadvise(self, descriptor, offset, length, advice):
        _, file = descriptor
        if not file.unflushed:
            file.cached = file.durable.ljust(len(file.cached), b"\0")

    def fstat(self, descriptor):
        return SimpleNamespace(st_nlink=1)

    def close(self, descriptor):
        """Promises nothing."""

    def flock(self, descriptor, operation):
        """The real lock is tested on real files."""


def simulate(monkeypatch):
    monkeypatch.setattr(local, "os", SystemCalls())
    monkeypatch.setattr(local, "fcntl", SystemCalls())
    monkeypatch.setattr(local, "_WRITERS", set())  # A later fork must not meet these descriptors.
