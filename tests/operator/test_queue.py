"""The work queue and the cache that feeds it."""

import asyncio
import time

from kiwi_operator.controller.concurrency import PassLimiter, Priority
from kiwi_operator.controller.queue import Pace, WorkQueue
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Cache, Key

STUCK, OTHER = Key("shop", "stuck"), Key("shop", "other")


def version(number):
    return {"metadata": {"namespace": "shop", "name": "other", "resourceVersion": str(number)}}


def test_a_stuck_store_holds_up_no_other_and_its_wakes_become_one_pass():
    async def scenario():
        passes, release = asyncio.Queue(), asyncio.Event()

        async def reconcile(key):
            passes.put_nowait(key)
            if key == STUCK:
                await release.wait()

        queue = WorkQueue(reconcile)
        queue.wake(STUCK)
        assert await passes.get() == STUCK
        for key in (STUCK, STUCK, STUCK, OTHER):
            queue.wake(key)
        assert await passes.get() == OTHER
        assert queue.longest_pass_seconds > 0
        release.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert (passes.get_nowait(), passes.empty()) == (STUCK, True)

    asyncio.run(scenario())


def test_a_pass_that_fails_is_tried_again_unasked():
    async def scenario():
        outcomes = [RuntimeError("a fault"), Pace.WAITING, None]

        async def reconcile(key):
            if isinstance(outcome := outcomes.pop(0), Exception):
                raise outcome
            return outcome

        WorkQueue(reconcile).wake(OTHER)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert outcomes == []

    asyncio.run(scenario())


def test_an_edit_goes_ahead_of_the_stores_that_wait():
    async def scenario():
        order, limiter = [], PassLimiter(1)
        keys = [Key("shop", str(number)) for number in range(5)]

        async def reconcile(key):
            order.append(key.name)
            await asyncio.sleep(0)
            if key == keys[0]:
                assert limiter.waiting == 4
                queue.wake(keys[3], Priority.EDITED)

        queue = WorkQueue(reconcile, limiter)
        for key in keys:
            queue.wake(key)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert order == ["0", "3", "1", "2", "4"]

    asyncio.run(scenario())


def test_sidecars_that_hang_use_up_no_slot_and_a_closed_queue_does_nothing():
    async def scenario():
        limiter, passes = PassLimiter(1), asyncio.Queue()

        async def reconcile(key):
            if key != OTHER:
                async with limiter.released_if_slow(key):
                    await asyncio.Event().wait()
            passes.put_nowait(key)

        queue = WorkQueue(reconcile, limiter)
        for key in (*(Key("shop", str(number)) for number in range(100)), OTHER):
            queue.wake(key)
        assert await passes.get() == OTHER

        await queue.close()
        queue.wake(OTHER)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        queue.open()
        queue.wake(OTHER)
        assert await passes.get() == OTHER

    asyncio.run(scenario())


def test_sidecars_that_only_seem_slow_let_no_more_passes_in():
    async def scenario():
        limiter, in_flight, most = PassLimiter(2), set(), []

        async def reconcile(key):
            async with limiter.released_if_slow(key):
                in_flight.add(key)
                for _ in range(5):
                    time.sleep(0.02)  # as if the process had little CPU
                    await asyncio.sleep(0)
                most.append(len(in_flight))
                in_flight.remove(key)

        queue = WorkQueue(reconcile, limiter)
        for number in range(4):
            queue.wake(Key("shop", str(number)))
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert (len(most), max(most)) == (4, 2)

    asyncio.run(scenario())


def test_late_news_neither_rolls_an_object_back_nor_revives_it():
    cache = Cache()
    assert cache.note(kinds.POD, version(10))
    assert not cache.note(kinds.POD, version(9))
    assert not cache.note(kinds.POD, version(9), deleted=True)
    assert cache.get(kinds.POD, OTHER)["metadata"]["resourceVersion"] == "10"
    assert cache.note(kinds.POD, version(11), deleted=True)
    assert not cache.note(kinds.POD, version(10))
    assert cache.get(kinds.POD, OTHER) is None


def test_a_list_of_one_namespace_removes_nothing_from_another():
    cache = Cache()
    cache.note(kinds.POD, version(10))

    async def nothing():
        for body in ():
            yield body

    async def gone(namespace):
        return len([body async for body in cache.refresh(kinds.POD, nothing(), namespace)])

    assert [asyncio.run(gone(namespace)) for namespace in ("another", "shop")] == [0, 1]


def test_a_list_does_not_undo_what_was_noted_while_it_was_read():
    cache = Cache()

    async def listing():
        cache.note(kinds.POD, version(11), deleted=True)
        yield version(10)

    async def changes():
        return [body async for body in cache.refresh(kinds.POD, listing())]

    assert asyncio.run(changes()) == []
    assert cache.get(kinds.POD, OTHER) is None
