"""Runs requests, and turns each way that they can end into a reply.

A `job` takes its `locks` before it sends anything, and keeps them until its last reply has come. A
command's function sees only a `database`, whose reads and writes the job sends to `engines`.
The commonest requests skip all that through a `relay`.
"""

import logging
import math
from collections.abc import Hashable, Iterable, Sequence
from time import monotonic

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.errors import (
    CutShort,
    Fault,
    NotRun,
    Rejection,
    StartAgain,
    TooLarge,
    Unreadable,
    unknown_outcome,
)
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.job import Job
from kiwi_sidecar.router.execution.locks import KEY_LIST, Mode
from kiwi_sidecar.router.execution.request import Reach, Request
from kiwi_sidecar.router.execution.session import Session

log = logging.getLogger(__name__)


async def perform(db: Database) -> bytes:
    """Raises `Rejection` only if the request has changed nothing, and else at most `Fault`."""
    request = db.request
    command = request.command
    while True:
        try:
            if command.run:
                reply = await command.run(db, *request.words[1:])
            else:
                assert command.answer
                reply = command.answer(db.session, *request.words[1:])
            db.let_go()
            if db.writes or command.name == "exec":
                db.job.meter(len(reply))
            elif not db.job.meter(len(reply)):
                db.job.meter(-len(reply))
                raise TooLarge(db.context.engines.limits.reply_bytes)
            return reply
        except StartAgain:
            if db.writes:
                raise Fault("a key expired in the middle of it") from None
            db.valid_until = math.inf
        except (Rejection, CutShort) as error:
            rejection = error if isinstance(error, Rejection) else Unreadable()
            if not db.writes:
                raise rejection from None
            if isinstance(rejection, NotRun):
                raise Fault(rejection.cause) from None
            raise Fault(rejection.reply[1:-2].decode(errors="replace")) from None
        finally:
            db.let_go()


async def reply_to(db: Database) -> bytes:
    try:
        return await perform(db)
    except Exception as error:
        return error_reply(db, error)


async def lock_all(
    job: Job,
    requests: Sequence[Request],
    *,
    watched: Iterable[bytes] = (),
    delays_scans: bool = False,
) -> None:
    """Locks what the requests need for any of their steps, so they take no locks themselves."""
    keys = dict.fromkeys(watched, Mode.STABLE)
    for request in requests:
        mode = Mode.EXCLUSIVE if request.command.is_write else Mode.STABLE
        for key in request.keys:
            keys[key] = max(mode, keys.get(key, mode))
    writes = any(request.command.is_write for request in requests)
    job.keys, modes = keys, dict[Hashable, Mode](keys.items())
    if any(request.command.reach in (Reach.KEY_LIST, Reach.WHOLE_STORE) for request in requests):
        job.keys, store_mode = None, Mode.EXCLUSIVE if writes else Mode.STABLE
    else:
        store_mode = Mode.WRITE if writes else Mode.READ
        if delays_scans:
            modes[KEY_LIST] = Mode.WRITE
    await job.lock(store_mode, modes)
    job.needs_no_locks = True


def count(session: Session, request: Request, reply: bytes) -> None:
    session.context.statistics.count(request.command.name, monotonic() - request.arrived_at, reply)


def error_reply(db: Database, error: BaseException) -> bytes:
    if isinstance(error, Rejection):
        db.job.was_turned_away |= isinstance(error, NotRun)
        return error.reply
    if isinstance(error, Fault):
        cause = error.cause
    else:
        log.error("%s failed", db.request.command.name.upper(), exc_info=error)
        cause = "the router failed, as its log shows"
    if db.writes:
        return unknown_outcome(cause)
    return resp.error(f"ERR {cause}; nothing was changed")
