"""Looks at the disk without taking an I/O error for a file that is not there.

`Path.exists`, `is_dir` and `is_file` do that from Python 3.14, and `glob` and `os.walk` before it.
"""

import os
import stat
from pathlib import Path


def exists(path: Path) -> bool:
    return _mode(path) is not None


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path) or 0)


def entries(directory: Path) -> list[os.DirEntry[str]]:
    """Empty if there is no such directory. An entry's own `is_dir` and `is_file` hide no error."""
    try:
        with os.scandir(directory) as found:
            return list(found)
    except FileNotFoundError:
        return []


def files_under(directory: Path) -> list[Path]:
    """All but the directories, at any depth. A symbolic link counts as a file."""
    files = []
    for entry in entries(directory):
        files += files_under(Path(entry)) if entry.is_dir(follow_symlinks=False) else [Path(entry)]
    return files


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
