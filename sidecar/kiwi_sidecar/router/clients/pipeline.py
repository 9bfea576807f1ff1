"""Runs several requests of a pipeline as one job, in as few steps as their order allows.

The job locks their keys more strongly than each request would alone, so nobody sees in what order
they ran. It takes no key that is in use or whose engine is away, so that no request waits for a
later one.

A reply may turn out too large to keep beside the others. That request and all later ones are then
left for another job. So a write never runs before, or beside, an earlier request that gives data.
"""

from collections import defaultdict
from dataclasses import dataclass

from kiwi_sidecar.router import execution, resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.engines.parse_budget import ALWAYS_FITS_BYTES
from kiwi_sidecar.router.errors import NotRun, TooLarge
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.job import Job
from kiwi_sidecar.router.execution.locks import KEY_LIST, Mode
from kiwi_sidecar.router.execution.request import Reach, Request
from kiwi_sidecar.router.execution.session import Session
from kiwi_sidecar.router.execution.steps import Steps

Replies = list[bytes | None]

MOST_BYTES = 1 << 20
_MOST_STEPS = 4  # other clients may be waiting for the keys
# Any other command may give, or read on its way, something large.
_WRITES_WITHOUT_DATA = frozenset(
    [
        "set",
        "setex",
        "psetex",
        "setnx",
        "mset",
        "append",
        "setbit",
        "setrange",
        "incr",
        "incrby",
        "decr",
        "decrby",
        "del",
        "unlink",
        "expire",
        "pexpire",
        "expireat",
        "pexpireat",
        "persist",
        "hset",
        "hmset",
        "hsetnx",
        "hdel",
        "hincrby",
        "lpush",
        "rpush",
        "lpushx",
        "rpushx",
        "lset",
        "lrem",
        "ltrim",
        "sadd",
        "srem",
        "zadd",
        "zincrby",
        "zrem",
        "zremrangebylex",
        "zremrangebyrank",
        "zremrangebyscore",
        "vadd",
        "vrem",
    ]
)
# Writes of one of these kinds to one key can share a step. Pushes become one command. The others
# run side by side if they name different members, which these are.
_PUSHES = frozenset({"lpush", "rpush"})
_MEMBERS = {"hset": slice(2, None, 2), "sadd": slice(2, None), "zadd": slice(3, None, 2)}


@dataclass
class _Run:
    """Writes of one kind that follow each other on a key."""

    name: str
    step: int
    members: set[bytes]


