"""What a failed or cancelled `await` leaves behind."""

import asyncio
import threading

import pytest

from kiwi_metadata import LockedError, RecordCodec, Recovery, VersionedValue
from tests.metadata.policies import opened


async def enter(value):
    async with value:
        return value.version


def test_a_refused_async_with_can_be_tried_again(memory_url):
    second = VersionedValue(memory_url, size=1)
    with opened(memory_url) as first, pytest.raises(LockedError):
        first.write(b"1", persist=True)
        asyncio.run(enter(second))
    assert asyncio.run(enter(second)) == 1


def test_a_cancelled_async_with_lets_go_of_the_lock(memory_url):
    go_on, closed = threading.Event(), threading.Event()

    class Held(Recovery):
        def recover(self, *arguments):
            go_on.wait()
            return super().recover(*arguments)

    class Announcing(VersionedValue):
        def close(self):
            super().close()
            closed.set()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(enter(Announcing(memory_url, size=1, recovery=Held())), 0.01))
    go_on.set()
    assert closed.wait(60)
    opened(memory_url).close()


def test_a_cancelled_prepare_ends_before_its_caller_goes_on(memory_url):
    began, go_on = threading.Event(), threading.Event()

    class Held(RecordCodec):
        def encode(self, *arguments):
            began.set()
            go_on.wait()
            return super().encode(*arguments)

    async def cancel(value):
        preparing = asyncio.create_task(value.prepare_async(1, b"new"))
        await asyncio.to_thread(began.wait)
        preparing.cancel()
        ended_early, _ = await asyncio.wait([preparing], timeout=0.01)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await preparing
        assert not ended_early and value.last_prepared == 1

    with opened(memory_url, codec=Held()) as value:
        asyncio.run(cancel(value))
