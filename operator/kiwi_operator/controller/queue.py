"""The work queue: one task for each store, so that a store that is stuck holds up no other.

Passes over one store never overlap. A wake during a pass causes exactly one more.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum

from kiwi_operator import metrics
from kiwi_operator.controller.concurrency import PassLimiter, Priority
from kiwi_operator.kube.api import ApiError, Conflict
from kiwi_operator.kube.cache import Key

logger = logging.getLogger(__name__)

SLOWDOWN = 1.3


class Pace(Enum):
    """The first and the longest delay between passes, in seconds. A wake starts it over."""

    MOVING = 0.4, 0.4
    WAITING = 0.1, 5.0
    SETTLED = 2.0, 15.0
    RETRY = 0.1, 30.0


@dataclass
class _Worker:
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    priority: Priority = Priority.POLLED
    task: asyncio.Task[None] = field(init=False)


class WorkQueue:
    def __init__(
        self, reconcile: Callable[[Key], Awaitable[Pace | None]], limiter: PassLimiter | None = None
    ) -> None:
        self._reconcile = reconcile
        self._limiter = limiter or PassLimiter()
        self._workers: dict[Key, _Worker] = {}
        self._busy_since: dict[Key, float] = {}
        self._is_open = True

    def wake(self, key: Key, priority: Priority = Priority.CHANGED) -> None:
        if not self._is_open:
            return
        if key not in self._workers:
            worker = self._workers[key] = _Worker()
            worker.task = asyncio.create_task(self._work(key, worker))
        worker = self._workers[key]
        worker.priority = min(worker.priority, priority)
        worker.woken.set()
        self._limiter.promote(key, priority)

    @property
    def longest_pass_seconds(self) -> float:
        now = time.monotonic()
        return now - min(self._busy_since.values(), default=now)

    def open(self) -> None:
        self._is_open = True

    async def close(self) -> None:
        """Cuts every pass short, and passes wakes over until it is opened again."""
        self._is_open = False
        tasks = [worker.task for worker in self._workers.values()]
        self._workers.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: Key, worker: _Worker) -> None:
        last_pace, delay = None, 0.0
        while True:
            async with self._limiter.held(key, worker.priority):
                was_woken, worker.priority = worker.woken.is_set(), Priority.POLLED
                worker.woken.clear()
                pace = await self._pass(key)
            if pace is None:
                if worker.woken.is_set():
                    continue
                del self._workers[key]
                return
            first, longest = pace.value
            delay = first if was_woken or pace is not last_pace else min(delay * SLOWDOWN, longest)
            last_pace = pace
            with contextlib.suppress(TimeoutError):
                # Spread out, or stores that started together would stay in step.
                async with asyncio.timeout(delay * random.uniform(0.8, 1)):
                    await worker.woken.wait()

    async def _pass(self, key: Key) -> Pace | None:
        self._busy_since[key] = time.monotonic()
        pace: Pace | None = Pace.RETRY
        result = "error"
        try:
            pace, result = await self._reconcile(key), "ok"
        except Conflict as error:
            logger.debug("%s: %s", key, error)
            result = "conflict"
        except ApiError as error:
            logger.warning("%s: %s", key, error)
            metrics.ERRORS.labels("api").inc()
        except Exception:
            logger.exception("%s: the pass failed, and will be tried again", key)
            metrics.ERRORS.labels("internal").inc()
        finally:
            seconds = time.monotonic() - self._busy_since.pop(key)
        metrics.PASS_DURATION.observe(seconds)
        metrics.PASSES.labels(result).inc()
        return pace
