"""A reshard under checked writes, with no operator, with two, and with a pod edit in the way."""

from contextlib import contextmanager

import pytest

from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.demo import sample
from kiwi_sandbox.processes import wait_for
from tests.support.anchors import ADOPTING, FollowingWorkload, operator_away

pytestmark = pytest.mark.slow

SLOW_COPY = "512Ki"


@pytest.fixture
def store(unapplied):
    return unapplied


@contextmanager
def checked_writes(store):
    """On the sample's keys in three instances. Every key is read back at the end."""
    existing = sample.unpack_sample(store.create_claim("kept"))
    store.apply(dbInstanceNum=3, **ADOPTING)
    store.wait_until_ready()
    with FollowingWorkload(store, seed=1, writers=4, existing=existing) as load:
        load.wait_for_writes(200)
        yield load
        load.wait_for_writes(200)
    assert load.differences(store.read()) == []


def on_disk(store):
    state = store.on_disk("kept")
    return state.phase, state.topology.db_instance_num


def start_slow_reshard(store, count):
    store.edit(reshard={"dbInstanceNum": count, "rateLimit": SLOW_COPY})
    store.wait_until("to copy", lambda status: status.phase == "Copying")


def outcomes(store):
    events = store.kubectl.get("events", "--sort-by=.metadata.resourceVersion")["items"]
    return [event["reason"] for event in events if event["reason"].startswith("Reshard")]


def test_the_switch_is_made_while_the_operator_is_stopped(running, store):
    with checked_writes(store):
        pod = store.pod_uid()
        start_slow_reshard(store, 4)
        with operator_away(running):
            assert on_disk(store) == ("Copying", 3)
            wait_for("the reshard to end", lambda: on_disk(store) == ("Stable", 4))
            assert store.kubectl.get("kiwistore", "orders")["status"]["phase"] == "Copying"
            assert store.read()
        assert store.await_settled(4).last_reshard.result == "Finished"
    assert (outcomes(store), store.pod_uid()) == (["ReshardFinished"], pod)


def test_two_operators_make_each_reshard_and_each_abort_once(running, store):
    with running.start_operator("second-operator") as second:
        wait_for("the second operator to start", lambda: "Watching" in second.log.read_text())
        with checked_writes(store):
            pod = store.pod_uid()
            store.edit(reshard={"dbInstanceNum": 4})
            store.await_settled(4)

            start_slow_reshard(store, 7)
            store.edit(dbInstanceNum=4, reshard=None)
            assert store.await_settled(4).last_reshard.result == "Aborted"

            store.edit(reshard={"dbInstanceNum": 2})
            store.await_settled(2)
        running.plane.check_running()
    assert outcomes(store) == ["ReshardFinished", "ReshardAborted", "ReshardFinished"]
    assert (on_disk(store), store.pod_uid()) == (("Stable", 2), pod)
    assert "Traceback" not in running.operator.log.read_text() + second.log.read_text()


def test_a_new_image_replaces_the_pod_only_after_the_reshard(store):
    def is_held(status):
        return status.condition(ConditionType.RECONCILING).reason == "WaitingForReshard"

    with checked_writes(store):
        pod = store.pod_uid()
        start_slow_reshard(store, 4)
        store.edit(image="kiwi:next")
        store.wait_until("to hold the edit back", is_held)
        assert store.pod_uid() == pod
        store.edit(reshard={"rateLimit": None})
        assert store.await_settled(4).last_reshard.result == "Finished"
    assert store.pod()["spec"]["initContainers"][-1]["image"] == "kiwi:next"


def test_a_store_goes_to_redis_routing_and_moves_slots_unnoticed(store):
    with checked_writes(store) as load:
        pod = store.pod_uid()
        store.edit(reshard={"routing": "Redis"})
        waiting = store.wait_until("to wait", lambda one: one.reshard and one.reshard.waiting_for)
        store.edit(reshard={"approvedPlan": waiting.reshard.plan.digest})
        store.wait_until(
            "to switch", lambda one: one.manifest.routing == "Redis" and not one.reshard
        )

        store.edit(routing="Redis", reshard={"dbInstanceNum": 4})
        assert [one.slots for one in store.await_settled(4).instances] == [4096] * 4
        store.edit(reshard={"slots": [{"first": 0, "last": 99, "instance": 4}]})
        store.await_stalled("SlotChoiceInvalid")
        store.edit(reshard={"slots": [{"first": 0, "last": 99, "instance": 2}]})
        moved = store.wait_until("to move", lambda one: one.instances[2].pinned_slots)
        assert [one.slots for one in moved.instances] == [3996, 4096, 4196, 4096]
        assert "0-99" in moved.instances[2].ranges
        store.await_settled(4)
    assert (load.unanswered, store.pod_uid()) == (0, pod)
