"""`kubectl exec` and `kubectl logs` reach a container, and nothing else reaches the node."""

import http.client
import ssl
import subprocess

import pytest

from kiwi_sandbox.processes import wait_for
from tests.support.cluster import new_namespace

SCRIPT = """
echo run >> "/work/runs"
printf "start "; wc -l < "/work/runs"; echo second >&2
trap exit TERM
until rm "/work/quit" 2>/dev/null; do sleep 0.2; done
echo bye
"""


def start_pod(plane):
    kubectl = new_namespace(plane)
    container = {
        "name": "main",
        "image": "any",
        "command": ["sh", "-c", SCRIPT],
        "env": [{"name": "WORD", "value": "kiwi"}],
        "volumeMounts": [{"name": "work", "mountPath": "/work"}],
    }
    spec = {"containers": [container], "volumes": [{"name": "work", "emptyDir": {}}]}
    kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec})
    wait_for("the pod's output", lambda: "second" in kubectl.attempt("logs", "app").stdout)
    return kubectl


@pytest.fixture(scope="module")
def app(plane):
    kubectl = start_pod(plane)
    yield kubectl
    kubectl("delete", "pod", "app", "--wait=false")


def test_a_command_has_the_containers_mounts_and_variables_and_gives_its_status(app):
    script = 'cat "/work/runs"; echo "$WORD $1" >&2; cat; exit 7'
    result = app.attempt("exec", "app", "--", "sh", "-c", script, "sh", "$(WORD) $$ 0.0.0.0")
    assert (result.returncode, result.stdout) == (7, "run\n")
    assert result.stderr.startswith("kiwi $(WORD) $$ 0.0.0.0\n")


def test_much_input_and_output_arrive_whole(app):
    text = "".join(f"{number}\n" for number in range(300_000))
    assert app("exec", "-i", "app", "--", "cat", stdin=text) == text


def test_an_unknown_command_is_named(app):
    result = app.attempt("exec", "app", "--", "no-such-program")
    assert result.returncode == 127
    assert "no-such-program" in result.stderr


def test_logs_are_by_run_and_a_command_ends_with_its_container(plane):
    kubectl = start_pod(plane)
    assert kubectl("logs", "app", "--tail=1") == "second\n"
    assert "no previous run" in kubectl.attempt("logs", "app", "--previous").stderr
    follow = [kubectl.program, "logs", "app", "-f", "-n", kubectl.namespace]
    environment = {"KUBECONFIG": kubectl.kubeconfig, "HOME": plane.private}
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True, env=environment) as follower:
        assert follower.stdout.readline() == "start 1\n"
        guest = kubectl.attempt("exec", "app", "--", "sh", "-c", "touch '/work/quit'; sleep 999")
        assert guest.returncode == 137
        assert follower.stdout.read() == "second\nbye\n"
    wait_for("a second run", lambda: kubectl("logs", "app") == "start 2\nsecond\n")
    assert kubectl("logs", "app", "--previous") == "start 1\nsecond\nbye\n"
    kubectl("delete", "pod", "app", "--wait=false")


def test_the_node_answers_only_the_api_servers_certificate(plane, app):
    port = app.get("node", "sandbox")["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]

    def read_log(certificate):
        tls = ssl.create_default_context(cafile=plane.certificate)
        if certificate:
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        connection = http.client.HTTPSConnection(plane.network.node, port, context=tls)
        try:
            connection.request("GET", f"/containerLogs/{app.namespace}/app/main")
            return connection.getresponse().read()
        finally:
            connection.close()

    assert read_log(plane.node_caller_certificate) == b"start 1\nsecond\n"
    for other in (None, plane.certificate):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            read_log(other)
