"""`kubectl kiwi`, through a real kubelet's `exec`."""

import json

import pytest

from tests.kubelet.marks import E2E

pytestmark = E2E


@pytest.fixture(scope="module")
def store(operator, new_store):
    store = new_store("plugin")
    store.create()
    store.fill()
    return store


def test_a_plan_is_made_approved_and_watched_to_its_end(store):
    digest = store.plugin("plan", "--to=4")["plan"]["digest"]
    with store.under_load():
        store.plugin("reshard", "--to=4", "--approval=manual")
        store.wait_until(lambda status: status["Resharding"]["reason"] == "AwaitingApproval")
        store.plugin("approve", digest, "--watch")
        assert store.live_status()["db_instance_num"] == 4
    store.wait_until_settled(4)
    store.plugin("reshard", "--fold")
    spec = store.cluster.get("kiwistore", store.name)["spec"]
    assert (spec["dbInstanceNum"], spec.get("reshard")) == (4, None)


def test_an_abort_leaves_the_store_as_it_was(store):
    count = store.wait_until_settled()["manifest"]["dbInstanceNum"]
    with store.under_load():
        store.plugin("reshard", "--to=7", "--rate-limit=1Ki")
        store.wait_until(lambda status: status["phase"] == "Copying")
        store.plugin("abort")
        status = store.wait_until_settled(count)
    assert status["lastReshard"]["result"] == "Aborted"


def test_an_audit_of_a_serving_store_finds_every_key_in_its_place(store):
    assert store.plugin("audit")["hidden_keys"] == 0


def test_a_restart_replaces_the_pod(store):
    before = store.incarnation()
    store.plugin("restart", "--watch")
    assert store.incarnation()["pod"] != before["pod"]
    store.wait_until_settled()
    store.assert_intact()


def test_status_comes_from_the_pod_while_the_operator_is_down(store, operator):
    operator.scale(0)
    try:
        assert store.plugin("status")["live"]["serving"]
        store.cluster.kubectl("scale", "statefulset", store.name, "--replicas=0")
        store.cluster.kubectl("wait", "pod", store.pod_name, "--for=delete", "--timeout=5m")
        result = store.cluster.attempt("kiwi", "status", store.name, "--json")
        assert result.returncode != 0
        assert not json.loads(result.stdout)["healthy"]
    finally:
        store.cluster.kubectl("scale", "statefulset", store.name, "--replicas=1")
        operator.scale(1)
    store.wait_until_settled()
    store.assert_intact()
