"""Persistence policies: when a write reaches the medium."""

import logging
import threading
from typing import Protocol

from .errors import MetadataError, StorageError


class Persistable(Protocol):
    name: str
    logger: logging.Logger

    def persist(self) -> None: ...


class Persistence(Protocol):
    def after_write(self, value: Persistable) -> None:
        """If this raises, the write is taken back."""

    def before_close(self, value: Persistable) -> None: ...


class NoPersistence:
    """Only `persist` and `prepare` write. Closing drops anything newer."""

    def after_write(self, value: Persistable) -> None:
        return

    def before_close(self, value: Persistable) -> None:
        return


class SyncPersistence(NoPersistence):
    def after_write(self, value: Persistable) -> None:
        value.persist()


class AsyncPersistence:
    """Persists a burst's last write `delay_seconds` after its first, and on closing."""

    def __init__(self, delay_seconds: float = 0.05) -> None:
        self._delay_seconds = delay_seconds
        self._mutex = threading.Lock()
        self._timers: dict[Persistable, threading.Timer] = {}

    def after_write(self, value: Persistable) -> None:
        self._schedule(value, self._delay_seconds)

    def before_close(self, value: Persistable) -> None:
        with self._mutex:
            if timer := self._timers.pop(value, None):
                timer.cancel()
        value.persist()

    def _schedule(self, value: Persistable, delay_seconds: float) -> None:
        with self._mutex:
            if value not in self._timers:
                timer = self._timers[value] = threading.Timer(delay_seconds, self._run, [value])
                timer.daemon = True
                timer.start()

    def _run(self, value: Persistable) -> None:
        with self._mutex:
            if self._timers.pop(value, None) is None:
                return
        try:
            value.persist()
        except StorageError as error:
            value.logger.error("%s; trying again", error)
            self._schedule(value, max(self._delay_seconds, 1.0))
        except MetadataError as error:
            value.logger.warning("%r was not persisted in the background: %s", value.name, error)
