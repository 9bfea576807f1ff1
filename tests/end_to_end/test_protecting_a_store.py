"""What users do to stores, by mistake or on purpose, against the real operator and sidecar."""

import json
from contextlib import closing

import psutil
import pytest

from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.demo import sample
from kiwi_sandbox.demo.story import read_every_key
from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sandbox.sandbox import sandbox
from kiwi_sandbox.store import Store, data_directory, is_ready
from kiwi_sandbox.waiting import wait_for
from kiwi_sidecar.refusal import Refusal
from tests.support.cluster import new_namespace

KEYS = {f"key:{number}": f"value {number}" for number in range(20)}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("a sandbox")) as running:
        yield running


@pytest.fixture
def unapplied(running):
    store = Store(running, "orders", new_namespace(running.plane))
    yield store
    store.kubectl("delete", "namespace", store.kubectl.namespace, "--wait=false")


@pytest.fixture
def store(unapplied):
    """New, with three instances and a few keys."""
    apply(unapplied, dbInstanceNum=3)
    unapplied.wait_until_ready()
    with closing(Client(unapplied.address(), password=unapplied.password())) as client:
        for key, value in KEYS.items():
            client.ask("SET", key, value)
    return unapplied


def manifest(store, **spec):
    return json.dumps(store.manifest(**{"storage": {"size": "1Gi"}, **spec}))


def apply(store, **spec):
    store.kubectl("apply", "-f", "-", stdin=manifest(store, **spec))


def read(store):
    return read_server(store.address(), password=store.password())


def has_its_keys(store):
    return {key: entry["value"] for key, entry in read(store).items()} == KEYS


def stalled(store, reason):
    def is_stalled(status):
        condition = status.condition(ConditionType.STALLED)
        return condition and condition.holds and condition.reason == reason

    return store.wait_until(f"to stall with {reason}", is_stalled)


def pod(store):
    return store.kubectl.get("pod", "orders-0")


def listeners(store):
    """The pid behind each port at the pod's address."""
    ip = pod(store)["status"]["podIP"]
    return {
        socket.laddr.port: socket.pid
        for socket in psutil.net_connections("tcp")
        if socket.status == psutil.CONN_LISTEN and socket.laddr.ip == ip
    }


def replace_pod(store):
    old = pod(store)["metadata"]["uid"]
    store.kubectl("delete", "pod", "orders-0", "--wait=false")
    wait_for("a new pod", lambda: pod(store).get("metadata", {}).get("uid", old) != old)


def await_ready_pod(store):
    store.kubectl("wait", "pod/orders-0", "--for=condition=Ready", "--timeout=90s")


def test_recreating_with_another_count_is_refused_until_the_spec_is_corrected(unapplied):
    store = unapplied
    expected = sample.unpack_sample(store.create_claim("kept"))
    spec = {
        "storage": {"existingClaim": "kept"},
        "bootstrap": {"adopt": {"path": sample.DATA_PATH}},
        "deletionProtection": False,
    }
    apply(store, dbInstanceNum=3, **spec)
    store.wait_until_ready()
    store.kubectl("delete", "kiwistore", "orders")
    apply(store, dbInstanceNum=5, **spec)

    status = stalled(store, "InstanceCountMismatch")
    assert (status.phase, status.manifest.db_instance_num) == ("Refused", 3)
    assert not is_ready(status)
    store.edit(dbInstanceNum=3)
    store.wait_until_ready()
    assert differences(expected, read(store)) == []

    # The demo's last step makes the same comparison, and must be able to fail.
    with closing(Client(store.address(), password=store.password())) as client:
        client.ask("SET", "\0\0azset:28", "tampered")
    with pytest.raises(Refusal, match="every key to be right; found 1 wrong"):
        read_every_key(store, expected, [])


def test_the_operators_own_claim_survives_a_recreation_too(store):
    claim = store.kubectl.get("pvc", "orders-data")["metadata"]["uid"]
    store.edit(deletionProtection=False)
    store.kubectl("delete", "kiwistore", "orders")
    apply(store, dbInstanceNum=7)

    stalled(store, "InstanceCountMismatch")
    assert store.kubectl.get("pvc", "orders-data")["metadata"]["uid"] == claim
    apply(store, dbInstanceNum=3)
    store.wait_until_ready()
    assert has_its_keys(store)


