"""The value as its user sees it: versions in memory, over a journal.

`_mutex` orders changes to memory and is taken before `_journal_mutex`, which orders I/O. So a
write never waits for a background flush, and reads take neither.
"""

import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, Self

from . import opening
from .block import MAX_OPAQUE_BYTES
from .errors import DamagedError, MetadataError, TooLargeError, UsageError, storage_errors
from .guard import ReaderGuard
from .journal import Journal
from .media import Medium, medium_at
from .meta import MetaPolicy, TransportMeta
from .persistence import NoPersistence, Persistence
from .record import MAX_NUMBER, MAX_PAYLOAD_BYTES, Address, RecordCodec
from .recovery import Hints, Recovery

Payload = bytes | bytearray | memoryview

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}(\.meta)?")


class Version(NamedTuple):
    number: int
    payload: bytes


class VersionedValue:
    """Takes `size` (fixed) or `max_size` (variable), and does no I/O until it is opened."""

    def __init__(
        self,
        medium: str | Path | Medium,
        name: str = "value",
        *,
        size: int | None = None,
        max_size: int | None = None,
        keep: int = 2,
        read_only: bool = False,
        create: bool = True,
        delete_on_close: bool = False,
        persistence: Persistence | None = None,
        meta: MetaPolicy | None = None,
        opaque_capacity: int = 1024,
        hints: Hints | None = None,
        codec: RecordCodec | None = None,
        recovery: Recovery | None = None,
        guard: ReaderGuard | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise UsageError(f"{name!r} is no name. Use up to 128 letters, digits, _ and -.")
        if (size is None) == (max_size is None):
            raise UsageError("Give either size, for a fixed size, or max_size, for a variable one.")
        if read_only and delete_on_close:
            raise UsageError("A read-only value cannot be deleted on close.")
        self.name = name
        self.capacity = _within("The size", size or max_size or 0, 1, MAX_PAYLOAD_BYTES)
        self.keep = max(keep, 2)
        self.hints = hints
        self.delete_on_close = delete_on_close
        self.guard = guard or ReaderGuard()
        self.logger = logger or logging.getLogger(__package__)
        self._is_fixed = size is not None
        self._opaque_capacity = _within("opaque_capacity", opaque_capacity, 0, MAX_OPAQUE_BYTES)
        self._persistence = persistence or NoPersistence()
        self._source = opening.Source(
            medium=medium_at(medium),
            name=name,
            codec=codec or RecordCodec(),
            meta=meta or TransportMeta(),
            recovery=recovery or Recovery(),
            hints=hints,
            keep=self.keep,
            read_only=read_only,
            create=create,
        )
        self._mutex = threading.RLock()
        self._journal_mutex = threading.RLock()
        self._opening: Future[None] | None = None
        self._is_closed = False
        self._journal: Journal | None = None
        self._window: tuple[Version, ...] = ()
        self._durable_window: tuple[Version, ...] = ()
        self._payload: bytes | None = None
        self._callbacks: list[tuple[int, Callable[[], object]]] = []

    # Opening and closing

    def open(self) -> Self:
        """Recovers the value, or waits for the recovery in progress."""
        with self._mutex:
            if outcome := self._begin_opening():
                self._recover(outcome)
        return self.wait_until_open()

    def open_in_background(self) -> Self:
        with self._mutex:
            if outcome := self._begin_opening():
                threading.Thread(target=self._recover, args=[outcome], daemon=True).start()
        return self

    def wait_until_open(self, timeout_seconds: float | None = None) -> Self:
        """Raises what the recovery raised, or `TimeoutError`."""
        self._recovery_outcome().result(timeout_seconds)
        return self

    async def wait_until_open_async(self) -> Self:
        """Cancelling ends the wait, not the recovery."""
        import asyncio

        await asyncio.wrap_future(self._recovery_outcome())
        return self

    def close(self) -> None:
        """Lets go of the medium even if it raises. A prepare in progress is left dangling."""
        if self._opening is not None:
            self._opening.exception()
        with self._mutex:
            self._is_closed = True
            if (journal := self._journal) is None:
                return
            try:
                if not self._source.read_only:
                    self._persistence.before_close(self)
            finally:
                with self._journal_mutex:
                    self._journal = None
                    self._show(())
                    opening.close(journal, delete=self.delete_on_close)

    async def close_async(self) -> None:
        await _in_thread(self.close)

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        outcome = self.open_in_background()._recovery_outcome()
        try:
            return await self.wait_until_open_async()
        except BaseException:
            # Nobody will call __aexit__, and a cancelled wait must not wait for the recovery.
            outcome.add_done_callback(lambda _: None if outcome.exception() else self.close())
            raise

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()

    def _begin_opening(self) -> Future[None] | None:
        """None if a recovery is running or has succeeded. One that failed can be tried again."""
        if self._is_closed:
            raise self._not_open()
        if self._opening and not (self._opening.done() and self._opening.exception()):
            return None
        self._opening = Future()
        self._opening.set_running_or_notify_cancel()
        return self._opening

    def _recover(self, outcome: Future[None]) -> None:
        try:
            with self.guard.reading():
                journal = self._source.open()
        except BaseException as error:
            outcome.set_exception(error)
            return
        self._durable_window = tuple(Version(r.version, r.payload) for _, r in journal.versions)
        self._show(self._durable_window)
        self._journal = journal
        self.logger.debug("Opened %s at version %d", journal.chain.segments.label, self.version)
        outcome.set_result(None)

    def _recovery_outcome(self) -> Future[None]:
        if self._opening is None:
            raise self._not_open()
        return self._opening

    # Reading, with no I/O

    def read(self) -> bytes:
        payload = self._payload
        if payload is None:
            raise opening.no_value(self._opened().chain.segments)
        return payload

    def view(self, item_format: str = "B") -> "memoryview[Any]":
        """The payload, uncopied, as items of a `struct` format. Later writes do not alter it."""
        view: Any = memoryview(self.read())
        try:
            return view.cast(item_format)  # type: ignore[no-any-return]
        except (TypeError, ValueError) as error:
            raise UsageError(f"Cannot view {len(view)} bytes as {item_format!r}: {error}") from None

    def recent(self) -> tuple[Version, ...]:
        """The last `keep` versions, oldest first."""
        self._opened()
        return self._window

    @property
    def version(self) -> int:
        """0 where there is no value."""
        window = self.recent()
        return window[-1].number if window else 0

    @property
    def payload_length(self) -> int:
        return len(self.read())

    @property
    def sector_size(self) -> int:
        return self._source.medium.sector_size

    @property
    def highest_address(self) -> Address | None:
        return self._opened().highest

    @property
    def lowest_address(self) -> Address | None:
        return self._opened().lowest

    @property
    def last_committed(self) -> int:
        return self._opened().last_committed

    @property
    def last_prepared(self) -> int:
        return self._opened().last_prepared

    @property
    def opaque(self) -> bytes:
        """The last committed opaque bytes."""
        return self._opened().opaque

    def history(self) -> list[Version]:
        """Reads the unreclaimed, committed versions from the medium, oldest first."""
        with self.guard.reading(), storage_errors(f"Cannot read {self.name!r}"):
            with self._journal_mutex:
                journal = self._opened()
                head, lowest = journal.head, journal.lowest
            if lowest is None:
                return []
            walk = journal.chain.versions(head, lowest)
            try:
                return [Version(record.version, record.payload) for _, record in walk][::-1]
            except DamagedError:
                if not self._source.read_only or lowest.segment in journal.chain.segments.sizes():
                    raise
                return list(self._window)  # The writer has reclaimed the rest since.

    # Writing

    def write(self, payload: Payload, *, persist: bool = False) -> int:
        """Returns the new version's number. If it raises, the value is as it was."""
        with self._mutex:
            before = self._window
            number = self._write_to_memory(payload)
            try:
                if persist:
                    self.persist()
                else:
                    self._persistence.after_write(self)
            except BaseException:
                with self._journal_mutex:
                    if self._durable_window is not self._window:
                        self._show(before)
                raise
            return number

    def persist(self) -> None:
        with self._journal_mutex:
            journal = self._writable()
            window = self._window
            if window and journal.prepared is None:
                journal.persist(*window[-1])
                self._durable_window = window

    def set_opaque(self, opaque: Payload) -> None:
        """Registers bytes for the meta block of the next persist or commit."""
        data = _as_bytes(opaque)
        with self._journal_mutex:
            journal = self._writable()
            if journal.meta is None:
                raise UsageError("Opaque bytes need a meta block. Choose another meta policy.")
            if len(data) > self._opaque_capacity:
                raise TooLargeError(
                    f"{len(data)} opaque bytes exceed the capacity of {self._opaque_capacity}. "
                    "Raise opaque_capacity."
                )
            journal.registered_opaque = data

    def reclaim(self) -> None:
        """Frees all but the last `keep` committed versions."""
        with self._journal_mutex, storage_errors(f"Cannot reclaim {self.name!r}"):
            self._writable().reclaim(self.guard)

    def _write_to_memory(self, payload: Payload) -> int:
        if prepared := self._writable().prepared:
            raise _still_prepared(prepared.sequence)
        window = self._window
        number = window[-1].number + 1 if window else 1
        if number > MAX_NUMBER:
            raise UsageError(f"{self.name!r} has used its last version number. Make a new value.")
        self._show((*window[1 - self.keep :], Version(number, self._fitted(payload))))
        return number

    def _fitted(self, payload: Payload) -> bytes:
        data = _as_bytes(payload)
        if self._is_fixed:
            return data[: self.capacity].ljust(self.capacity, b"\0")
        if len(data) > self.capacity:
            raise TooLargeError(
                f"{len(data)} bytes exceed the {self.capacity} that {self.name!r} may hold. "
                "Open it with a greater max_size."
            )
        return data

    def _show(self, window: tuple[Version, ...]) -> None:
        self._window = window
        self._payload = window[-1].payload if window else None

    # Two-phase commit

    def prepare(self, sequence: int, payload: Payload | None = None) -> None:
        """Makes `payload`, or else the current value, durable but not yet committed.

        Under a policy that persists writes, only a payload given here can be taken back.
        """
        _within("A sequence", sequence, 1, MAX_NUMBER)
        with self._mutex, self._journal_mutex:
            journal = self._writable()
            data = None if payload is None else self._fitted(payload)
            if journal.prepared:
                if journal.prepared.sequence == sequence and data in (None, self._payload):
                    return
                raise _still_prepared(journal.prepared.sequence)
            if sequence <= journal.last_committed:
                raise UsageError(
                    f"Cannot prepare {sequence}: {journal.last_committed} is already committed. "
                    "Use a greater sequence."
                )
            before = self._window
            if data is not None:
                self.persist()  # Earlier writes are not this transaction's to take back.
                self._write_to_memory(data)
            try:
                journal.prepare(sequence, self.version, self.read())
            except BaseException:
                self._show(before)
                raise

    def confirm_committed(self, sequence: int) -> None:
        """If it raises `StorageError`, the sequence is still prepared."""
        with self._mutex, self._journal_mutex:
            journal = self._writable()
            if sequence <= journal.last_committed:
                return
            if journal.prepared is None or journal.prepared.sequence != sequence:
                raise UsageError(f"Cannot commit {sequence}, which is not prepared.")
            journal.confirm(journal.prepared)
            self._durable_window = self._window
            due = sorted((c for c in self._callbacks if c[0] <= sequence), key=lambda c: c[0])
            self._callbacks = [c for c in self._callbacks if c[0] > sequence]
        for _, callback in due:
            self._fire(callback)

    def abort(self, sequence: int) -> None:
        """Restores the last durable value. If it raises `StorageError`, repeat it.

        Whatever the sequence, it also takes back what an `InDoubtError` left on the medium.
        """
        with self._mutex, self._journal_mutex:
            journal = self._writable()
            if sequence and sequence == journal.last_committed:
                raise UsageError(f"Cannot abort {sequence}, which is committed.")
            if journal.prepared and journal.prepared.sequence == sequence:
                journal.abort(journal.prepared)
                self._show(self._durable_window)
                self._callbacks = [c for c in self._callbacks if c[0] != sequence]
            journal.settle_doubt()

    def on_committed(self, sequence: int, callback: Callable[[], object]) -> None:
        """Calls back once `last_committed` reaches `sequence`, unless that one is aborted."""
        with self._mutex:
            if sequence > self.last_committed:
                self._callbacks.append((sequence, callback))
                return
        self._fire(callback)

    async def prepare_async(self, sequence: int, payload: Payload | None = None) -> None:
        await _in_thread(lambda: self.prepare(sequence, payload))

    async def abort_async(self, sequence: int) -> None:
        await _in_thread(lambda: self.abort(sequence))

    def _fire(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except Exception:  # The commit stands, and must not look failed.
            self.logger.exception("A commit callback of %r failed", self.name)

    def _opened(self) -> Journal:
        journal = self._journal
        if journal is None:
            raise self._not_open()
        return journal

    def _writable(self) -> Journal:
        if self._source.read_only:
            raise UsageError(f"{self.name!r} was opened read-only.")
        return self._opened()

    def _not_open(self) -> MetadataError:
        if self._is_closed:
            return UsageError(f"{self.name!r} is closed. Make a new VersionedValue to reopen it.")
        return UsageError(f"{self.name!r} is not open. Call open, or wait for its recovery.")


def _as_bytes(payload: Payload) -> bytes:
    # Through a memoryview, because bytes(5) would quietly be five zeros.
    return payload if type(payload) is bytes else bytes(memoryview(payload))


def _within(what: str, number: int, lowest: int, highest: int) -> int:
    if not lowest <= number <= highest:
        raise UsageError(f"{what} must be from {lowest} to {highest}, not {number}.")
    return number


def _still_prepared(sequence: int) -> UsageError:
    return UsageError(f"Sequence {sequence} is prepared. Commit or abort it first.")


async def _in_thread(call: Callable[[], None]) -> None:
    """A cancelled caller still waits for the call, so that an abort cannot overtake a prepare."""
    import asyncio

    running = asyncio.get_running_loop().run_in_executor(None, call)
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
