"""Limits how many passes run at once, which bounds memory and lets an edit go first."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from enum import IntEnum

from kiwi_operator.kube.cache import Key

MOST_AT_ONCE = 16
_SLEEPS, _SLEEP_SECONDS = 20, 0.003


class Priority(IntEnum):
    """The lowest goes first."""

    RESUMED = 0
    EDITED = 1
    CHANGED = 2
    POLLED = 3


class PassLimiter:
    """A semaphore that admits its waiters by priority."""

    def __init__(self, count: int = MOST_AT_ONCE) -> None:
        self._count = count
        self._running: set[Key] = set()
        self._queues: dict[Priority, dict[Key, asyncio.Event]] = {
            priority: {} for priority in Priority
        }

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    @contextlib.asynccontextmanager
    async def held(self, key: Key, priority: Priority) -> AsyncIterator[None]:
        try:
            await self._acquire(key, priority)
            yield
        finally:
            self._release(key)

    @contextlib.asynccontextmanager
    async def released_if_slow(self, key: Key) -> AsyncIterator[None]:
        """Lets another pass run while a sidecar is slow, so that hung ones hold up no store."""
        was_held = key in self._running
        releasing = asyncio.create_task(self._release_soon(key))
        try:
            yield
        finally:
            releasing.cancel()
            task = asyncio.current_task()
            if was_held and key not in self._running and task and not task.cancelling():
                await self._acquire(key, Priority.RESUMED)

    async def _release_soon(self, key: Key) -> None:
        """Many short sleeps take longer when the operator is short of CPU. Every sidecar seems
        slow then, and letting more passes in would starve the renewal of the Lease."""
        for _ in range(_SLEEPS):
            await asyncio.sleep(_SLEEP_SECONDS)
        self._release(key)

    def promote(self, key: Key, priority: Priority) -> None:
        for other, queue in self._queues.items():
            if other > priority and key in queue:
                self._queues[priority][key] = queue.pop(key)

    async def _acquire(self, key: Key, priority: Priority) -> None:
        admitted = self._queues[priority][key] = asyncio.Event()
        self._admit()
        await admitted.wait()

    def _release(self, key: Key) -> None:
        self._running.discard(key)
        for queue in self._queues.values():
            queue.pop(key, None)
        self._admit()

    def _admit(self) -> None:
        for queue in self._queues.values():
            while queue and len(self._running) < self._count:
                key = next(iter(queue))
                self._running.add(key)
                queue.pop(key).set()
