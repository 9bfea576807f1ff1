"""Limits how many passes run at once, which bounds memory and lets an edit go first."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from enum import IntEnum

from kiwi_operator.kube.cache import Key

MOST_AT_ONCE = 16
_NAPS, _NAP_SECONDS = 20, 0.003


class Rank(IntEnum):
    """The lowest goes first."""

    RESUMED = 0
    EDITED = 1
    CHANGED = 2
    POLLED = 3


class Slots:
    def __init__(self, count: int = MOST_AT_ONCE) -> None:
        self._count = count
        self._holders: set[Key] = set()
        self._lines: dict[Rank, dict[Key, asyncio.Event]] = {rank: {} for rank in Rank}

    @property
    def waiting(self) -> int:
        return sum(map(len, self._lines.values()))

    @contextlib.asynccontextmanager
    async def held(self, key: Key, rank: Rank) -> AsyncIterator[None]:
        try:
            await self._take(key, rank)
            yield
        finally:
            self._give_up(key)

    @contextlib.asynccontextmanager
    async def lent(self, key: Key) -> AsyncIterator[None]:
        """Frees the slot while a sidecar is slow, so that those that hang hold up no other."""
        was_held = key in self._holders
        lending = asyncio.create_task(self._give_up_soon(key))
        try:
            yield
        finally:
            lending.cancel()
            task = asyncio.current_task()
            if was_held and key not in self._holders and task and not task.cancelling():
                await self._take(key, Rank.RESUMED)

    async def _give_up_soon(self, key: Key) -> None:
        """In many naps, which stretch when the operator is short of CPU. Every sidecar seems slow
        then, and letting more passes in would starve the renewal of the Lease."""
        for _ in range(_NAPS):
            await asyncio.sleep(_NAP_SECONDS)
        self._give_up(key)

    def promote(self, key: Key, rank: Rank) -> None:
        for other, line in self._lines.items():
            if other > rank and key in line:
                self._lines[rank][key] = line.pop(key)

    async def _take(self, key: Key, rank: Rank) -> None:
        admitted = self._lines[rank][key] = asyncio.Event()
        self._admit()
        await admitted.wait()

    def _give_up(self, key: Key) -> None:
        self._holders.discard(key)
        for line in self._lines.values():
            line.pop(key, None)
        self._admit()

    def _admit(self) -> None:
        for line in self._lines.values():
            while line and len(self._holders) < self._count:
                key = next(iter(line))
                self._holders.add(key)
                line.pop(key).set()