def test_a_refused_pod_stays_up_and_unready_and_says_why(store):
    instance = data_directory(store.claim_directory("orders-data")) / "2"
    aside = store.claim_directory("orders-data").with_name("aside")
    store.edit(stopped=True)
    wait_for("the engine to stop", lambda: len(listeners(store)) == 1)
    instance.rename(aside)
    replace_pod(store)
    store.edit(stopped=False)

    status = stalled(store, "InstanceMissing")
    message = status.condition(ConditionType.STALLED).message
    assert status.condition(ConditionType.READY).message == message
    for part in ("Expected ", "found ", f"{instance.parent.name}/2", "Put "):
        assert part in message
    selector = "--field-selector=type=Warning,reason=InstanceMissing"
    events = wait_for("an Event", lambda: store.kubectl.get("events", selector).get("items"))
    assert events[0]["message"] == message
    assert events[0]["involvedObject"]["name"] == "orders"

    refused = pod(store)["status"]
    assert refused["phase"] == "Running"
    assert [one["ready"] for one in refused["containerStatuses"]] == [False]
    containers = refused["initContainerStatuses"] + refused["containerStatuses"]
    assert [(one["restartCount"], *one["state"]) for one in containers] == [(0, "running")] * 2
    assert list(listeners(store)) == [9379]
    assert not instance.exists()

    aside.rename(instance)
    store.wait_until_ready()
    assert has_its_keys(store)


def test_after_a_reshard_a_revert_stalls_and_a_fold_restarts_nothing(store):
    apply(store, dbInstanceNum=3, reshard={"dbInstanceNum": 4})
    status = store.wait_until("to reshard", lambda status: status.last_reshard and is_ready(status))
    assert (status.last_reshard.result, status.manifest.db_instance_num) == ("Finished", 4)
    before = listeners(store)

    apply(store, dbInstanceNum=3)
    status = stalled(store, "SpecOutOfDate")
    assert is_ready(status)
    assert "dbInstanceNum: 4" in status.condition(ConditionType.STALLED).message
    assert listeners(store) == before
    assert has_its_keys(store)

    replace_pod(store)
    await_ready_pod(store)
    assert has_its_keys(store)
    before = listeners(store)
    assert len(before) == 2

    apply(store, dbInstanceNum=4)
    status = store.wait_until(
        "to settle",
        lambda status: [one.type for one in status.conditions if one.holds] == ["Ready"],
    )
    assert (status.phase, status.manifest.db_instance_num) == ("Stable", 4)
    assert has_its_keys(store)
    assert listeners(store) == before


def test_a_deleted_pod_comes_back_serving_without_the_operator(running, store):
    running.operator.kill()
    try:
        replace_pod(store)
        await_ready_pod(store)
        assert has_its_keys(store)
    finally:
        running.operator = running.start_operator()


def test_a_lost_claim_is_refused_and_so_is_an_empty_replacement(store):
    store.kubectl("delete", "pvc/orders-data", "pod/orders-0")
    status = stalled(store, "ClaimLost")
    assert status.phase == "Refused"
    assert not is_ready(status)
    assert store.kubectl.get("pvc", "orders-data") == {}

    directory = store.create_claim("orders-data")
    store.edit(storage={"existingClaim": "orders-data"})
    status = stalled(store, "StoreLost")
    assert not is_ready(status)
    assert list(directory.iterdir()) == []


def test_a_forced_edit_is_stopped_by_deletion_protection(store):
    before = listeners(store)
    for command in ("apply", "replace"):
        edited = manifest(store, dbInstanceNum=4)
        result = store.kubectl.attempt(command, "--force", "-f", "-", stdin=edited)
        assert result.returncode != 0
        assert "spec.deletionProtection" in result.stderr
        assert "spec.reshard" in result.stderr
    assert store.kubectl.get("kiwistore", "orders")["spec"]["dbInstanceNum"] == 3
    assert has_its_keys(store)
    assert listeners(store) == before
