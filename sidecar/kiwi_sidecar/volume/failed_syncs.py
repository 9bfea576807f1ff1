"""Marks on the volume for WALs whose sync has failed, so that other and later processes know.

A mark names the inode too, so it holds for a hard link but not for a copy, which was written anew.
"""

import os
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar import durable, paths
from kiwi_sidecar.volume import layout


def identity_of(wal: Path, status: os.stat_result) -> str:
    return f"{status.st_ino}-{wal.name}"


def mark(volume: Path, identity: str) -> None:
    durable.make_directory(volume / layout.FAILED_SYNCS)
    (volume / layout.FAILED_SYNCS / identity).touch()
    durable.sync(volume / layout.FAILED_SYNCS)


def marks(volume: Path) -> dict[str, float]:
    """When each was made, by identity."""
    found = {}
    with suppress(FileNotFoundError):
        for file in (volume / layout.FAILED_SYNCS).iterdir():
            with suppress(FileNotFoundError):
                found[file.name] = file.stat().st_mtime
    return found


def has_failed(volume: Path, wal: Path) -> bool:
    return paths.exists(volume / layout.FAILED_SYNCS / identity_of(wal, wal.stat()))


def forget_past_failures(volume: Path) -> None:
    """Removes the marks of WALs that are gone, before their names and inodes can return."""
    for identity in marks(volume):
        name = identity.partition("-")[2]
        files = paths.files_under(volume / layout.GENERATIONS)
        namesakes = (file for file in files if file.name == name)
        if all(identity_of(wal, wal.stat()) != identity for wal in namesakes):
            (volume / layout.FAILED_SYNCS / identity).unlink(missing_ok=True)
