"""Edits and maintenance that go through the kubelet."""

import pytest

from tests.kubelet import images
from tests.kubelet.cluster import PATIENCE_SECONDS, eventually
from tests.kubelet.marks import E2E

pytestmark = E2E


@pytest.fixture(scope="module")
def store(operator, new_store):
    store = new_store("day-two")
    store.create()
    store.fill()
    return store


@pytest.mark.parametrize("container", ["kiwi", "sidecar"])
def test_reverting_a_bad_image_tag_brings_the_store_back(store, container):
    # Never pulled, so that the cluster asks no registry for it.
    bad = {"image": "localhost/kiwi:no-such-tag", "imagePullPolicy": "Never"}
    good = {"image": images.KIWI, "imagePullPolicy": None}
    if container == "sidecar":
        bad, good = {"sidecar": bad}, {"sidecar": None}
    with store.under_load():
        store.edit(**bad)
        status = store.wait_until(lambda status: status["Stalled"]["status"] == "True")
        assert status["Stalled"]["reason"] == "ContainerFailing"
        assert "no-such-tag" in status["Stalled"]["message"]
        assert status["Ready"]["status"] == "False"
        store.edit(**good)
        store.wait_until_settled()


def test_a_reshard_goes_on_after_its_node_is_drained(store):
    node, before = store.pod()["spec"]["nodeName"], store.incarnation()
    with store.under_load():
        store.edit(reshard={"dbInstanceNum": 4, "rateLimit": "1Ki"})
        store.wait_until(lambda status: status["phase"] == "Copying")
        try:
            store.cluster.kubectl(
                "drain",
                node,
                "--delete-emptydir-data",
                f"--pod-selector=kiwistore.io/store={store.name}",  # the application stays
                f"--timeout={PATIENCE_SECONDS}s",
            )
            store.wait_for_another_pod(before)
            status = store.wait_until(lambda status: "schedul" in status["Ready"]["message"])
            assert status["Ready"]["status"] == "False"
        finally:
            store.cluster.kubectl("uncordon", node)
        store.edit(reshard={"rateLimit": None})
        store.wait_until_settled(4)


def test_a_new_password_reaches_kiwi_with_no_new_pod(store):
    before, old, new = store.incarnation(), store.connection()["password"], "n3w-Pa55word"
    store.cluster.apply("Secret", "own-password", stringData={"password": f"{new}\n"})
    store.edit(auth={"passwordSecretRef": {"name": "own-password"}})

    @eventually
    def _():
        told = store.connection()["password"]
        if store.ask("PING", password=told) != {"reply": "PONG"}:
            assert store.connection()["password"] == told  # or else it has just changed
            pytest.fail("the connection Secret has a password that does not work")
        assert told == new

    @eventually
    def _():
        assert "error" in store.ask("PING", password=old)

    store.wait_until_settled()
    assert store.incarnation() == before
    store.assert_intact()


def test_a_store_that_is_deleted_and_applied_again_has_its_data(store):
    spec = store.cluster.get("kiwistore", store.name)["spec"]
    store.edit(deletionProtection=False)
    store.cluster.kubectl("delete", "kiwistore", store.name)

    @eventually
    def _():
        assert not store.pod()

    store.create(**spec)
    store.assert_intact()
