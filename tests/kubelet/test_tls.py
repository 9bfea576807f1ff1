"""TLS through the Service, with certificates that the kubelet brings into the pod."""

import pytest

from tests.kubelet.cluster import eventually
from tests.kubelet.marks import E2E
from tests.support.certificates import Issued

pytestmark = E2E

AUTHORITY = Issued()


def issue(store, **terms):
    certificate = Issued(AUTHORITY, f"{store.name}.{store.cluster.namespace}.svc", **terms)
    store.cluster.apply("Secret", "tls", type="kubernetes.io/tls", stringData=certificate.secret)
    return certificate.serial


@pytest.fixture(scope="module")
def store(operator, new_store):
    store = new_store("tls")
    issue(store)
    store.create(tls={"secretRef": {"name": "tls"}})
    return store


def test_only_tls_is_served_and_the_plugin_needs_none(store):
    assert store.connection()["url"].startswith("rediss://")
    assert store.call("ping_by_url") is True
    assert "error" in store.ask("PING", url="redis://")
    assert store.cluster.kubectl("kiwi", "cli", store.name, "PING").strip() == "PONG"


def test_a_renewal_under_load_and_then_a_bad_one(store):
    before = store.incarnation()
    with store.application() as call:
        first = call("served_serial")
        call("start_counting", 4)
        call("start_witness")
        renewed = issue(store)

        @eventually
        def _():
            assert call("served_serial") == renewed != first

        store.wait_until_settled()
        issue(store, days=(-9, -1))
        status = store.wait_until(lambda one: one["Stalled"]["reason"] == "CertificateInvalid")
        assert "expired on" in status["Stalled"]["message"]
        assert (status["Ready"]["status"], call("served_serial")) == ("True", renewed)
        assert call("stop_witness") == {"lasting": [], "new": []}
        for counter in call("stop_counting"):
            assert counter["end"] is None and counter["acknowledged"] > 0
            assert call("ask", "GET", counter["key"]) == {"reply": str(counter["acknowledged"])}
    assert store.incarnation() == before

    store.cluster.kubectl("delete", "pod", store.pod_name)
    store.wait_for_another_pod(before)
    store.wait_until_reachable()
    assert store.call("served_serial") == renewed
