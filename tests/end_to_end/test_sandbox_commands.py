"""`kiwi-sandbox demo` and `kiwi-sandbox up`, as a user runs them."""

import contextlib
import os
import re
import signal
import subprocess

import psutil
import pytest

from kiwi_sandbox import tools
from kiwi_sandbox.kubectl import Kubectl
from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.readback import Client
from kiwi_sandbox.sandbox import scripts_directory
from kiwi_sandbox.tools import find_engine

STORE = """
apiVersion: kiwistore.io/v1alpha1
kind: KiwiStore
metadata: {name: orders}
spec: {image: kiwi, dbInstanceNum: 2, storage: {size: 1Gi}}
"""


@pytest.fixture
def start(tmp_path):
    """Starts the command with a home and a temporary directory of its own."""
    environment = {
        **os.environ,
        "HOME": str(tmp_path / "home"),
        "KUBECONFIG": str(tmp_path / "home" / "kubeconfig"),
        "TMPDIR": str(tmp_path / "tmp"),
        "XDG_CACHE_HOME": str(tools.install(*tools.KUBERNETES).parents[2]),
    }
    (tmp_path / "home").mkdir()
    (tmp_path / "tmp").mkdir()
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen(
                [scripts_directory() / "kiwi-sandbox", *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=environment,
                process_group=0,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def read_until(process, marker):
    output = ""
    for line in process.stdout:
        output += line
        if marker in line:
            return output
    pytest.fail(f"no {marker!r} in:\n{output}")


def survivors(tmp_path):
    """Whatever a sandbox starts works in its directory."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cwd", "cmdline"])
        if (process.info["cwd"] or "").startswith(f"{tmp_path}/")
    ]


def test_the_demo_passes_and_leaves_nothing_behind(start, tmp_path):
    demo = start("demo")
    output = " ".join(demo.stdout.read().split())
    assert demo.wait() == 0, output
    for shown in (
        find_engine().description,
        "spec.reshard",
        "InstanceMissing",
        "2,042 adopted keys",
    ):
        assert shown in output
    assert re.search(r"Copying +\d+%", output)
    assert re.search(r"orders True 4 Stable", output)
    assert survivors(tmp_path) == []
    assert [*(tmp_path / "home").iterdir(), *(tmp_path / "tmp").iterdir()] == []


@pytest.mark.slow
def test_the_demo_fails_if_a_key_is_wrong(start, tmp_path):
    demo = start("demo", "--directory", tmp_path / "demo")
    read_until(demo, "orders   True")
    demo.send_signal(signal.SIGSTOP)
    kubectl = Kubectl(tmp_path / "demo/bin/kubectl", tmp_path / "demo/kubeconfig")
    with contextlib.closing(connect(kubectl)) as client:
        client.ask("SET", "\0\0azset:28", "tampered")
    demo.send_signal(signal.SIGCONT)

    output = " ".join(demo.stdout.read().split())
    assert demo.wait() == 3, output
    assert "azset:28' has 'tampered', not 'rewritten'" in output
    assert "expected every key to be right; found 1 wrong" in output
    assert survivors(tmp_path) == []


def connect(kubectl):
    host, port = kubectl.get("service/orders")["metadata"]["annotations"][
        "sandbox.kiwistore.io/port-6379"
    ].split(":")
    password = kubectl(
        "get", "secret/orders-connection", "--template={{base64decode .data.password}}"
    )
    return Client((host, int(port)), password=password)


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", ["Engine:", pytest.param("orders   True", marks=pytest.mark.slow)]
)
def test_ctrl_c_ends_the_demo_and_leaves_nothing_behind(start, tmp_path, moment):
    demo = start("demo")
    read_until(demo, moment)
    assert survivors(tmp_path)
    os.killpg(demo.pid, signal.SIGINT)
    output = demo.stdout.read()
    assert demo.wait() == 1
    assert "Traceback" not in output
    assert survivors(tmp_path) == []
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.slow
def test_up_says_how_to_reach_a_store_and_nothing_survives_its_death(start, tmp_path):
    up = start("up", tmp_path / "my cluster")
    commands = re.findall(r"^ +\$ (.*)", read_until(up, "redis-cli"), re.MULTILINE)
    script = [
        "set -e",
        *commands[:2],
        "kubectl apply -f -",
        "kubectl wait kiwistore/orders --for=condition=Ready --timeout=90s",
        *commands[2:-1],
        'echo "$ADDRESS:$REDISCLI_AUTH"',
    ]
    environment = {"PATH": os.defpath, "HOME": str(tmp_path / "home")}
    output = subprocess.check_output(
        ["sh", "-c", "\n".join(script)], input=STORE, text=True, env=environment
    )
    host, port, password = output.splitlines()[-1].split(":")
    with contextlib.closing(Client((host, int(port)), password=password)) as client:
        assert client.ask("SET", "greeting", "hello") == "OK"

    addresses = {
        connection.laddr.ip
        for process in psutil.Process(up.pid).children(recursive=True)
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
    assert {address[:4] for address in addresses} == {"127."}

    up.kill()
    wait_for("every process to end", lambda: not survivors(tmp_path), timeout_seconds=30)


def test_up_leaves_a_directory_that_is_not_empty_alone(start, tmp_path):
    (tmp_path / "used").mkdir(mode=0o750)
    (tmp_path / "used" / "notes").touch()
    up = start("up", tmp_path / "used")
    assert "DirectoryUnusable: expected a new or empty directory" in up.stdout.read()
    assert up.wait() == 3
    assert [entry.name for entry in (tmp_path / "used").iterdir()] == ["notes"]
    assert (tmp_path / "used").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("name", ["a:b", "a#b"])
def test_up_refuses_a_path_that_pods_could_not_use(start, tmp_path, name):
    up = start("up", tmp_path / name)
    assert "Its path has a : or a #" in up.stdout.read()
    assert up.wait() == 3
    assert not (tmp_path / name).exists()
