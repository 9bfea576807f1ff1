"""One store lives through an upgrade of the operator, an uninstall and a reinstall."""

import pytest

from tests.kubelet import images
from tests.kubelet.marks import E2E
from tests.kubelet.store import assert_no_errors

pytestmark = E2E


@pytest.fixture(scope="module")
def store(release, new_store, previous_source):
    release.install(images.PREVIOUS, source=previous_source)
    store = new_store("upgrade")
    store.create()
    return store


def test_an_upgrade_restarts_no_store_until_it_is_asked_to(store, release):
    before = store.incarnation()
    with store.under_load() as seen:
        release.install()
        status = store.wait_until(lambda status: status["sidecar"]["outdated"])
        store.wait_until_settled()
    assert_no_errors(seen)
    assert status["sidecar"]["image"] == images.PREVIOUS

    with store.under_load():  # the new operator drives the old sidecar
        store.edit(reshard={"dbInstanceNum": 4})
        store.wait_until_settled(4)
    assert store.incarnation() == before

    with store.under_load():
        store.cluster.kubectl("kiwi", "restart", "--outdated")
        store.wait_for_another_pod(before)
        status = store.wait_until_settled()
    assert store.pod()["spec"]["initContainers"][0]["image"] == images.OPERATOR
    assert not status["sidecar"]["outdated"]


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
