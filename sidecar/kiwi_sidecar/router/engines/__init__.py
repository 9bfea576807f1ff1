"""The table in force, the holds, and so which engine may be sent a key's commands now.

Each engine has a `pool` of connections, and each `backend` in it carries one command at a time.
Commands on different connections run in any order, so order comes only from `execution`'s locks.
`batching` decides when each command leaves.
"""

import asyncio
from collections.abc import Iterable
from time import monotonic

from kiwi_model.topology.hashing import redis_slot
from kiwi_sidecar.router.engines.fillers import BATCH_SIZE, Budget
from kiwi_sidecar.router.engines.pool import Pool
from kiwi_sidecar.router.messages import Limits, Table

# For this long a hold lets jobs that have begun to write go on, so that a switch seldom finds half
# of one. A longer job stops between two steps, keeps its locks, and goes on at the next engine.
GRACE_SECONDS = 1


class Engines:
    """Gives engines only once it has a table."""

    def __init__(self, most_connections: int) -> None:
        self.table: Table
        self.limits = Limits()
        self.slot_map = b""
        self.owners: list[int] = []  # the engines that have slots
        self.pools: list[Pool | None] = []
        self.serving: list[Pool | None] = []  # None where one is held or not up
        self.held: set[int] = set()
        self.version = 0  # rises with each change of the above
        self._budget = Budget()
        self._held_since = 0.0
        self._most_connections = most_connections
        self._retired: list[Pool] = []
        self._waiting: dict[asyncio.Future[None], None] = {}

    def owner_of(self, key: bytes) -> int:
        return self.slot_map[redis_slot(key)] if len(self.pools) > 1 else 0

    def pool_of(self, number: int, *, has_written: bool) -> Pool | None:
        pool = self.serving[number]
        if pool is None and has_written and self.is_in_grace:
            pool = self.pools[number]
        return pool if pool and pool.is_up else None

    @property
    def is_in_grace(self) -> bool:
        return monotonic() - self._held_since < GRACE_SECONDS

    def next_change(self) -> asyncio.Future[None]:
        change: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[change] = None
        change.add_done_callback(lambda _: self._waiting.pop(change))
        return change

    def route(self, table: Table, *, release: bool) -> None:
        share = max(self._most_connections // len(table.engines), 1)
        has_fillers = table.latency_cpu > 0 and share >= 2 * BATCH_SIZE
        capacity = min(table.limits.engine_connections, share - BATCH_SIZE * has_fillers)
        self._budget.set(table.latency_cpu)
        former = {(pool.number, pool.engine): pool for pool in self.pools if pool}
        self.pools = [
            (
                former.pop((number, engine), None)
                or Pool(number, engine, capacity, self._budget, self._change)
            )
            if engine
            else None
            for number, engine in enumerate(table.engines)
        ]
        for pool in filter(None, self.pools):
            pool.capacity = capacity
            pool.fillers.allow(has_fillers)
        self.table, self.limits, self.slot_map = table, table.limits, table.slot_map
        self.owners = sorted(set(table.slot_map))
        for pool in former.values():
            pool.retire()
            self._retired.append(pool)
        if release:
            self.held.clear()
        self._change()

    def hold(self, numbers: Iterable[int]) -> None:
        self.held.update(numbers)
        self._held_since = monotonic()
        self._change()

    def release(self) -> None:
        self.held.clear()
        self._change()

    def in_flight(self, numbers: set[int] | None = None) -> int:
        pools = self._all_pools()
        return sum(pool.batcher.owed for pool in pools if numbers is None or pool.number in numbers)

    def watch(self) -> None:
        """Call it often: it ends overlong holds, and connections on which an engine hangs."""
        self._retired = [pool for pool in self._retired if pool.backends]
        now = monotonic()
        for pool in self._all_pools():
            pool.watch(now, self.limits.reply_seconds)
        # Its sidecar may be dead. A hold is no fence: requests also wait for a stopped engine.
        if self.held and self.pools and now - self._held_since > self.limits.hold_seconds:
            self.release()

    def _all_pools(self) -> list[Pool]:
        return [*filter(None, self.pools), *self._retired]

    def _change(self) -> None:
        self.version += 1
        self.serving = [
            pool if pool and pool.is_up and number not in self.held else None
            for number, pool in enumerate(self.pools)
        ]
        for change in self._waiting:
            if not change.done():
                change.set_result(None)
