"""Faults that only a real node has, and what the status says of them."""

import json

import pytest

from kiwi_operator.children.names import MOUNTS
from tests.kubelet.cluster import eventually
from tests.kubelet.marks import E2E
from tests.kubelet.store import assert_no_errors

pytestmark = E2E

BALLAST = f"{MOUNTS['claim']}/ballast"


@pytest.fixture(scope="module")
def store(operator, new_store):
    store = new_store("faults")
    store.create(resources={"limits": {"memory": "512Mi"}})
    store.fill()
    return store


def wait_until_degraded(store, reason):
    status = store.wait_until(lambda status: status["Degraded"]["reason"] == reason)
    assert status["Degraded"]["status"] == "True"

    @eventually
    def _():
        events = store.cluster.get("events", f"--field-selector=type=Warning,reason={reason}")
        assert events["items"]

    return status["Degraded"]["message"]


def test_an_edit_whose_pod_would_be_refused_leaves_the_pod_serving(store):
    before = store.incarnation()
    with store.under_load() as seen:
        store.edit(priorityClassName="misspelt")
        status = store.wait_until(lambda status: status["Stalled"]["reason"] == "PodRefused")
        assert "no PriorityClass with name misspelt was found" in status["Stalled"]["message"]
        assert status["Ready"]["status"] == "True"
        store.edit(priorityClassName=None)
        store.wait_until_settled()
    assert_no_errors(seen)
    assert store.incarnation() == before


def test_an_oom_kill_is_reported_and_loses_nothing(store):
    with store.under_load():
        before = store.incarnation()
        # Kiwi is made the kernel's first choice, and then its container runs out of memory.
        program = """
            for process in /proc/[0-9]*; do
                [ "$(cat $process/comm)" != kiwi ] || echo 1000 > $process/oom_score_adj
            done
            for _ in $(seq 64); do (head -c 12M /dev/zero | tail -c 12M | sleep 5) & done; wait
        """
        store.cluster.attempt("exec", store.pod_name, "-c", "kiwi", "--", "sh", "-c", program)
        status = store.wait_until(lambda status: status["Degraded"]["status"] == "True")
        assert wait_until_degraded(store, status["Degraded"]["reason"])
        assert status["Degraded"]["reason"] in ("OutOfMemory", "EngineCrashed")
        store.wait_until_settled()
    assert store.incarnation()["pod"] == before["pod"]


def test_a_full_disk_is_reported_serves_reads_and_recovers(operator, new_store, cluster):
    if not cluster.get("storageclass", "small"):
        pytest.skip("needs a StorageClass `small`, whose volumes have a few hundred MiB")
    store = new_store("full")
    store.create(storage={"size": "100Mi", "storageClassName": "small"})
    store.fill()
    store.run("sh", "-c", f"cat /dev/zero > {BALLAST} || true")
    assert "Grow" in wait_until_degraded(store, "DiskFull")
    assert "error" in store.ask("SET", "more", "data")
    store.assert_intact()
    shown = store.cluster.attempt("kiwi", "status", store.name, "--json")
    assert not json.loads(shown.stdout)["healthy"]

    store.run("rm", BALLAST)
    store.wait_until(lambda status: status["Degraded"]["status"] == "False")
    store.fill()