class Pipeline:
    def __init__(self, session: Session) -> None:
        self.requests: list[Request] = []
        self._session = session
        self._steps = Steps()
        self._size = self._writes = 0
        self._first_for_writes = 0
        self._runs: dict[bytes, _Run] = {}

    @property
    def overlaps(self) -> bool:
        return len(self._steps.indexes) < len(self.requests)

    def add(self, request: Request) -> bool:
        """Whether it has joined. If not, no later request may."""
        command, self._size = request.command, self._size + request.size
        if (
            not request.keys
            or command.reach is not Reach.KEYS
            or command.name == "watch"
            or self._size > MOST_BYTES
            or self._would_wait(request)
            or (step := self._step_for(request)) >= _MOST_STEPS
        ):
            return False
        self._steps.add(request, step)
        self.requests.append(request)
        self._writes += command.is_write
        if _gives_data(request):
            self._first_for_writes = max(self._first_for_writes, step + 1)
        return True

    def _would_wait(self, request: Request) -> bool:
        context, is_write = self._session.context, request.command.is_write
        locks, engines = context.jobs.locks, context.engines
        if is_write and self._writes == 1 and not locks.is_free(KEY_LIST, Mode.WRITE):
            return True
        mode = Mode.EXCLUSIVE if is_write else Mode.STABLE
        if not all(locks.is_free(key, mode) for key in request.keys):
            return True
        serving = engines.serving
        return None in serving and not all(serving[engines.owner_of(key)] for key in request.keys)

    def _step_for(self, request: Request) -> int:
        earliest = self._first_for_writes if request.command.is_write else 0
        step, name = max(self._steps.first_for(request), earliest), request.command.name
        if (members := _members(request)) is None:
            for key in request.keys if self._runs else ():
                self._runs.pop(key, None)
            return step
        run = self._runs.get(request.keys[0])
        if run and run.name == name and run.step >= earliest and run.members.isdisjoint(members):
            run.members.update(members)
            return run.step
        self._runs[request.keys[0]] = _Run(name, step, set(members))
        return step

    async def run(self, job: Job) -> list[bytes]:
        """The replies, up to the first request that must be asked again."""
        requests = self.requests
        replies: Replies = [None] * len(requests)
        whole = Database(job, self._session, requests[0])
        try:
            await execution.lock_all(job, requests, delays_scans=self._writes > 1)
            for step in self._steps.indexes:
                _require_settled(job)
                await self._run_step(whole, [one for one in step if one < len(replies)], replies)
        except Exception as error:
            return [reply or execution.error_reply(whole, error) for reply in replies]
        return list(filter(None, replies))

    async def _run_step(self, whole: Database, step: list[int], replies: Replies) -> None:
        writers, calls, job = defaultdict(list), [], whole.job
        for index in step:
            if (request := self.requests[index]).command.is_write:
                writers[request.keys[0]].append(index)
            else:
                calls.append(self._run_as_one(job, [index], replies))
        for key, indexes in writers.items():
            if len(indexes) == 1 or self.requests[indexes[0]].command.name in _PUSHES:
                calls.append(self._run_as_one(job, indexes, replies))
            else:
                calls.append(self._run_on_members(whole, key, indexes, replies))
        await together(calls)

    async def _run_on_members(
        self, whole: Database, key: bytes, indexes: list[int], replies: Replies
    ) -> None:
        """In turn if the key could expire among them, or an earlier one could outlive a later."""
        job, left = whole.job, await expiry.time_left(whole, key)
        if not 0 <= left / 1000 < 2 * whole.context.engines.limits.wait_seconds:
            await together(self._run_as_one(job, [index], replies) for index in indexes)
            return
        for index in indexes:
            _require_settled(job)
            await self._run_as_one(job, [index], replies)

    async def _run_as_one(self, job: Job, group: list[int], replies: Replies) -> None:
        request, *others = parts = [self.requests[index] for index in group]
        if others:
            words = request.words + [element for one in others for element in one.words[2:]]
            request = Request(request.command, words, sum(one.size for one in parts))
        db = Database(job, self._session, request)
        try:
            reply = await execution.perform(db)
        except Exception as error:
            if isinstance(error, TooLarge) and _gives_data(request):
                del replies[group[0] :]
                return
            reply = execution.error_reply(db, error)
        for index, part in zip(reversed(group), reversed(parts), strict=True):
            if index < len(replies):
                replies[index] = reply
            if others and not resp.is_error(reply):  # the list's length before this push
                reply = resp.integer(int(reply[1:]) - len(part.words[2:]))


def _require_settled(job: Job) -> None:
    if job.unsettled:
        raise NotRun("an earlier write of its pipeline has an unknown outcome")


def _members(request: Request) -> list[bytes] | None:
    """None unless it can share a step with other writes to its key."""
    name, words = request.command.name, request.words
    may_be_split = request.size > ALWAYS_FITS_BYTES
    if may_be_split or (name == "zadd" and len(words) != 4):
        return None
    return [] if name in _PUSHES else words[_MEMBERS[name]] if name in _MEMBERS else None


def _gives_data(request: Request) -> bool:
    """Whether its reply, or what it reads on the way, may be large."""
    name = request.command.name
    if name == "set":
        return any(word[:5].upper() in (b"GET", b"IFEQ") for word in request.words[3:])
    return name not in _WRITES_WITHOUT_DATA
