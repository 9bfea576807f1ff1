"""A small ext4 file system in a file, which can fill up or lose power. Mounting needs root."""

import contextlib
import errno
import os
import subprocess
from pathlib import Path

import pytest

needs_a_disk = pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/dev/loop-control").exists(), reason="mounts a loop device"
)


class Disk:
    def __init__(self, directory, mebibytes=256, features="extent"):
        self.path = directory / "disk"
        self._image = directory / "disk.img"
        self._mebibytes = mebibytes
        self._features = features  # without extents, ext4 has no `fallocate`

    def __enter__(self):
        self.path.mkdir()
        options = "-q", "-m", "0", "-b", "4096", "-O", self._features
        _run("mkfs.ext4", *options, self._image, f"{self._mebibytes}M")
        self._mount()
        return self

    def __exit__(self, *_):
        _run("umount", "--lazy", self.path)
        self._image.unlink()

    def _mount(self):
        # With no periodic commit, only what has been synced reaches the image.
        _run("mount", "-o", "loop,commit=600,noauto_da_alloc,noinit_itable", self._image, self.path)

    def cut_power(self):
        """With every process that uses it dead. Keeps only what had reached the device."""
        survivor = self._image.with_suffix(".cut")
        _run("cp", "--sparse=always", self._image, survivor)
        _run("umount", "--lazy", self.path)
        survivor.replace(self._image)
        self._mount()

    def fill(self, leaving=0):
        with (self.path / "filler").open("ab") as filler:
            while (free := _free(self.path) - leaving) >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), filler.seek(0, 2), max(4096, free // 2))
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                    break
        with contextlib.suppress(OSError):  # ext4 gives writes some blocks that it does not report
            while not leaving:
                with (self.path / "filler").open("ab") as filler:
                    filler.write(bytes(4096))
                    filler.flush()
                    os.fsync(filler)

    def free_up(self):
        with contextlib.suppress(FileNotFoundError):
            (self.path / "filler").unlink()


def _free(path):
    status = os.statvfs(path)
    return status.f_bavail * status.f_frsize


def _run(*command):
    subprocess.run(command, check=True, capture_output=True)
