"""How many keys a store has. Kiwi keeps no count, so they are counted by a scan that locks nothing.

A small store is counted for each request. A larger one gets its latest count, and is counted again
only on request, and for at most a twentieth of the time. A very large one is never scanned: it gets
the sidecar's estimate from the tables.
"""

import asyncio
import heapq
from statistics import fmean
from time import monotonic

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.commands.paging import PageSize
from kiwi_sidecar.router.commands.scanning import next_page
from kiwi_sidecar.router.errors import CutShort, Fault, Rejection
from kiwi_sidecar.router.execution.context import KeyCount
from kiwi_sidecar.router.execution.database import MOST_AT_ONCE, Database, together
from kiwi_sidecar.router.execution.job import Job

ALWAYS_COUNTED_KEYS = 10_000
MOST_COUNTED_KEYS = 10_000_000
_REST_PER_SECOND_COUNTED = 20
_PATIENCE_SECONDS = 2
_SLOW_SECONDS = 1  # nobody waits for a count that took this long last time


async def dbsize(db: Database) -> bytes:
    return resp.integer((await count_keys(db)).keys)


async def count_keys(db: Database) -> KeyCount:
    context, asked_at = db.context, monotonic()
    while _is_outdated(db, asked_at):
        if context.counting is None or context.counting.done():
            context.counting_since = monotonic()
            context.counting = asyncio.create_task(_count(db))
        task, latest = context.counting, context.key_count
        wait_seconds = min(asked_at, context.counting_since) + _PATIENCE_SECONDS - monotonic()
        if wait_seconds <= 0 or (latest and latest.seconds > _SLOW_SECONDS):
            break
        await asyncio.wait([task], timeout=wait_seconds)
        if not task.done() or not task.result():
            break
    if context.key_count and context.measurements.keys_in_tables <= MOST_COUNTED_KEYS:
        return context.key_count
    keys = max(context.measurements.keys_in_tables, context.keys_counted)
    return KeyCount(keys, 0, 0, asked_at, 0)


def _is_outdated(db: Database, asked_at: float) -> bool:
    context, latest = db.context, db.context.key_count
    engines = context.engines
    if not all(engines.serving[number] for number in engines.owners):
        return False
    if context.measurements.keys_in_tables > MOST_COUNTED_KEYS:
        return False
    if latest is None or (latest.keys <= ALWAYS_COUNTED_KEYS and latest.seconds <= _SLOW_SECONDS):
        return latest is None or latest.started_at < asked_at
    return asked_at - latest.started_at > _REST_PER_SECOND_COUNTED * latest.seconds


async def _count(asker: Database) -> bool:
    """It outlives the request, so it has a job of its own."""
    context, started_at = asker.context, monotonic()
    job = Job(context.jobs)
    job.needs_no_locks = True
    db, size, place = Database(job, asker.session, asker.request), PageSize(), None
    sample: list[bytes] = []
    context.keys_counted = 0
    try:
        while True:
            place, page, went_back = await next_page(db, place, size)
            if went_back:
                return False
            context.keys_counted += len(page)
            sample = heapq.nsmallest(MOST_AT_ONCE, sample + page, key=hash)
            if place is None:
                break
        lefts = await together(expiry.time_left(db, key) for key in sample)
    except (Rejection, Fault, CutShort):
        return False
    finally:
        job.close()
    keys, expiring = context.keys_counted, [left for left in lefts if left >= 0]
    context.key_count = KeyCount(
        keys=keys,
        expiring=keys * len(expiring) // max(len(lefts), 1),
        mean_ttl_milliseconds=int(fmean(expiring or [0])),
        started_at=started_at,
        seconds=monotonic() - started_at,
    )
    return True
