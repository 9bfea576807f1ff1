"""The node does what a kubelet, a scheduler and a provisioner would."""

import socket
from pathlib import Path

import psutil
import pytest

from kiwi_sandbox.processes import wait_for

ECHO_SERVER = """
import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
while True:
    server.accept()[0].sendall(b"hello")
"""
IDLE = "trap exit TERM; sleep 1000 & wait"


def resource(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def shell(script, *arguments, name="main", **fields):
    command = ["sh", "-c", script, "sh"]
    return {"name": name, "image": "any", "command": command, "args": arguments, **fields}


def pod(*containers, **spec):
    manifest = resource("Pod", "app", spec={"containers": containers, **spec})
    manifest["metadata"]["labels"] = {"app": "app"}
    return manifest


def claim(name, size="1Gi"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return resource("PersistentVolumeClaim", name, spec=spec)


def await_value(kubectl, target, path, value):
    kubectl("wait", target, f"--for=jsonpath={{{path}}}={value}", "--timeout=60s")


def await_ready(kubectl):
    kubectl("wait", "pod/app", "--for=condition=Ready", "--timeout=60s")


@pytest.fixture
def log(plane, kubectl):
    def read(lines, *, container="main", pod="app"):
        path = plane.logs / "pods" / kubectl.namespace / pod / f"{container}.log"
        wait_for(f"{lines} lines", lambda: path.exists() and path.read_text().count("\n") >= lines)
        return path.read_text().splitlines()

    return read


def test_variables_are_resolved_and_expanded_but_a_secret_stays_text(kubectl, log):
    secret = "0.0.0.0 /work $(NAME) $$"
    env = [
        {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "words", "key": "word"}}},
        {"name": "JOINED", "value": "$(NAME)-$(LATER)"},
        {"name": "LATER", "value": "late"},
    ]
    arguments = ["$(WORD)", "$(JOINED)", "$$(NAME)", "0.0.0.0:1", "10.0.0.0", "/workshop", "a/work"]
    mounts = [{"name": "work", "mountPath": "/work"}]
    kubectl.apply(
        resource("Secret", "words", stringData={"word": secret}),
        pod(
            shell(r'printf "%s\n" "$@"', *arguments, env=env, volumeMounts=mounts),
            volumes=[{"name": "work", "emptyDir": {}}],
            restartPolicy="Never",
        ),
    )
    await_value(kubectl, "pod/app", ".status.phase", "Succeeded")
    ip = kubectl.get("pod/app")["status"]["podIP"]
    assert ip.startswith("127.")
    assert log(7) == [secret, "app-$(LATER)", "$(NAME)", f"{ip}:1", *arguments[4:]]


def test_a_pod_waits_for_its_config_map_and_then_sees_changes(kubectl, log):
    script = 'cat "$1/a"; until [ -e "$1/b" ]; do sleep 0.1; done; cat "$1/b"; ls "$1"; ' + IDLE
    mounts = [{"name": "settings", "mountPath": "/etc/settings"}]
    kubectl.apply(
        pod(
            shell(script, "/etc/settings", volumeMounts=mounts),
            volumes=[{"name": "settings", "configMap": {"name": "settings"}}],
        )
    )
    message = ".status.containerStatuses[0].state.waiting.message"
    await_value(kubectl, "pod/app", message, "configmaps/settings not found")
    kubectl.apply(resource("ConfigMap", "settings", data={"a": "first\n"}))
    assert log(1) == ["first"]
    kubectl.apply(resource("ConfigMap", "settings", data={"b": "second\n"}))
    assert log(3) == ["first", "second", "b"]


def test_containers_start_and_stop_in_order(kubectl, log, tmp_path):
    diary = tmp_path / "diary"

    def noting(name, **fields):
        script = f"trap 'echo stop {name} >>{diary}; exit' TERM; echo {name} >>{diary}; echo; "
        return shell(script + "sleep 1000 & wait", name=name, **fields)

    started = {"exec": {"command": ["grep", "sidecar", str(diary)]}}
    init = [
        shell(f"sleep 0.3; echo init >>{diary}", name="init"),
        noting("sidecar", restartPolicy="Always", startupProbe=started),
    ]
    kubectl.apply(pod(noting("main"), initContainers=init))
    log(1)
    kubectl("delete", "pod/app")
    assert diary.read_text().splitlines() == [
        "init",
        "sidecar",
        "main",
        "stop main",
        "stop sidecar",
    ]


def test_a_container_that_exits_is_restarted_without_its_children(kubectl, log):
    kubectl.apply(pod(shell("setsid sleep 1000 & echo $!; [ -e ran ] && wait; touch ran; exit 7")))
    first, second = map(int, log(2))
    assert not psutil.pid_exists(first)
    await_value(kubectl, "pod/app", ".status.containerStatuses[0].restartCount", 1)
    status = kubectl.get("pod/app")["status"]["containerStatuses"][0]
    assert status["lastState"]["terminated"]["exitCode"] == 7
    assert psutil.pid_exists(second)


def test_a_container_that_ignores_sigterm_is_killed_after_the_grace_period(kubectl, log):
    script = "trap '' TERM; sleep 1000 & echo $!; wait"
    kubectl.apply(pod(shell(script), terminationGracePeriodSeconds=1))
    (pid,) = log(1)
    kubectl("delete", "pod/app")
    assert not psutil.pid_exists(int(pid))


