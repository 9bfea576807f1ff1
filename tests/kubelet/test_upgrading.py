"""One store lives through an upgrade of the operator, a pin, an uninstall and a reinstall."""

import pytest

from tests.kubelet import images
from tests.kubelet.marks import E2E
from tests.kubelet.store import assert_no_errors

pytestmark = E2E

WITH_ROUTER = {"sidecar": images.OPERATOR, "kiwi": images.KIWI, "router": images.OPERATOR}


@pytest.fixture(scope="module")
def store(release, new_store, previous_source):
    release.install(images.PREVIOUS, source=previous_source)
    store = new_store("upgrade")
    store.create()
    return store


def test_an_upgrade_restarts_no_store_until_it_is_asked_to(store, release):
    before, password = store.incarnation(), store.connection()["password"]
    with store.under_load() as seen:
        release.install()
        status = store.wait_until(lambda status: status["sidecar"]["outdated"])
        store.wait_until_settled()
    assert_no_errors(seen)
    assert status["sidecar"]["image"] == images.PREVIOUS
    assert store.call("ping_by_url")

    with store.under_load():  # the new operator drives the old sidecar
        store.edit(reshard={"dbInstanceNum": 4})
        store.wait_until_settled(4)
    assert store.incarnation() == before

    with store.under_load():
        store.cluster.kubectl("kiwi", "restart", "--outdated")
        store.wait_for_another_pod(before)
        status = store.wait_until_settled()
    assert store.containers() == WITH_ROUTER
    assert not status["sidecar"]["outdated"]
    assert store.connection()["url"].startswith(f"redis://default:{password}@")
    assert store.call("ping_by_url")
    assert store.ask("SELECT", 0) == {"reply": "OK"}  # which Kiwi itself lacks


def test_a_store_that_is_pinned_back_to_0_2_0_serves_without_a_router(store, previous_source):
    if 'version = "0.2.0"' not in (previous_source / "pyproject.toml").read_text():
        pytest.skip("the upgrade does not start from 0.2.0")
    with store.under_load():
        store.edit(sidecar={"image": images.PREVIOUS})
        store.wait_until(lambda status: status["sidecar"]["capabilities"] == ["Backups"])
        store.wait_until_settled()
        before = store.incarnation()
        store.edit(podLabels={"edited": "yes"})
        store.wait_for_another_pod(before)
        store.wait_until_settled()
    assert store.containers() == {"sidecar": images.PREVIOUS, "kiwi": images.KIWI}
    assert store.call("ping_by_url")

    with store.under_load() as seen:
        store.edit(router={"disabledCommands": ["KEYS"]})
        store.wait_until(lambda status: status["Stalled"]["reason"] == "SidecarTooOld")
    assert_no_errors(seen)

    store.edit(sidecar=None)
    store.wait_until_settled()
    assert store.containers() == WITH_ROUTER
    assert "error" in store.ask("KEYS", "*")
    store.edit(router=None)
    store.wait_until_settled()
    store.assert_intact()


def test_a_store_serves_and_restarts_while_the_operator_is_uninstalled(store, release):
    release.install()
    store.wait_until_settled()
    before = store.incarnation()
    with store.under_load() as seen:
        release.uninstall()
    assert_no_errors(seen)
    assert store.incarnation() == before

    with store.under_load():
        store.cluster.kubectl("delete", "pod", store.pod_name)
        store.wait_for_another_pod(before)
        store.wait_until_reachable()

    before = store.incarnation()
    with store.under_load():
        release.install()
        store.edit(reshard={"dbInstanceNum": 2})
        store.wait_until_settled(2)
    assert store.incarnation() == before
