"""The store as one request sees it: Kiwi's own commands, under the locks of the request's keys.

A request that takes no lock itself gets the weakest, which is enough for one engine command. One
that needs more calls `lock`, and must not trust what it read before that.
"""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Callable, Coroutine, Hashable, Iterable, Sequence
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.engines import parse_budget
from kiwi_sidecar.router.engines.backend import CUT_SHORT, LOST, THROWN_AWAY, Reply
from kiwi_sidecar.router.engines.fillers import BATCH_SIZE
from kiwi_sidecar.router.engines.pool import Pool
from kiwi_sidecar.router.errors import (
    WRONG_TYPE,
    CutShort,
    Fault,
    Rejection,
    Rerouted,
    StartAgain,
    TooLarge,
)
from kiwi_sidecar.router.execution.job import Job
from kiwi_sidecar.router.execution.locks import KEY_LIST, Mode
from kiwi_sidecar.router.execution.request import WORD_OVERHEAD_BYTES, Reach, Request
from kiwi_sidecar.router.execution.session import Session

Result = TypeVar("Result")
Check = Callable[[], bool] | None

MOST_AT_ONCE = BATCH_SIZE  # engine commands of one request
_READ_ATTEMPTS = 3
_READ_RETRY_SECONDS = 0.02  # by then a dead engine's other connections have closed too
# After time-outs, Kiwi sends itself a command again that has taken this long, and runs it twice.
REPEATED_AFTER_SECONDS = 10
_REPEATABLE = frozenset({b"SET", b"PSETEX", b"MSET", b"HMSET", b"FLUSHALL"})
_QUEUED_SECONDS = 30  # Kiwi may yet run a command that it has answered with a communication error
_ENGINE_FAULT = re.compile(
    rb"-(?!ERR |WRONGTYPE )|-ERR (\w+ command timeout|(storage|communication|internal) error"
    rb"|(RocksDB|IO|Batch operation|System|Unknown|Encoding) error|Invalid format)"
)
_REWORDED = {
    b"-ERR %b\r\n" % WRONG_TYPE.encode(): WRONG_TYPE,
    b"-ERR Option is none: integer overflow\r\n": "ERR increment or decrement would overflow",
}
# With these, 0 says that nothing changed, which a client that WATCHes the key need not know of.
_COUNTING_CHANGES = frozenset(
    b"""DEL SETNX HSETNX HDEL SADD SREM ZREM LREM LPUSHX RPUSHX PERSIST PEXPIRE PEXPIREAT VREM
    ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE""".split()
)
_KEEPING_COUNTERS = frozenset({b"INCRBY", b"HINCRBY", b"PEXPIRE", b"PEXPIREAT"})
_WRITTEN_KEYS = {b"MSET": slice(1, None, 2), b"DEL": slice(1, None)}


