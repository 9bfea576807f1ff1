"""A router that hangs or cannot start."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from kiwi_sandbox.readback import Client
from kiwi_sidecar.control.control_socket import local_router_name
from tests.service.pod import ask
from tests.service.test_run import refusal_from
from tests.support.serving import Service, is_running, serving, wait_until
from tests.support.trial import Trial

REFUSING_ROUTER = """
import contextlib, socket, sys
listener = socket.create_server("\\0" + sys.argv[1], family=socket.AF_UNIX)
print(flush=True)
while True:
    with contextlib.suppress(OSError), listener.accept()[0] as stream:
        stream.recv(1 << 20)
        stream.sendall(sys.argv[2].encode() + b"\\n")
"""


def breaking_the_router(folder, code):
    """An environment in which it runs `code` as it starts. No other process imports uvloop."""
    (folder / "uvloop.py").write_text(f"import os, time\n{code}\n")
    return {"PYTHONPATH": str(folder)}


def hang(pid):
    process = psutil.Process(pid)
    process.suspend()
    return process


def await_replacement(service, hung):
    wait_until(lambda: not is_running(hung), "the hung router to be killed")
    wait_until(lambda: service.router_pid, "a new router")
    service.await_serving()


@pytest.mark.slow
@pytest.mark.parametrize("sidecar", ["same", pytest.param("new", marks=pytest.mark.slow)])
def test_a_hung_router_is_replaced(routed, sidecar):
    with serving(routed, 3, routing="Redis") as service:
        engines = service.engine_pids
        ask(service.address, "SET", "k", "v")
        hung = hang(service.router_pid)
        if sidecar == "new":
            service.kill_sidecar()
            service.start(wait=False)
        await_replacement(service, hung)
        assert (ask(service.address, "GET", "k"), service.engine_pids) == ("v", engines)


@pytest.mark.slow
def test_a_router_that_hangs_at_a_switch_is_gone_before_the_engines_stop(routed, failpoints):
    with Trial(routed, [], failpoints) as trial, closing(Client(trial.address)) as client:
        client.ask("SET", "k", "v")
        failpoints.arm("entered-Switching")
        trial.ask(4)
        failpoints.wait("entered-Switching")
        hung = hang(trial.router_pid)
        failpoints.arm("engine-stopped")
        failpoints.release("entered-Switching")
        failpoints.wait("engine-stopped")
        assert not is_running(hung)
        failpoints.release_all()
        assert trial.await_end().result == "Finished"
        assert ask(trial.address, "GET", "k") == "v"


@pytest.mark.slow
def test_a_router_of_another_release_is_replaced_but_not_by_a_mistaken_run(routed):
    refusal = {"reason": "RouterOrderInvalid", "expected": "", "found": "", "next_step": ""}
    with serving(routed, 3, routing="Redis") as service:
        engines = service.engine_pids
        service.kill_sidecar()
        service.kill_router()
        name = local_router_name(service.run_directory.path)
        command = [sys.executable, "-c", REFUSING_ROUTER, name, json.dumps({"outcome": refusal})]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as other:
            try:
                other.stdout.readline()
                service.instances = 5
                assert "InstanceCountMismatch" in refusal_from(service)
                assert other.poll() is None
                service.instances = 3
                service.start()
                assert (other.wait(60), service.engine_pids) == (-signal.SIGKILL, engines)
            finally:
                other.kill()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("raise SystemExit('no loop')", "exited with status 1, saying: no loop"),
        pytest.param("os.kill(os.getpid(), 9)", "signal 9 each time", marks=pytest.mark.slow),
        pytest.param("time.sleep(200)", "took none within 20 s", marks=pytest.mark.slow),
    ],
    ids=["exits", "killed", "hangs"],
)
def test_a_router_that_cannot_start_is_a_refusal(routed, tmp_path, code, words):
    options = {"env": breaking_the_router(tmp_path, code), "options": ["--start-timeout", 20]}
    with Service(routed, 3, routing="Redis", **options) as service:
        last_words = refusal_from(service).rpartition("RouterFailed")
        assert last_words[1] and words in last_words[2]
        assert not list(service.folder.glob("kiwi-store-*"))


@pytest.mark.slow
def test_a_pod_serves_once_its_router_can_start(pod, empty_store, tmp_path):
    pod.env |= breaking_the_router(tmp_path, "raise SystemExit(1)")
    pod.start_with_store(empty_store, "--start-timeout=5")
    assert not pod.await_refusal("RouterFailed").serving
    (tmp_path / "uvloop.py").unlink()
    pod.await_serving()
    assert pod.report().refusal is None
