"""Disk space that is held in a file, to be given up when nothing else is left."""

import os
from pathlib import Path


def allocate(path: Path, size: int) -> None:
    """Makes the file at least this long, with every block really taken."""
    path.parent.mkdir(0o770, exist_ok=True)
    # Without `fallocate`, as on NFS, the C library writes the blocks, but not for O_APPEND.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o660)
    try:
        os.posix_fallocate(descriptor, 0, size)
    finally:
        os.close(descriptor)
