"""Programs end with their owner, and sandboxes keep out of each other's way."""

import contextlib
import signal
import subprocess
import sys

import psutil
import pytest

from kiwi_model.refusal import Refusal
from kiwi_sandbox.network import reserve_network
from kiwi_sandbox.processes import WARDEN, Daemon, python_environment, wait_for

# The inner shell exits, so its child has neither our session nor a parent of ours.
ESCAPING = "sh -c 'setsid sleep 1000 & echo $!'; exec sleep 1000"
OWNER = """
import sys, time
from pathlib import Path
from kiwi_sandbox.processes import Daemon, python_environment
log = Path(sys.argv[1])
with Daemon(["sh", "-c", sys.argv[2]], log=log, cwd=log.parent, env=python_environment()):
    time.sleep(1000)
"""
AS_CONDA_FORGE_BUILDS_IT = """
import os, runpy, signal, sys
vars(os).pop("pidfd_open", None), vars(signal).pop("pidfd_send_signal", None)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_a_killed_owner_leaves_no_descendant(tmp_path):
    log = tmp_path / "log"
    with subprocess.Popen([sys.executable, "-c", OWNER, log, ESCAPING]) as owner:
        try:
            pid = int(wait_for("the orphan's pid", lambda: log.exists() and log.read_text()))
            assert psutil.pid_exists(pid)
        finally:
            owner.kill()
    wait_for("the orphan to end", lambda: not psutil.pid_exists(pid), timeout_seconds=30)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_python_with_no_pidfd_functions_stops_its_programs(number):
    command = [sys.executable, "-Pc", AS_CONDA_FORGE_BUILDS_IT, WARDEN[-1], "sh", "-c", ESCAPING]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as warden:
        try:
            orphan = int(warden.stdout.readline())
            wait_for("the warden's thread", lambda: psutil.Process(warden.pid).num_threads() > 1)
            (warden.terminate if number == signal.SIGTERM else warden.stdin.close)()
            assert warden.wait(30) == 128 + number
        finally:
            warden.kill()
    assert not psutil.pid_exists(orphan)


@pytest.mark.parametrize(
    ("command", "found"),
    [
        (["sh", "-c", "echo one; echo no room >&2; exit 4"], "status 4, saying 'no room'"),
        (["no-such-program"], "status 127, saying 'cannot start no-such-program: No such file"),
    ],
)
def test_a_program_that_exits_is_reported_with_its_last_words(tmp_path, command, found):
    with (
        Daemon(command, log=tmp_path / "log", cwd=tmp_path, env=python_environment()) as daemon,
        pytest.raises(Refusal, match=found),
    ):
        wait_for("nothing", daemon.check_running)


def test_concurrent_sandboxes_never_share_addresses():
    with contextlib.ExitStack() as stack:
        networks = [stack.enter_context(reserve_network()) for _ in range(60)]
    assert len({network.pods for network in networks}) == 60
    assert all(network.pods.is_loopback and network.services.is_loopback for network in networks)
