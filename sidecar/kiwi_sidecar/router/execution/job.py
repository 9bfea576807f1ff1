"""The requests of one client that run together: one command, a transaction, or part of a pipeline.

A job waits for its engines, then for its locks, then for connections. Its first write leaves only
while all its engines serve. Until then it can be turned away, and nothing has changed. From then on
it runs to its end, even if its client has gone or the router is stopping.
"""

import asyncio
import math
from collections.abc import Callable, Collection
from time import monotonic
from typing import Any, TypeVar

from kiwi_sidecar.router.engines import Engines
from kiwi_sidecar.router.engines.backend import Reply
from kiwi_sidecar.router.engines.pool import Pool
from kiwi_sidecar.router.errors import NotRun, Rerouted, TransactionOutdated
from kiwi_sidecar.router.execution.locks import WHOLE_STORE, Locks, Mode, Modes

Result = TypeVar("Result")


class Jobs:
    """What all jobs share."""

    def __init__(self, engines: Engines, count_bytes: Callable[[int], None]) -> None:
        self.engines = engines
        self.count_bytes = count_bytes
        self.locks = Locks()
        self.waits: dict[asyncio.Future[Any], Job] = {}
        self.relays: dict[Job, Callable[[NotRun], None]] = {}  # that wait, and how to end each
        self.writing: set[Job] = set()
        self.is_stopping = False
        self.turned_away = 0
        self._draining: set[asyncio.Task[None]] = set()

    def watch(self) -> None:
        """Call it often: it ends the waits that are overlong or no longer wanted."""
        for future, job in self.waits.items():
            if not future.done() and (objection := job.objection()):
                future.set_exception(objection)
        for job, give_up in list(self.relays.items()):
            if job in self.relays and (objection := job.objection()):
                give_up(objection)

    def release_after_drain(self, held: list[Modes], pools: dict[Pool, float]) -> None:
        """A write whose outcome is unknown may still be in its engine's queue."""

        async def drain() -> None:
            for pool, not_before in pools.items():
                while pool.is_up and monotonic() < not_before:
                    await asyncio.sleep(0.1)
                await pool.drain()
            for modes in held:
                self.locks.release(modes)

        task = asyncio.create_task(drain())
        self._draining.add(task)
        task.add_done_callback(self._draining.discard)


