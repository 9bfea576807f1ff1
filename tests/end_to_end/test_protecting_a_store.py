"""What users do to stores, by mistake or on purpose, against the real operator and sidecar."""

import pytest

from kiwi_model.refusal import Refusal
from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.demo import sample
from kiwi_sandbox.demo.story import read_every_key
from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.readback import differences
from kiwi_sandbox.sandbox import data_directory, is_ready
from tests.support.anchors import ADOPTING, operator_away


@pytest.mark.slow
def test_recreating_with_another_count_is_refused_until_the_spec_is_corrected(unapplied):
    store = unapplied
    expected = sample.unpack_sample(store.create_claim("kept"))
    spec = ADOPTING | {"deletionProtection": False}
    store.apply(dbInstanceNum=3, **spec)
    store.wait_until_ready()
    store.kubectl("delete", "kiwistore", "orders")
    store.apply(dbInstanceNum=5, **spec)

    status = store.await_stalled("InstanceCountMismatch")
    assert (status.phase, status.manifest.db_instance_num) == ("Refused", 3)
    assert not is_ready(status)
    store.edit(dbInstanceNum=3)
    store.wait_until_ready()
    assert differences(expected, store.read()) == []

    # The demo's last step makes the same comparison, and must be able to fail.
    with store.client() as client:
        client.ask("SET", "\0\0azset:28", "tampered")
    with pytest.raises(Refusal, match="every key to be right; found 1 wrong"):
        read_every_key(store, expected, [])


@pytest.mark.slow
def test_the_operators_own_claim_survives_a_recreation_too(store):
    claim = store.kubectl.get("pvc", "orders-data")["metadata"]["uid"]
    store.edit(deletionProtection=False)
    store.kubectl("delete", "kiwistore", "orders", "--cascade=foreground")
    assert "deletionTimestamp" not in store.kubectl.get("pvc", "orders-data")["metadata"]
    store.apply(dbInstanceNum=7)

    store.await_stalled("InstanceCountMismatch")
    assert store.kubectl.get("pvc", "orders-data")["metadata"]["uid"] == claim
    store.apply(dbInstanceNum=3)
    store.wait_until_ready()
    assert store.has_its_keys()


@pytest.mark.slow
def test_a_refused_pod_stays_up_and_unready_and_says_why(store):
    instance = data_directory(store.claim_directory("orders-data")) / "2"
    aside = store.claim_directory("orders-data").with_name("aside")
    store.edit(stopped=True)
    wait_for("the engine to stop", lambda: not store.engines())
    instance.rename(aside)
    store.replace_pod()
    store.edit(stopped=False)

    status = store.await_stalled("InstanceMissing")
    message = status.condition(ConditionType.STALLED).message
    assert status.condition(ConditionType.READY).message == message
    for part in ("Expected ", "found ", f"{instance.parent.name}/2", "Put "):
        assert part in message
    selector = "--field-selector=type=Warning,reason=InstanceMissing"
    events = wait_for("an Event", lambda: store.kubectl.get("events", selector).get("items"))
    assert events[0]["message"] == message
    assert events[0]["involvedObject"]["name"] == "orders"

    refused = store.pod()["status"]
    assert refused["phase"] == "Running"
    assert [one["ready"] for one in refused["containerStatuses"]] == [False]
    containers = refused["initContainerStatuses"] + refused["containerStatuses"]
    assert [(one["restartCount"], *one["state"]) for one in containers] == [(0, "running")] * 3
    assert store.listeners().keys() & {6379, 9379} == {9379}
    assert not instance.exists()

    aside.rename(instance)
    store.wait_until_ready()
    assert store.has_its_keys()


@pytest.mark.slow
def test_after_a_reshard_a_revert_stalls_and_a_fold_restarts_nothing(store):
    store.apply(dbInstanceNum=3, reshard={"dbInstanceNum": 4})
    status = store.wait_until("to reshard", lambda status: status.last_reshard and is_ready(status))
    assert (status.last_reshard.result, status.manifest.db_instance_num) == ("Finished", 4)
    before = store.processes()

    store.apply(dbInstanceNum=3)
    status = store.await_stalled("SpecOutOfDate")
    assert is_ready(status)
    assert "dbInstanceNum: 4" in status.condition(ConditionType.STALLED).message
    assert store.processes() == before
    assert store.has_its_keys()

    store.replace_pod()
    store.await_ready_pod()
    assert store.has_its_keys()
    before = store.processes()

    store.apply(dbInstanceNum=4)
    status = store.wait_until(
        "to settle",
        lambda status: [one.type for one in status.conditions if one.holds] == ["Ready"],
    )
    assert (status.phase, status.manifest.db_instance_num) == ("Stable", 4)
    assert store.has_its_keys()
    assert store.processes() == before


def test_a_deleted_pod_comes_back_serving_without_the_operator(running, store):
    with operator_away(running):
        store.replace_pod()
        store.await_ready_pod()
        assert store.has_its_keys()


@pytest.mark.slow
def test_a_lost_claim_is_refused_and_so_is_an_empty_replacement(store):
    store.kubectl("delete", "pvc/orders-data", "pod/orders-0")
    status = store.await_stalled("ClaimLost")
    assert status.phase == "Refused"
    assert not is_ready(status)
    assert store.kubectl.get("pvc", "orders-data") == {}

    directory = store.create_claim("orders-data")
    store.edit(storage={"existingClaim": "orders-data"})
    status = store.await_stalled("StoreLost")
    assert not is_ready(status)
    assert list(directory.iterdir()) == []


def test_a_forced_edit_is_stopped_by_deletion_protection(store):
    before = store.processes()
    for command in ("apply", "replace"):
        edited = store.text(dbInstanceNum=4)
        result = store.kubectl.attempt(command, "--force", "-f", "-", stdin=edited)
        assert result.returncode != 0
        assert "spec.deletionProtection" in result.stderr
        assert "spec.reshard" in result.stderr
    assert store.kubectl.get("kiwistore", "orders")["spec"]["dbInstanceNum"] == 3
    assert store.has_its_keys()
    assert store.processes() == before
