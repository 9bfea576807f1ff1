"""Certificates and passwords that change under a serving store."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from kiwi_model.protocol import revision_of
from tests.service.pod import PASSWORD, TOKEN, reasons
from tests.support.certificates import Issued, serial_of
from tests.support.routing import Wire
from tests.support.serving import is_listening, serving, wait_until
from tests.support.volumes import KIWI_STORE

pytestmark = pytest.mark.slow

AUTHORITY = Issued()
FIRST, SECOND = Issued(AUTHORITY), Issued(AUTHORITY)


def served(address):
    with Wire(address, AUTHORITY.trusted()) as wire:
        return serial_of(wire.socket)


def test_run_renews_and_keeps_the_last_good_certificate(volume, tmp_path):
    chain, key = FIRST.write(tmp_path)
    with (
        serving(volume, 3, options=["--tls-cert", chain, "--tls-key", key]) as service,
        Wire(service.address, AUTHORITY.trusted()) as wire,
    ):
        assert wire.ask("SET", "k", "v") == b"+OK\r\n"
        for spoil, cause in (
            (lambda: chain.write_text(SECOND.pem), "belongs to another"),
            (lambda: Issued(AUTHORITY, days=(-9, -1)).write(tmp_path), "expired on"),
            (chain.unlink, "the certificate is missing"),
        ):
            spoil()
            service.await_report(lambda report, cause=cause: cause in str(report.warnings))
            assert served(service.address) == FIRST.serial
        SECOND.write(tmp_path)
        wait_until(lambda: served(service.address) == SECOND.serial, "the renewal")
        assert wire.ask("GET", "k") == b"$1\r\nv\r\n"
        assert "rediss://" in service.output and "expired on" in service.output


def test_run_refuses_a_bad_certificate(volume, tmp_path):
    chain, key = Issued(AUTHORITY, days=(-9, -1)).write(tmp_path)
    for options, cause in (
        (["--tls-cert", chain, "--tls-key", key], f"Correct {chain} or {key}."),
        (["--tls-cert", chain], "needs both"),
    ):
        command = [*KIWI_STORE, "run", volume, "--instances=3", "--port=7379", *options]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert ended.returncode and cause in " ".join(ended.stderr.split())


def test_a_pod_never_opens_its_port_without_the_declared_tls(pod, volume):
    pod.start_with_store(volume, tls=True)
    pod.await_refusal("CredentialsPending")
    assert not is_listening(pod.address)
    pod.mount("certificate.json", FIRST.checked().model_dump_json())
    engine = pod.await_serving()
    assert revision_of(FIRST.pem.encode(), TOKEN.encode()) in pod.report().in_force

    (pod.folder / "certificate.json").unlink()
    pod.kill_sidecar_container()
    pod.kill_router_container()
    pod.start_router()
    pod.start_sidecar()
    assert (pod.await_serving(), served(pod.address)) == (engine, FIRST.serial)


def test_only_an_open_port_goes_on_in_plain_text_until_the_certificate_comes(pod, volume):
    pod.start_with_store(volume)
    pod.await_serving()
    pod.declare(tls=True)
    pod.await_warning("CredentialsPending")
    assert pod.accepts(PASSWORD)

    pod.declare(stopped=True)
    pod.await_report(lambda r: r.declaration.stopped and not is_listening(pod.address))
    pod.declare(tls=True)
    assert not pod.await_report(lambda r: r.refusal or r.serving).serving
    pod.mount("certificate.json", FIRST.checked().model_dump_json())
    pod.await_serving()
    assert served(pod.address) == FIRST.serial


def test_both_passwords_work_for_the_stated_time(pod, volume):
    pod.start_with_store(volume, password_overlap_seconds=3600)
    pod.await_serving()
    now = datetime.now(UTC)
    former = {"password": "old", "replaced_at": now, "until": now + timedelta(hours=1)}
    pod.mount("passwords.json", json.dumps({"current": "new", "former": [former]}, default=str))
    report = pod.await_report(lambda r: revision_of(b"new", TOKEN.encode()) in r.in_force)
    assert reasons(report) == ["FormerPasswordAccepted"]
    assert pod.accepts("new") and pod.accepts("old")

    pod.declare()
    wait_until(lambda: not pod.accepts("old"), "the overlap to end")
    assert pod.accepts("new") and not reasons(pod.report())
