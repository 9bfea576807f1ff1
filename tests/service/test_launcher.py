"""The launcher and its orders, with a small program in the engine's place."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kiwi_model.launcher import launcher_script
from kiwi_sidecar.processes.launcher import EngineConfig, Launcher
from tests.service.pod import start_launcher, write_program
from tests.support.serving import RunDirectory, wait_until

SHELLS = {"sh": ["sh"], "bash": ["bash", "--posix"], "busybox": ["busybox", "sh"]}
# Like Kiwi, it misses a SIGINT until it has started.
ENGINE = """
import os, signal, sys, time
open(os.environ["STARTS"], "a").write("x")
time.sleep(0.05)
if "timeout=1" not in open(sys.argv[2]).read():
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
print("ready", flush=True)
time.sleep(240)
"""
DEAF = {"timeout": "1"}


def terms(**changes):
    values = {
        "store_id": None,
        "data_dir": Path("/unused"),
        "db_instance_num": 1,
        "address": "127.0.0.1",
        "port": 7379,
        "password": "hunter2",
        "settings": {},
    }
    return EngineConfig(**values | changes)


class Bench:
    def __init__(self, folder, shell):
        self.folder, self._shell = folder, shell
        self.launcher = Launcher(folder / "run dir")
        self.launcher.run_dir.mkdir()
        (folder / "engine.py").write_text(ENGINE)
        (folder / "starts").touch()
        self.use(f'STARTS="{folder}/starts" exec "{sys.executable}" -S "{folder}/engine.py" "$@"')
        self.start()

    @property
    def starts(self):
        return len((self.folder / "starts").read_text())

    def use(self, body):
        write_program(self.folder / "bin" / "kiwi", body)

    def start(self):
        with (self.folder / "container.log").open("ab") as log:
            self.process = start_launcher(
                self.launcher.run_dir, self.folder / "bin", self._shell, log
            )
        self.token = wait_until(self.launcher.token, "the launcher")

    def kill(self):
        RunDirectory(self.launcher.run_dir).kill_all()
        self.process.wait()

    def order(self, **changes):
        return self.launcher.order(self.token, terms(**changes))

    def run(self, **changes):
        """Orders are read in turn, so all earlier ones have been dealt with when this returns."""
        launch = self.order(**changes)
        wait_until(lambda: "ready" in launch.output(), "the engine")
        return launch


@pytest.fixture(params=SHELLS)
def bench(request, tmp_path):
    shell = SHELLS[request.param]
    if not shutil.which(shell[0]):
        pytest.skip(f"needs {shell[0]}")
    bench = Bench(tmp_path, shell)
    yield bench
    bench.kill()


def test_the_script_survives_kubernetes_expansion():
    assert "$$" not in launcher_script()


def test_an_order_is_obeyed_once(bench):
    launch = bench.run()
    launch.send("start")
    launch.send("INT")
    wait_until(launch.is_over, "the engine's end")
    assert launch.exit_status() == 0
    launch.send("start")
    bench.run()
    assert bench.starts == 2
    assert bench.process.poll() is None


def test_an_order_for_an_earlier_launcher_is_void(bench):
    # An open end keeps the FIFO's content across the restart.
    holder = os.open(bench.launcher.run_dir / "orders", os.O_WRONLY)
    bench.process.send_signal(signal.SIGSTOP)
    earlier_token, stale = bench.token, bench.order()
    bench.kill()
    bench.start()
    bench.run()
    os.close(holder)
    assert bench.token != earlier_token
    assert stale.is_over()
    assert bench.starts == 1


def test_a_revoked_order_is_void(bench):
    bench.process.send_signal(signal.SIGSTOP)
    bench.order().stop()
    bench.order()
    assert Launcher(bench.launcher.run_dir).take_over() == []
    bench.process.send_signal(signal.SIGCONT)
    bench.run()
    assert bench.starts == 1


def test_an_order_dies_with_the_sidecar_that_wrote_it(bench):
    bench.process.send_signal(signal.SIGSTOP)
    program = (
        "import pathlib, sys; from kiwi_sidecar.processes.launcher import Launcher, EngineConfig; "
        "Launcher(pathlib.Path(sys.argv[1]))"
        ".order(sys.argv[2], EngineConfig.model_validate_json(input()))"
    )
    command = [sys.executable, "-c", program, bench.launcher.run_dir, bench.token]
    subprocess.run(command, input=terms().model_dump_json(), text=True, check=True)
    bench.process.send_signal(signal.SIGCONT)
    bench.run()
    assert bench.starts == 1


def test_a_stop_during_startup_is_repeated_until_it_is_heard(bench):
    launch = bench.order()
    wait_until(lambda: bench.starts, "the engine")
    launch.stop()
    assert not bench.launcher.has_engines()
    assert "Killed" not in (bench.folder / "container.log").read_text()
    assert not list(bench.launcher.run_dir.rglob("kiwi.conf"))


@pytest.mark.parametrize("bench", ["sh"], indirect=True)
def test_an_engine_that_ignores_a_stop_is_killed(bench):
    bench.run(settings=DEAF).stop()
    assert not bench.launcher.has_engines()


def test_sigterm_stops_the_engines_in_order(bench):
    launches = [bench.run(), bench.run()]
    bench.process.terminate()
    assert bench.process.wait(60) == 0
    assert [launch.exit_status() for launch in launches] == [0, 0]
    assert bench.launcher.token() is None


@pytest.mark.slow
def test_sigterm_kills_an_engine_that_ignores_it(bench):
    launch = bench.run(settings=DEAF)
    bench.process.terminate()
    assert bench.process.wait(60) == 0
    assert launch.exit_status() == 128 + signal.SIGKILL


def test_the_log_gets_all_output_and_the_sidecar_its_end_without_the_password(bench):
    bench.use('seq 1000; cat "$2" >&2; printf "no newline"; exit 7')
    launch = bench.order()
    wait_until(launch.is_over, "the engine's end")
    assert launch.exit_status() == 7
    assert launch.output().splitlines()[-2:] == ["requirepass=[password]", "no newline"]
    assert len(launch.output().splitlines()) <= 200
    logged = (bench.folder / "container.log").read_text().splitlines()
    assert logged[:1000] == [str(number) for number in range(1, 1001)]