async def together(calls: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """Raises the first error, but only when no call is left that needs the locks."""
    results: list[Result] = []
    remaining = iter(calls)
    while some := list(islice(remaining, MOST_AT_ONCE)):
        if len(some) == 1:
            results.append(await some[0])
            continue
        for outcome in await asyncio.gather(*some, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            results.append(outcome)
    return results


class Database:
    mode: Mode | None = None
    writes = 0  # that were sent, and that the engine did not refuse
    valid_until = math.inf  # then a key that it has read expires, so its first write must not leave
    _kept_bytes = 0
    _working_bytes = 0

    def __init__(self, job: Job, session: Session, request: Request) -> None:
        self.job = job
        self.session = session
        self.context = session.context
        self.protocol = session.protocol
        self.request = request

    async def lock(self, mode: Mode) -> None:
        """Does nothing if it has this mode or a later one, so a write never asks for STABLE."""
        job, request = self.job, self.request
        if job.needs_no_locks or (self.mode is not None and self.mode >= mode):
            return
        self.mode, command = mode, request.command
        modes: dict[Hashable, Mode] = dict.fromkeys(request.keys, mode)
        store_mode = Mode.WRITE if command.is_write else Mode.READ
        job.keys = request.keys
        if command.reach is Reach.REPLACED_KEY:
            modes[KEY_LIST] = Mode.WRITE
        elif command.reach is Reach.KEY_LIST:
            job.keys, modes[KEY_LIST] = None, Mode.STABLE
        elif command.reach is Reach.WHOLE_STORE:
            job.keys, store_mode = None, mode
        await job.lock(store_mode, modes)

    async def read(
        self, *words: bytes, place: bytes | int | None = None, is_valid: Check = None
    ) -> bytes:
        """The engine's reply. Raises `CutShort` if it is too large for Kiwi."""
        if self.mode is None:
            await self.lock(Mode.WRITE if self.request.command.is_write else Mode.READ)
        command, place = _packed(words), words[1] if place is None else place
        for _ in range(_READ_ATTEMPTS):
            _, reply, _ = await self.job.send(command, place, is_write=False, is_valid=is_valid)
            if reply is LOST:
                await asyncio.sleep(_READ_RETRY_SECONDS)
            elif reply == CUT_SHORT:
                raise CutShort
            elif reply == THROWN_AWAY:
                raise TooLarge(self.context.engines.limits.reply_bytes)
            elif resp.is_error(reply):
                raise _error_of(reply)
            else:
                return reply
        raise Fault(f"the connection to an engine was lost {_READ_ATTEMPTS} times")

    async def fetch(self, *words: bytes) -> Any:
        return resp.decode(await self.read(*words))

    async def write(
        self, *words: bytes, place: bytes | int | None = None, is_valid: Check = None
    ) -> bytes:
        if self.mode is None:
            await self.lock(Mode.WRITE)
        command, place = _packed(words), words[1] if place is None else place
        if self.valid_until < math.inf:
            is_valid = partial(self._is_in_time, is_valid)
        pool, reply, seconds = await self.job.send(command, place, is_write=True, is_valid=is_valid)
        return self.judge_write(words, pool, reply, seconds)

    def judge_write(
        self, words: Sequence[bytes], pool: Pool, reply: Reply, seconds: float
    ) -> bytes:
        """Notes what the write may have changed, and raises unless it is known to have run once."""
        error = _error_of(reply) if reply and resp.is_error(reply) else None
        if isinstance(error, Rejection):
            raise error
        self.writes += 1
        self._note_change(words, reply)
        if reply is LOST:
            raise self._unsettled(pool, Fault("the connection to an engine was lost"))
        if error:
            raise self._unsettled(pool, error, _QUEUED_SECONDS * (b"communication" in reply))
        if reply == CUT_SHORT:
            raise Fault("the engine cut its reply short")
        if seconds >= REPEATED_AFTER_SECONDS and words[0] not in _REPEATABLE:
            raise self._unsettled(
                pool, Fault("the engine was so slow that it may have repeated it")
            )
        return reply

    async def each_engine(
        self,
        items: Sequence[Sequence[bytes]],
        call: Callable[[list[Sequence[bytes]], Check], Coroutine[Any, Any, Result]],
    ) -> list[Result]:
        """Calls for each share that one engine has and can read. An item begins with a key."""
        engines, results = self.context.engines, list[Result]()

        async def send(share: list[Sequence[bytes]], slot_map: bytes) -> None:
            try:
                results.append(await call(share, lambda: engines.slot_map == slot_map))
            except Rerouted:
                results.extend(await self.each_engine(share, call))

        shares: dict[int, list[Sequence[bytes]]] = defaultdict(list)
        for item in items:
            shares[engines.owner_of(item[0])].append(item)
        slot_map = engines.slot_map
        await together(
            send(part, slot_map) for share in shares.values() for part in parse_budget.split(share)
        )
        return results

    def keep(self, size: int, elements: int = 0) -> None:
        """Counts a part of the reply, and refuses the request past the limit."""
        self._count(size, WORD_OVERHEAD_BYTES * elements)

    def require_room(self, size: int) -> None:
        """Refuses the request now, if it could not keep so much more."""
        if self.job.reply_bytes + size > (most := self.context.engines.limits.reply_bytes):
            raise TooLarge(most)

    def work_on(self, size: int, elements: int) -> None:
        """Counts members that are read to work out a result, which have a higher limit."""
        self._count(0, size + WORD_OVERHEAD_BYTES * elements)

    def _count(self, size: int, working: int) -> None:
        job, most = self.job, self.context.engines.limits.reply_bytes
        replies = job.reply_bytes + size
        if replies > most or replies + job.working_bytes + working > 2 * most:
            raise TooLarge(most)
        self._kept_bytes += size
        self._working_bytes += working
        job.reply_bytes = replies
        job.working_bytes += working
        job.jobs.count_bytes(size + working)

    def let_go(self) -> None:
        self.job.reply_bytes -= self._kept_bytes
        self.job.working_bytes -= self._working_bytes
        self._kept_bytes = self._working_bytes = 0

    def _is_in_time(self, is_valid: Check) -> bool:
        if not self.writes and monotonic() > self.valid_until:
            raise StartAgain
        return is_valid is None or is_valid()

    def _note_change(self, words: Sequence[bytes], reply: bytes | None) -> None:
        watches, counters, name = self.context.watches, self.context.counters.by_key, words[0]
        if watches.by_key or counters:
            keys = words[_WRITTEN_KEYS.get(name, slice(1, 2))]
            if watches.by_key and _may_have_changed(name, reply):
                watches.touch(keys)
            for key in () if name in _KEEPING_COUNTERS else keys:
                counters.pop(key, None)

    def _unsettled(self, pool: Pool, fault: Fault, seconds: float = 0) -> Fault:
        self.job.unsettled = {**(self.job.unsettled or {}), pool: monotonic() + seconds}
        return fault


def _packed(words: Sequence[bytes]) -> bytes:
    command = resp.pack(words)
    if len(command) > parse_budget.ALWAYS_FITS_BYTES and not parse_budget.fits(words):
        raise Rejection(parse_budget.TOO_LARGE)
    return command


def _error_of(reply: bytes) -> Rejection | Fault:
    if _ENGINE_FAULT.match(reply):
        return Fault(f"the engine failed ({reply[1:200].strip().decode(errors='replace')})")
    return Rejection(_REWORDED.get(reply) or reply[1:-2])


def _may_have_changed(name: bytes, reply: bytes | None) -> bool:
    return not (reply in (resp.NULL, b":-1\r\n") and name in (b"LPOP", b"RPOP", b"LINSERT")) and (
        reply != resp.ZERO or name not in _COUNTING_CHANGES
    )
