"""Sends requests to engines, or keeps them waiting.

A request is sent whole or not at all. It first claims a connection to each instance of its plan, by
rising instance so that claims cannot deadlock, and then all its parts leave in one step. So no hold
or new table ever finds half a request. On any such change every request that has not been sent
gives up its plan and its claims, and is planned again in order of arrival.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import cast

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.backend import Backend
from kiwi_sidecar.router.commands import Reach
from kiwi_sidecar.router.cursors import Cursors
from kiwi_sidecar.router.isolation import Isolation
from kiwi_sidecar.router.messages import Table
from kiwi_sidecar.router.parse_budget import ALWAYS_FITS_BYTES
from kiwi_sidecar.router.planning import Planner
from kiwi_sidecar.router.pool import Pool
from kiwi_sidecar.router.request import Plan, Request
from kiwi_sidecar.topology.hashing import redis_slot

_READ_ATTEMPTS = 3
_READ_RETRY_SECONDS = 0.02  # by then a dead engine's other connections have closed too
_LOST_WRITE = resp.error(
    "ERR the connection to an engine was lost; the command may have run in whole, in part or not"
)
_LOST_READ = resp.error(f"ERR the connection to an engine was lost {_READ_ATTEMPTS} times")


class Dispatcher:
    """Takes requests only once it has a table."""

    def __init__(self, count_bytes: Callable[[int], None], most_connections: int) -> None:
        self.count_bytes = count_bytes
        self.table: Table
        self.held: set[int] = set()
        self.pools: list[Pool | None] = []
        self.waiting: dict[Request, None] = {}  # all that are not sent, in order of arrival
        self.taken = 0  # counted by the clients, since a read may be submitted again
        self.turned_away = 0
        self._held_since = 0.0
        self._most_connections = most_connections
        self._planner: Planner
        self._slot_map = b""
        self._serving: list[Pool | None] = []
        self._retired: list[Pool] = []
        self._cursors = Cursors()
        self._isolation = Isolation()
        self._is_replan_due = False
        self._is_stopping = False

    def route(self, table: Table, *, release: bool) -> None:
        former = {(pool.instance, pool.engine): pool for pool in self.pools if pool}
        self.pools = [
            (former.pop((instance, engine), None) or Pool(self, instance, engine))
            if engine
            else None
            for instance, engine in enumerate(table.engines)
        ]
        share = max(self._most_connections // len(self.pools), 1)
        for pool in filter(None, self.pools):
            pool.capacity = min(table.limits.engine_connections, share)
        for pool in former.values():
            pool.retire()
            self._retired.append(pool)
        self.table, self._slot_map = table, table.slot_map
        self._planner = Planner(table, self._cursors)
        if release:
            self.held.clear()
        self._replan()

    def hold(self, instances: Iterable[int]) -> None:
        self.held.update(instances)
        self._held_since = time.monotonic()
        self._replan()

    def release(self) -> None:
        self.held.clear()
        self._replan()

    def stop(self) -> None:
        self._is_stopping = True
        self._replan()

    def in_flight(self, instances: Iterable[int] | None = None) -> int:
        pools = [*filter(None, self.pools), *self._retired]
        chosen = {pool.instance for pool in pools} if instances is None else set(instances)
        return sum(pool.pacer.owed for pool in pools if pool.instance in chosen)

    def watch(self, elapsed_seconds: float) -> None:
        """Call it often: it ends overlong holds and waits, and the waits of clients that left."""
        self._retired = [pool for pool in self._retired if pool.backends]
        for pool in filter(None, self.pools):
            pool.watch(elapsed_seconds)
        now = time.monotonic()
        # Its sidecar may be dead. A hold is no fence: requests also wait for a stopped engine.
        if self.held and self.pools and now - self._held_since > self.table.limits.hold_seconds:
            self.release()
        elif any(one.asker.is_gone or self._is_overdue(one, now) for one in self.waiting):
            self._replan()

    def submit(self, request: Request) -> None:
        """Sets the request's reply and tells its asker, but never before returning."""
        words = request.words
        if request.command.has_one_key and len(words) > 1 and request.size <= ALWAYS_FITS_BYTES:
            pool = self._serving[self._slot_map[redis_slot(words[1])]]
            is_marked = self._isolation.spanning and self._isolation.has_marked(words[1])
            if pool is not None and not is_marked and (idle := pool.idle[request.protocol]):
                idle.pop().send(request, 0, words)
                return
        plan = self._planner.plan(request, self._serving)
        most = self.table.limits.waiting_requests
        if isinstance(plan, bytes):
            self._refuse(request, plan)
        elif self._is_stopping:
            self._turn_away(request, "the router is stopping")
        elif len(self.waiting) >= most and not self._is_ready(plan, request.protocol):
            self._turn_away(request, f"{most} requests are waiting for an instance already")
        else:
            self._follow(request, plan)

    def _follow(self, request: Request, plan: Plan) -> None:
        request.plan, request.claims, request.part_replies = plan, [], {}
        request.waiting_since = request.waiting_since or time.monotonic()
        self.waiting[request] = None
        if all(self._serving[instance] for instance, _ in plan.parts):
            spans = len(plan.parts) > 1 and request.command.reach is Reach.EACH_KEY
            if self._isolation.enter(request, spans=spans):
                self._claim_and_send(request)

    def take_connection(self, request: Request, backend: Backend) -> None:
        request.claims.append(backend)
        self._claim_and_send(request)

    def take_reply(self, request: Request, part: int, reply: bytes | None) -> None:
        """None says that the connection was lost after the command was sent."""
        if (plan := request.plan) is not None:
            request.part_replies[part] = reply
            if len(request.part_replies) < len(plan.parts):
                return
            reply = _merged(plan, request.part_replies)
            request.plan, request.part_replies = None, {}
            if request in self._isolation.spanning:
                for follower in self._isolation.leave(request):
                    self._claim_and_send(follower)
        if reply is None:
            request.losses += 1
            if not request.command.is_write and request.losses < _READ_ATTEMPTS:
                asyncio.get_running_loop().call_later(_READ_RETRY_SECONDS, self.submit, request)
                return
            reply = _LOST_WRITE if request.command.is_write else _LOST_READ
        request.reply = reply
        request.asker.advance()

    def replan_soon(self) -> None:
        if not self._is_replan_due:
            self._is_replan_due = True
            asyncio.get_running_loop().call_soon(self._replan)

    def _claim_and_send(self, request: Request) -> None:
        """Where this returns with the request in no queue, the next replan picks it up."""
        if request.asker.is_gone:
            return
        parts, claims = cast(Plan, request.plan).parts, request.claims
        for instance, _ in parts[len(claims) :]:
            pool = cast(Pool, self._serving[instance])
            if not (idle := pool.idle[request.protocol]):
                pool.enqueue(request)
                return
            claims.append(idle.pop())
        if any(backend.is_lost for backend in claims):
            self.replan_soon()
            return
        del self.waiting[request]
        request.waiting_since = None
        for part, (backend, (_, words)) in enumerate(zip(claims, parts, strict=True)):
            backend.send(request, part, words)

    def _replan(self) -> None:
        self._is_replan_due = False
        self._serving = [
            None if not pool or pool.is_down or index in self.held or self._is_stopping else pool
            for index, pool in enumerate(self.pools)
        ]
        for pool in filter(None, self.pools):
            pool.clear_queues()
        waiting, self.waiting = self.waiting, {}
        sent = [request for request in self._isolation.spanning if request not in waiting]
        self._isolation = Isolation()
        for request in sent:
            self._isolation.enter(request, spans=True)
        for request in waiting:
            for backend in request.claims:
                backend.pool.free(backend)
        now = time.monotonic()
        for request in waiting:
            if request.asker.is_gone:
                continue
            if self._is_overdue(request, now):
                seconds = self.table.limits.wait_seconds
                self._turn_away(request, f"an instance did not serve within {seconds:g} seconds")
            else:
                request.plan = None
                self.submit(request)

    def _is_ready(self, plan: Plan, protocol: int) -> bool:
        pools = (self._serving[instance] for instance, _ in plan.parts)
        return all(pool and pool.idle[protocol] for pool in pools)

    def _is_overdue(self, request: Request, now: float) -> bool:
        return now - (request.waiting_since or now) > self.table.limits.wait_seconds

    def _turn_away(self, request: Request, cause: str) -> None:
        self.turned_away += 1
        self._refuse(request, resp.error(f"TRYAGAIN {cause}; the command was not run"))

    def _refuse(self, request: Request, reply: bytes) -> None:
        request.reply = reply
        asyncio.get_running_loop().call_soon(request.asker.advance)


def _merged(plan: Plan, part_replies: dict[int, bytes | None]) -> bytes | None:
    replies = [reply for _, reply in sorted(part_replies.items()) if reply is not None]
    if len(replies) < len(plan.parts):
        return None
    if plan.merge is None:
        return replies[0]
    return next(filter(resp.is_error, replies), None) or plan.merge(replies)
