"""Keeps reclaimed segments on the medium for readers that may still be in them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReaderGuard:
    """Only readers that began before a reclaim hold it up, so a stream of them cannot starve it."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._entered = 0
        self._inside: set[int] = set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._mutex:
            self._entered += 1
            ticket = self._entered
            self._inside.add(ticket)
        try:
            yield
        finally:
            with self._mutex:
                self._inside.remove(ticket)

    def moment(self) -> int:
        return self._entered

    def has_readers_from(self, moment: int) -> bool:
        with self._mutex:
            return any(ticket <= moment for ticket in self._inside)