def test_readiness_follows_the_probe(kubectl, tmp_path):
    flag = tmp_path / "flag"
    probe = {"exec": {"command": ["ls", str(flag)]}, "periodSeconds": 1, "failureThreshold": 1}
    flag.touch()
    kubectl.apply(pod(shell(IDLE, readinessProbe=probe)))
    await_ready(kubectl)
    flag.unlink()
    kubectl("wait", "pod/app", "--for=condition=Ready=False")
    kubectl("delete", "pod/app")


def test_a_container_that_fails_its_liveness_probe_is_restarted(kubectl, log):
    probe = {"httpGet": {"port": 8080, "path": "/absent"}, "periodSeconds": 1}
    server = shell(
        'echo "$MY_WORD"; exec python -m http.server --bind 0.0.0.0 8080',
        ports=[{"containerPort": 8080}],
        envFrom=[{"prefix": "MY_", "configMapRef": {"name": "words"}}],
        startupProbe={"httpGet": {"port": 8080}},
        livenessProbe={**probe, "failureThreshold": 1},
    )
    kubectl.apply(resource("ConfigMap", "words", data={"WORD": "hello"}), pod(server))
    exit_code = ".status.containerStatuses[0].lastState.terminated.exitCode"
    await_value(kubectl, "pod/app", exit_code, 137)
    assert log(1)[0] == "hello"
    assert any('"GET /absent HTTP/1.1" 404' in line for line in log(1))
    kubectl("delete", "pod/app")


def test_a_service_reaches_its_pod_even_if_another_program_has_the_port(kubectl):
    with socket.socket() as other_program:
        other_program.bind(("0.0.0.0", 0))  # holds the port, and never listens
        port = other_program.getsockname()[1]
        server = {
            "name": "main",
            "image": "any",
            "command": ["python", "-c", ECHO_SERVER, "0.0.0.0", str(port)],
            "ports": [{"name": "echo", "containerPort": port}],
            "readinessProbe": {"tcpSocket": {"port": "echo"}},
        }
        spec = {"selector": {"app": "app"}, "ports": [{"port": port, "targetPort": "echo"}]}
        kubectl.apply(resource("Service", "echo", spec=spec), pod(server))
        await_ready(kubectl)
        service = kubectl.get("service/echo")
        address = service["metadata"]["annotations"][f"sandbox.kiwistore.io/port-{port}"]
        host, moved = address.split(":")
        assert host == service["spec"]["clusterIP"]
        with socket.create_connection((host, int(moved))) as connection:
            assert connection.recv(5) == b"hello"


def test_a_claim_outlives_pods_grows_and_goes_with_its_data(kubectl, log):
    mounts = [{"name": "data", "mountPath": "/data"}]
    script = 'echo run >>"$1"; wc -l <"$1"; ' + IDLE
    template = pod(
        shell(script, "/data/runs", volumeMounts=mounts),
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    )
    spec = {
        "selector": {"matchLabels": {"app": "app"}},
        "template": {"metadata": {"labels": {"app": "app"}}, "spec": template["spec"]},
    }
    kubectl.apply({**resource("StatefulSet", "app", spec=spec), "apiVersion": "apps/v1"})
    kubectl.apply(claim("data"))
    assert log(1, pod="app-0") == ["1"]
    kubectl("delete", "pod/app-0")
    assert log(2, pod="app-0") == ["1", "2"]

    kubectl.apply(claim("data", "2Gi"))
    await_value(kubectl, "pvc/data", ".status.capacity.storage", "2Gi")

    volume = kubectl.get("pv", kubectl.get("pvc/data")["spec"]["volumeName"])
    directory = Path(volume["spec"]["hostPath"]["path"])
    assert (directory / "runs").read_text() == "run\nrun\n"
    kubectl("delete", "statefulset/app", "pvc/data")
    wait_for("the claim's directory to go", lambda: not directory.exists())


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (
            pod({"name": "main", "image": "any"}),
            "the sandbox pulls no image, so the container needs a command",
        ),
        (
            pod(shell(IDLE), volumes=[{"name": "host", "hostPath": {"path": "/nowhere"}}]),
            "the sandbox does not support the kind of volume host",
        ),
    ],
)
def test_a_pod_that_the_sandbox_cannot_run_says_why(kubectl, manifest, message):
    kubectl.apply(manifest)
    await_value(kubectl, "pod/app", ".status.containerStatuses[0].state.waiting.message", message)
    assert kubectl.get("pod/app")["status"]["phase"] == "Pending"


def test_the_control_plane_is_closed_to_other_users_and_machines(plane):
    listeners = [
        (process.name(), connection.laddr.ip)
        for process in psutil.Process().children(recursive=True)
        if process.name().startswith(("etcd", "kube-"))
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    ]
    assert ("kube-apiserver", plane.network.node) in listeners
    assert {(name, ip[:4]) for name, ip in listeners} == {("kube-apiserver", "127.")}
    assert plane.private.stat().st_mode & 0o777 == 0o700
    for name in ("server.key", "accounts.key", "tokens.csv", "kubeconfig", "node.json"):
        assert (plane.private / name).stat().st_mode & 0o777 == 0o600
    assert "Unauthorized" in plane.kubectl.attempt("get", "--raw=/api", "--token=wrong").stderr
