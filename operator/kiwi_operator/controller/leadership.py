"""Lets the operator act only while it holds the Lease."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from kiwi_operator import metrics
from kiwi_operator.controller.queue import WorkQueue
from kiwi_operator.kube import kinds
from kiwi_operator.kube.lease import Lease
from kiwi_operator.reconcile.store import Reconciler

logger = logging.getLogger(__name__)


async def lead(lease: Lease | None, queue: WorkQueue, reconciler: Reconciler) -> None:
    """Runs until it is cancelled. One that loses the Lease becomes a standby again."""
    if lease is None:
        async with _acting(queue, reconciler):
            await asyncio.Event().wait()
    while lease:
        logger.info("Standing by for Lease %s, as %s", lease.key, lease.identity)
        await lease.acquire()
        logger.info("Took Lease %s", lease.key)
        async with _acting(queue, reconciler):
            await lease.hold()
        logger.warning("Lost Lease %s", lease.key)


@contextlib.asynccontextmanager
async def _acting(queue: WorkQueue, reconciler: Reconciler) -> AsyncIterator[None]:
    queue.open()
    metrics.LEADER.set(1)
    for key in reconciler.cluster.cache.keys(kinds.STORE):
        queue.wake(key)
    try:
        yield
    finally:
        await queue.close()
        reconciler.forget_all()
        metrics.LEADER.set(0)
