"""The work queue: one task for each store, so that no store ever waits behind another.

Passes over one store never overlap. A wake during a pass causes exactly one more.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from enum import Enum

from kiwi_operator.kube.cache import Key

logger = logging.getLogger(__name__)

SLOWDOWN = 1.3


class Pace(Enum):
    """The first and the longest delay between passes, in seconds. A wake starts it over."""

    MOVING = 0.4, 0.4
    WAITING = 0.1, 5.0
    SETTLED = 2.0, 15.0
    RETRY = 0.1, 30.0


class WorkQueue:
    def __init__(self, reconcile: Callable[[Key], Awaitable[Pace | None]]) -> None:
        self._reconcile = reconcile
        self._workers: dict[Key, tuple[asyncio.Event, asyncio.Task[None]]] = {}
        self._busy_since: dict[Key, float] = {}

    def wake(self, key: Key) -> None:
        if key not in self._workers:
            woken = asyncio.Event()
            self._workers[key] = woken, asyncio.create_task(self._work(key, woken))
        self._workers[key][0].set()

    @property
    def longest_pass_seconds(self) -> float:
        now = time.monotonic()
        return now - min(self._busy_since.values(), default=now)

    async def close(self) -> None:
        tasks = [task for _, task in self._workers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: Key, woken: asyncio.Event) -> None:
        last_pace, delay = None, 0.0
        while True:
            was_woken = woken.is_set()
            woken.clear()
            pace = await self._pass(key)
            if pace is None:
                if woken.is_set():
                    continue
                del self._workers[key]
                return
            first, longest = pace.value
            delay = first if was_woken or pace is not last_pace else min(delay * SLOWDOWN, longest)
            last_pace = pace
            with contextlib.suppress(TimeoutError):
                # Spread out, or stores that started together would stay in step.
                async with asyncio.timeout(delay * random.uniform(0.8, 1)):
                    await woken.wait()

    async def _pass(self, key: Key) -> Pace | None:
        self._busy_since[key] = time.monotonic()
        try:
            return await self._reconcile(key)
        except Exception:
            logger.exception("%s: the pass failed, and will be tried again", key)
            return Pace.RETRY
        finally:
            del self._busy_since[key]
