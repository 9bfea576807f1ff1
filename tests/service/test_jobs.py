"""Work in a child process: what comes back, and that the child never outlives its parent."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from kiwi_model.refusal import Refusal
from kiwi_sidecar import jobs
from tests.support.serving import is_running, wait_until


@pytest.fixture(autouse=True)
def children_can_import_this_file(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


def run(job, on_progress=print, is_cancelled=lambda: False):
    return jobs.run("test", job, on_progress, is_cancelled=is_cancelled, raises=(Refusal,))


def count(secret, report):
    for number in range(3):
        report(number)
    return secret.upper(), psutil.Process().cmdline()


def refuse(report):
    raise Refusal("Because", expected="this", found="that", next_step="Mend it.")


def crash(report):
    raise KeyError("unforeseen")


def be_killed(report):
    os.kill(os.getpid(), signal.SIGKILL)


def report_twice_and_hang(mark, report):
    report(os.getpid())
    report("last")
    mark.touch()
    time.sleep(60)


def test_progress_comes_before_the_result_and_arguments_stay_off_the_command_line():
    seen = []
    result, command_line = run(partial(count, "hunter2"), seen.append)
    assert (seen, result) == ([0, 1, 2], "HUNTER2")
    assert "test" in command_line
    assert "hunter2" not in " ".join(command_line)


def test_a_refusal_arrives_whole():
    with pytest.raises(Refusal, match=r"^Because: expected this; found that\. Mend it\.$"):
        run(refuse)


@pytest.mark.parametrize(("job", "status", "logged"), [(crash, 1, True), (be_killed, -9, False)])
def test_a_child_that_dies_gives_its_status(job, status, logged, capfd):
    with pytest.raises(jobs.Died) as death:
        run(job)
    assert (death.value.status, "unforeseen" in capfd.readouterr().err) == (status, logged)


def test_a_cancelled_job_is_killed_and_loses_no_progress(tmp_path):
    mark, seen = tmp_path / "reported", []

    def once_it_has_reported():
        while not mark.exists():
            time.sleep(0.01)
        return True

    with pytest.raises(jobs.Cancelled):
        run(partial(report_twice_and_hang, mark), seen.append, once_it_has_reported)
    assert seen[1:] == ["last"]
    assert not psutil.pid_exists(seen[0])


def test_a_child_dies_with_its_parent(tmp_path):
    program = (
        f"from {__name__} import *; run(partial(report_twice_and_hang, Path(sys.argv[1], 'mark')))"
    )
    command = [sys.executable, "-uc", program, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: not is_running(child), "the child to end")
