"""MULTI, EXEC and WATCH.

A transaction locks all its keys, so nobody sees a part of it. Kiwi has no transactions, so a kill
can cut one short. Commands on different keys run at once, and those on one key in order: a kill
leaves each key with its first so many commands.
"""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from kiwi_sidecar.router import execution, resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.errors import NotRun, Rejection, TransactionOutdated
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode
from kiwi_sidecar.router.execution.request import Reach, Request
from kiwi_sidecar.router.execution.session import Session, Transaction
from kiwi_sidecar.router.execution.steps import Steps
from kiwi_sidecar.router.execution.watches import Watch


def multi(session: Session) -> bytes:
    session.transaction = Transaction()
    return resp.OK


def discard(session: Session) -> bytes:
    if session.transaction is None:
        raise Rejection("ERR DISCARD without MULTI")
    session.transaction = None
    return unwatch(session)


def unwatch(session: Session) -> bytes:
    session.unwatch()
    return resp.OK


async def watch(db: Database, *keys: bytes) -> bytes:
    session = db.session
    watched = session.watch = session.watch or Watch()
    try:
        await db.lock(Mode.STABLE)
        asked_at = monotonic()
        lefts = await together(expiry.time_left(db, key) for key in keys)
    except Exception:
        watched.is_touched = True  # a pipeline's EXEC may follow all the same
        raise
    size_before = watched.size
    for key, left in zip(keys, lefts, strict=True):
        db.context.watches.add(watched, key)
        watched.has_stored_key |= left != expiry.ABSENT
        ends_at = asked_at + left / 1000 if left >= 0 else math.inf
        watched.first_expiry = min(watched.first_expiry, ends_at)
    db.context.jobs.count_bytes(watched.size - size_before)
    return resp.OK


async def exec_(db: Database) -> bytes:
    session = db.session
    if (transaction := session.transaction) is None:
        raise Rejection("ERR EXEC without MULTI")
    try:
        if transaction.is_aborted:
            raise Rejection("EXECABORT Transaction discarded because of previous errors.")
        return await _execute(db, transaction.requests)
    finally:
        session.transaction = None
        session.unwatch()


async def _execute(db: Database, requests: Sequence[Request]) -> bytes:
    watched, steps = db.session.watch or Watch(), Steps(requests).indexes
    later = [requests[index] for step in steps[1:] for index in step]
    delays_scans = any(request.command.is_write for request in later) or any(
        request.command.reach is Reach.REPLACED_KEY for request in requests
    )
    await execution.lock_all(db.job, requests, watched=watched.keys, delays_scans=delays_scans)
    while True:
        await expiry.outlast(db, {key for one in later for key in one.keys}, steps=2 * len(steps))
        if watched.is_broken:
            return resp.null_array(db.protocol)
        db.job.valid_until = min(db.valid_until, watched.first_expiry)
        with suppress(TransactionOutdated):
            return await _run(db, requests, steps)
        db.job.reply_bytes = 0


async def _run(db: Database, requests: Sequence[Request], steps: list[list[int]]) -> bytes:
    replies = [b""] * len(requests)

    async def run(index: int) -> None:
        request = requests[index]
        part, request.arrived_at = Database(db.job, db.session, request), monotonic()
        try:
            replies[index] = await execution.perform(part)
        except Rejection as rejection:
            if isinstance(rejection, NotRun):
                raise
            replies[index] = rejection.reply
        finally:
            db.writes += part.writes
        execution.count(db.session, request, replies[index])

    for step in steps:
        await together(map(run, step))
        if not requests[step[0]].keys:  # it may have needed no engine, and let nobody else run
            await asyncio.sleep(0)
    return resp.array(replies)
