"""Reshards and crashes under load, in both routings. Each test checks every acknowledged write."""

import pytest

from kiwi_operator.children.names import MOUNTS
from tests.kubelet import images
from tests.kubelet.cluster import eventually
from tests.kubelet.marks import E2E
from tests.kubelet.store import assert_no_errors

pytestmark = E2E

# A failpoint in each phase, and one on each side of the commit.
MOMENTS = (
    "snapshot-taken",
    "generation-created",
    "verified",
    "drained",
    "commit-confirmed",
    "entered-Cleaning",
)

CONTROL_PROCESS = """
import psutil
(control,) = (child for child in psutil.Process(1).children() if "--claim" in child.cmdline())
print(control.pid)
"""


@pytest.fixture(scope="module", params=["Kiwi", "Redis"])
def routing(request):
    return request.param


@pytest.fixture(scope="module")
def store(operator, new_store, routing):
    store = new_store(routing.lower())
    store.create(routing=routing, sidecar={"image": images.WITH_FAILPOINTS})
    return store


def one_more_instance(store):
    count = store.wait_until_settled()["manifest"]["dbInstanceNum"] + 1
    store.edit(reshard={"dbInstanceNum": count})
    return count


def test_a_reshard_restarts_no_container_and_compiles_nothing(store, routing, note):
    before = store.incarnation()
    with store.under_load() as seen:
        status = store.wait_until_settled(one_more_instance(store))
    note(f"The switch paused {routing} routing for {status['lastReshard']['pauseSeconds']} s")
    assert store.incarnation() == before
    assert store.run("find", MOUNTS["scratch"], "-name", "*.nb[ic]") == ""
    assert_no_errors(seen)


def test_clients_see_no_error_when_the_sidecar_is_killed(store):
    before = store.incarnation()
    with store.under_load() as seen:
        for _ in range(3):
            killed = eventually(lambda: store.python(CONTROL_PROCESS))
            store.run("sh", "-c", f"kill -KILL {killed}")
            wait_for_sidecar(store)
            assert store.python(CONTROL_PROCESS) != killed
    assert_no_errors(seen)
    assert store.incarnation() == before


def test_a_restart_of_the_sidecars_container_drops_no_client_and_changes_no_endpoint(store):
    def ready_addresses():
        slices = store.cluster.get("endpointslices", f"-l=kubernetes.io/service-name={store.name}")
        endpoints = [one for item in slices["items"] for one in item["endpoints"]]
        return [one["addresses"] for one in endpoints if one["conditions"]["ready"]]

    before, addresses, seen_addresses = store.incarnation(), ready_addresses(), []
    with store.under_load() as seen:
        for _ in range(2):  # the second time, the kubelet backs off for 10 s
            store.restart_container(
                "sidecar", meanwhile=lambda: seen_addresses.append(ready_addresses())
            )
            wait_for_sidecar(store)
        store.wait_until_settled()
    assert store.incarnation() | {"sidecar": before["sidecar"]} == before
    assert_no_errors(seen)
    assert addresses
    assert all(one == addresses for one in seen_addresses)


def test_a_reshard_ends_though_the_pod_is_deleted_in_each_phase(store):
    store.run("touch", *(f"{images.FAILPOINTS}/{moment}" for moment in MOMENTS))
    with store.under_load():
        count = one_more_instance(store)
        for moment in MOMENTS:
            reached = f"{images.FAILPOINTS}/{moment}.reached"
            eventually(lambda reached=reached: store.run("test", "-e", reached))
            before = store.incarnation()
            store.cluster.kubectl("delete", "pod", store.pod_name, "--grace-period=1")
            store.wait_for_another_pod(before)
        status = store.wait_until_settled(count)
    assert status["lastReshard"]["result"] == "Finished"


def wait_for_sidecar(store):
    @eventually
    def _():
        assert store.live_status()["serving"]
