"""The connection Secret tells clients only what the router already accepts."""

import json
from datetime import datetime, timedelta

import pytest

from kiwi_model.protocol import revision_of
from kiwi_model.state import Phase
from kiwi_sidecar.control.backups.credentials import Pending
from tests.support.certificates import Issued
from tests.support.releases import RECORDED

pytestmark = pytest.mark.slow

TLS = {"secretRef": {"name": "cert"}}


def enforce(bench, *contents):
    token = bench.secret("orders-token")["token"].encode()
    bench.sidecar.set(in_force=tuple(revision_of(one.encode(), token) for one in contents))


def mounted(bench, name):
    return json.loads(bench.secret("orders-token").get(name, "{}"))


def told(bench):
    return bench.secret("orders-connection")


def test_a_new_password_is_told_only_once_it_works(bench):
    bench.put_secret("mine", {"password": "old"})
    auth = {"passwordSecretRef": {"name": "mine"}, "passwordOverlapSeconds": 3600}
    bench.serve(auth=auth)
    enforce(bench, "old", "")
    bench.put_secret("mine", {"password": "new"})
    bench.until_condition("Reconciling", "ChangingAccess")
    assert mounted(bench, "passwords.json") == {"current": "old", "next": "new", "former": []}
    assert told(bench)["password"] == "old"

    enforce(bench, "old", "new", "")
    bench.until_condition("Reconciling", "Settled")
    assert told(bench)["password"] == "new"
    (former,) = mounted(bench, "passwords.json")["former"]
    began, ends = (datetime.fromisoformat(former[name]) for name in ("replaced_at", "until"))
    assert (former["password"], ends - began) == ("old", timedelta(hours=1))

    bench.apply(auth=auth | {"passwordOverlapSeconds": 0})
    bench.until("its end", lambda: mounted(bench, "passwords.json")["former"] == [])


def test_a_deleted_secret_gets_a_new_password_once_that_works(bench):
    bench.serve()
    old = told(bench)["password"]
    enforce(bench, old, "")
    bench.kubectl("delete", "secret", "orders-connection")
    bench.until_condition("Reconciling", "ChangingAccess")
    new = mounted(bench, "passwords.json")["next"]
    assert told(bench)["password"] == old != new
    enforce(bench, old, new, "")
    bench.until("the new one", lambda: told(bench)["password"] == new)


def test_tls_from_its_start_through_bad_renewals_to_its_end(bench, operator):
    host = f"orders.{bench.kubectl.namespace}.svc"
    first, second = Issued(Issued(), host), Issued(Issued(), "elsewhere.test")
    bench.serve()
    template = bench.template()
    enforce(bench, "")

    bench.apply(tls=TLS)
    assert (
        "no such Secret"
        in bench.until_condition("Stalled", "CertificateInvalid")["Stalled"]["message"]
    )
    assert not bench.mounted()["tls"]

    bench.put_secret("cert", first.secret)
    bench.until_condition("Reconciling", "ChangingAccess")
    assert bench.mounted()["tls"] and told(bench)["url"].startswith("redis://")
    enforce(bench, first.pem)
    assert not bench.until_condition("Reconciling", "Settled").get("warnings")
    assert told(bench)["url"].startswith("rediss://default:")
    assert told(bench)["ca.crt"] == first.issuer.pem

    for bad, cause in (
        (Issued(first.issuer, host, days=(-9, -1)).secret, "expired on"),
        (first.secret | {"tls.key": second.key}, "belongs to another certificate"),
        (None, "no such Secret"),
    ):
        bench.put_secret("cert", bad) if bad else bench.kubectl("delete", "secret", "cert")
        bench.until(cause, lambda cause=cause: cause in json.dumps(bench.status()))
        assert mounted(bench, "certificate.json")["chain"] == first.pem
        assert bench.mounted()["tls"] and told(bench)["url"].startswith("rediss://")

    bench.put_secret("cert", second.secret)
    status = bench.until_condition("Reconciling", "ChangingAccess")
    assert [one["reason"] for one in status["warnings"]] == ["CertificateLacksHost"]
    assert told(bench)["ca.crt"] == first.issuer.pem + second.issuer.pem
    enforce(bench, second.pem)
    bench.until("one authority", lambda: told(bench)["ca.crt"] == second.issuer.pem)

    bench.apply()
    enforce(bench, "")
    bench.until("plain text", lambda: told(bench)["url"].startswith("redis://"))
    assert "ca.crt" not in told(bench) and not mounted(bench, "certificate.json")
    assert bench.template() == template
    shown = json.dumps([bench.status(), bench.events(), bench.mounted()]) + operator.log.read_text()
    assert not any(one.key.splitlines()[1] in shown for one in (first, second))


def test_a_new_store_waits_for_its_certificate(bench):
    bench.apply(tls=TLS)
    bench.until_condition("Stalled", "CertificateInvalid")
    assert not bench.children()
    bench.put_secret("cert", Issued(Issued()).secret)
    bench.until("the StatefulSet", bench.stateful_set)
    assert bench.mounted()["needs"] == ["Tls"] and told(bench)["url"].startswith("rediss://")


def test_the_url_of_a_store_with_a_pinned_sidecar(bench):
    pinned = {"sidecar": {"image": "ours:0.2.0"}}
    bench.put_secret("cert", Issued(Issued()).secret)
    bench.apply(tls=TLS, **pinned)
    bench.until("the StatefulSet", bench.stateful_set)
    assert told(bench)["url"].startswith("rediss://")

    bench.start_pod(RECORDED["reports"]["stopped"])
    bench.apply(**pinned)
    bench.until("plain text", lambda: told(bench)["url"].startswith("redis://"))


def test_no_lost_object_brings_plain_text_back(bench):
    issued = Issued(Issued())
    bench.put_secret("cert", issued.secret)
    bench.serve(tls=TLS)
    enforce(bench, "a certificate that is about to be renewed")
    bench.kubectl("delete", "secret", "orders-connection")
    bench.until("a new Secret", lambda: "Secret/orders-connection" in bench.children())
    assert told(bench)["url"].startswith("rediss://")

    bench.apply(tls=TLS, paused=True)
    bench.until("the pause", bench.status)
    bench.kubectl("delete", "secret/cert", "secret/orders-token", "configmap/orders-declaration")
    bench.apply(tls=TLS)
    bench.until_condition("Stalled", "CertificateInvalid")
    assert bench.mounted()["tls"]


def test_a_start_that_waits_for_the_kubelet_is_no_stall(bench):
    bench.serve()
    bench.sidecar.set(phase=Phase.REFUSED, serving=False, refusal=Pending().finding)
    bench.full_pass()
    assert bench.until_condition("Reconciling", "ChangingAccess")["Stalled"]["status"] == "False"
