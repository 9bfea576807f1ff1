"""File operations that have reached the disk when they return."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """Syncs a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for directory, _, files in os.walk(root, topdown=False, onerror=_raise):
        for name in files:
            sync(Path(directory, name))
        sync(Path(directory))
    sync(root.parent)


def _raise(error: OSError) -> None:
    """`os.walk` would pass over a directory that it cannot list."""
    raise error


def make_directory(path: Path, mode: int = 0o777) -> None:
    if not path.is_dir():
        make_directory(path.parent, mode)
        path.mkdir(mode, exist_ok=True)
        sync(path.parent)


def replace_file(path: Path, content: bytes) -> None:
    """A crash leaves the old content or the new, and perhaps `NAME.tmp`, which Kiwi tolerates."""
    temporary = path.with_name(f"{path.name}.tmp")
    temporary.write_bytes(content)
    sync(temporary)
    temporary.replace(path)
    sync(path.parent)
