"""Keeps the sources' WALs by hard links, because Kiwi deletes each one once it is flushed."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.reshard.errors import StartOver
from kiwi_sidecar.reshard.resources import require_floor
from kiwi_sidecar.reshard.workspace import Workspace

_POLL_SECONDS = 0.02
_BUSY_SHARE = 0.05  # of one CPU, however many files there are to list


def hold_wals(source: Path, held: Path) -> None:
    for wal in list_wals(source).values():
        link = held / wal.name
        with suppress(FileNotFoundError):  # flushed since; the sequence numbers will show any gap
            with suppress(FileExistsError):
                link.hardlink_to(wal)
            if not link.samefile(wal):
                raise StartOver(f"{link} is a copy of the WAL, and no longer a link to it")


class Holder:
    """Holds new WALs and watches the free space, also while the worker is busy or away."""

    def __init__(self, workspace: Workspace, sources: Mapping[int, Path]) -> None:
        self._workspace, self._sources = workspace, sources
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="wal-holder", daemon=True)
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        self._hold()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()

    def raise_any_error(self) -> None:
        if self._error:
            raise self._error

    def _hold(self) -> None:
        for number, source in self._sources.items():
            hold_wals(source, self._workspace.held(number))
        require_floor(self._workspace)

    def _watch(self) -> None:
        spent = 0.0
        try:
            while not self._leaving.wait(max(_POLL_SECONDS, spent / _BUSY_SHARE)):
                started = time.thread_time()
                self._hold()
                spent = time.thread_time() - started
        except Exception as error:
            self._error = error