class Job:
    # Most jobs change few of these.
    is_abandoned = False
    has_written = False
    needs_no_locks = False  # as when all keys of all its requests are locked already
    was_turned_away = False
    waiting_since: float | None = None
    valid_until = math.inf  # of a transaction: see `Database.valid_until`
    reply_bytes = 0  # of replies that are whole or being made
    working_bytes = 0  # of members that are worked on, and what Python needs for each element
    keys: Collection[bytes] | None = ()  # None for the whole store
    unsettled: dict[Pool, float] | None = None  # engines with a failed write, and until when

    def __init__(self, jobs: Jobs, client: int = 0) -> None:
        self.jobs, self._client = jobs, client
        self._engines = jobs.engines
        self._held: list[Modes] = []  # the whole store, then the keys, then any others
        self._served_version = -1
        # By engine, with None for a lock: how many commands wait, and since when none has left.
        self._waits: dict[int | None, int] = {}
        self._stalled_since: dict[int | None, float] = {}

    def objection(self) -> NotRun | None:
        seconds = self._engines.limits.wait_seconds
        if self.waiting_since and monotonic() - self.waiting_since > seconds:
            return NotRun(f"an engine or a key was not free within {seconds:g} seconds")
        if self.has_written:
            return None
        if self.jobs.is_stopping:
            return NotRun("the router is stopping")
        return NotRun("its client has gone") if self.is_abandoned else None

    def needs(self, numbers: set[int]) -> bool:
        return not numbers.isdisjoint(self._owners())

    async def lock(self, store_mode: Mode, modes: Modes) -> None:
        """A second call gives up the keys before it asks again, so it cannot deadlock."""
        if self._held:
            self.jobs.locks.release(self._held.pop())
        else:
            while not self._is_served():
                await self._wait(self._engines.next_change())
            await self.acquire({WHOLE_STORE: store_mode})
        await self.acquire(modes)

    async def acquire(self, modes: Modes) -> None:
        if claim := self.jobs.locks.acquire(modes):
            try:
                await self._wait(claim.granted)
            except NotRun:
                self.jobs.locks.withdraw(claim)
                raise
        self._held.append(modes)

    async def send(
        self,
        command: bytes,
        place: bytes | int,
        *,
        is_write: bool,
        is_valid: Callable[[], bool] | None = None,
    ) -> tuple[Pool, Reply, float]:
        """Returns who answered what, and in how many seconds.

        `place` is a key, or an engine's number for as long as `is_valid` says so.
        """
        engines = self._engines
        while True:
            if (self.is_abandoned or self.jobs.is_stopping) and (objection := self.objection()):
                raise objection
            if is_valid and not is_valid():
                raise Rerouted
            if is_write and not self.has_written and monotonic() > self.valid_until:
                raise TransactionOutdated
            number = place if isinstance(place, int) else engines.owner_of(place)
            pool = engines.pool_of(number, has_written=self.has_written)
            if pool is None or (is_write and not self.has_written and not self._is_served()):
                await self._wait(engines.next_change(), number)
                continue
            if pool.idle:
                backend = pool.idle.pop()
                break
            version = engines.version
            if given := await self._wait(pool.next_free(), number):
                is_current = version == engines.version and not given.is_lost
                if is_current and engines.pool_of(number, has_written=self.has_written):
                    backend = given
                    break
                pool.free(given)
        if self.waiting_since:
            self._note_progress(number)
        if is_write and not self.has_written:
            self.has_written = True
            self.jobs.writing.add(self)
        sent_at = monotonic()
        meter = self._meter_write if is_write else self.meter
        reply = await backend.ask(command, meter, self._client)
        return pool, reply, monotonic() - sent_at

    def meter(self, count: int) -> bool:
        """Counts bytes of replies, and says whether there is room for them."""
        self.reply_bytes += count
        if count > 0:
            self.jobs.count_bytes(count)
        return self.reply_bytes <= self._engines.limits.reply_bytes

    def close(self) -> None:
        jobs = self.jobs
        jobs.writing.discard(self)
        jobs.turned_away += self.was_turned_away
        if self.unsettled:
            jobs.release_after_drain([*self._held, jobs.locks.bar(self.keys or ())], self.unsettled)
        else:
            for modes in self._held:
                jobs.locks.release(modes)
        self._held = []

    def _meter_write(self, count: int) -> bool:
        """A write's reply cannot be asked for again."""
        self.meter(count)
        return True

    def _owners(self) -> Collection[int]:
        engines = self._engines
        if self.keys is None or len(engines.pools) == 1:
            return engines.owners
        return set(map(engines.owner_of, self.keys))

    def _is_served(self) -> bool:
        engines = self._engines
        if self._served_version != engines.version:
            if None in engines.serving and not all(engines.serving[one] for one in self._owners()):
                return False
            self._served_version = engines.version
        return True

    def _note_progress(self, engine: int) -> None:
        """Commands that wait for another engine keep their deadline."""
        since = self._stalled_since | {engine: monotonic()}
        self._stalled_since = {one: at for one, at in since.items() if self._waits.get(one)}
        self.waiting_since = min(self._stalled_since.values(), default=None)

    async def _wait(self, future: asyncio.Future[Result], engine: int | None = None) -> Result:
        since = self._stalled_since.setdefault(engine, monotonic())
        self.waiting_since = self.waiting_since or since
        self.jobs.waits[future] = self
        self._waits[engine] = self._waits.get(engine, 0) + 1
        try:
            return await future
        finally:
            self._waits[engine] -= 1
            del self.jobs.waits[future]
