"""Who may reach a store and its sidecar."""

import json

import pytest
import redis

from kiwi_sandbox.tools import find_engine
from tests.service.pod import PASSWORD, Pod, declaration, intent, metrics_page, reasons
from tests.support.serving import is_listening

ROUTES = [
    ("GET", "report", None),
    ("HEAD", "report", None),
    ("PUT", "declaration", declaration(3)),
    ("PUT", "intent", intent(1, 4)),
    ("POST", "abort", None),
    ("POST", "backup", None),
    ("GET", "destination", None),
    ("GET", "no-such-route", None),
]


@pytest.fixture
def neighbour(tmp_path):
    (tmp_path / "neighbour").mkdir()
    pod = Pod(tmp_path / "neighbour")
    yield pod
    pod.close()


def test_every_route_needs_this_stores_own_token(pod, neighbour):
    neighbour.mount("token", "the-neighbours")
    neighbour.token = "the-neighbours"
    for one in (pod, neighbour):
        one.start(declaration(3))
    assert neighbour.call("GET", "report", token="the-neighbours")[0] == 200

    wrong = [None, "", "a-toke", "a-token2", "the-neighbours", PASSWORD, "\xe9"]
    assert {pod.call(*route, token=token)[0] for route in ROUTES for token in wrong} == {401}
    assert list(pod.claim.iterdir()) == []
    assert not (pod.run.path / "declaration.json").exists()


def test_the_api_needs_the_current_token_and_a_sound_body(pod):
    pod.start(declaration(3))
    status, content = pod.call("PUT", "declaration", declaration(257))
    assert (status, json.loads(content)["reason"]) == (400, "MessageInvalid")
    assert list(pod.claim.iterdir()) == []

    pod.mount("token", "another")
    assert pod.call("GET", "report")[0] == 401
    assert pod.call("GET", "report", token="another")[0] == 200
    pod.mount("token", "\n")
    assert pod.call("GET", "report", token="")[0] == 401
    (pod.folder / "token").unlink()
    assert pod.call("GET", "report", token="")[0] == 401


def test_a_new_pod_with_a_password_that_kiwi_would_misread_starts_no_engine(pod, kiwi_3):
    pod.mount("password", "#hunter2")
    pod.start_with_store(kiwi_3.volume)
    report = pod.await_refusal("PasswordInvalid")
    assert not list(pod.run.path.glob("launch-*"))
    assert "hunter2" not in report.model_dump_json() + pod.output + metrics_page(pod.metrics_port)

    pod.mount("password", PASSWORD)
    engine = pod.await_serving()
    (pod.folder / "password").unlink()
    report = pod.await_report(lambda report: reasons(report) == ["SystemError"])
    assert (report.serving, pod.run.engine_pid) == (True, engine)
    with pytest.raises(redis.AuthenticationError):
        pod.ask("GET", "k", password=None)


@pytest.mark.parametrize("store", ["volume", "routed"])
def test_an_engine_that_ignores_its_password_is_never_ready(pod, store, request):
    engine = find_engine().path
    pod.use_engine(f'grep -v ^requirepass "$2" >"$2.open"; exec "{engine}" -c "$2.open"')
    pod.start_with_store(request.getfixturevalue(store))
    report = pod.await_refusal("EngineFailed")
    assert "answers without the password" in report.refusal.found
    assert not report.serving
    pod.declare(stopped=True)
    assert not is_listening(pod.address)
