"""Runs `kiwi-store run` on a volume, and kills its parts.

with serving(volume, instances=3) as service:
    client = redis.Redis(*service.address)
    service.command("reshard", "--to", 4)  # the JSON that it prints
    service.kill_sidecar()  # the engine goes on serving
    service.start()  # takes it over

with serving(volume, instances=4, routing="Redis") as service:
    service.kill_engine(2)  # that of one instance; with no number, all
    service.kill_router()

`Service(...)` as a context manager starts nothing, and still cleans up.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from kiwi_sandbox.tools import find_engine
from kiwi_sidecar.cli.client import ControlClient, SidecarAway
from kiwi_sidecar.control.control_socket import local_router_name
from kiwi_sidecar.router.control import RouterControl
from tests.support.engines import HOST, START_SECONDS, free_port
from tests.support.volumes import KIWI_STORE, kiwi_store_json


class SidecarExited(Exception):
    def __init__(self, status, output):
        super().__init__(f"the sidecar exited with status {status}: {output}")
        self.status, self.output = status, output


def wait_until(look, what, seconds=START_SECONDS):
    """Returns the first true result of `look`. `what` may be a function that gives the text."""
    deadline = time.monotonic() + seconds
    while not (result := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what() if callable(what) else what}")
        time.sleep(0.02)
    return result


def is_running(process):
    """A container may have nobody to reap an orphan."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def kill(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.kill()
        wait_until(lambda: not is_running(process), f"process {pid} to end")


def is_listening(address):
    with socket.socket() as stream:
        return stream.connect_ex(address) == 0


class RunDirectory:
    """The processes behind a launcher's files."""

    def __init__(self, path, name_router=local_router_name):
        self.path = Path(path)
        self._name_router = name_router

    @property
    def launcher_pid(self):
        return int((self.path / "starts").read_text().split()[-1])

    @property
    def engine_pids(self):
        """By instance, or {0: pid} under Kiwi routing. Only the store's, not a rehearsal's."""
        pids = {}
        for launch in self.path.glob("launch-*"):
            with contextlib.suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
                terms = json.loads((launch / "terms.json").read_text())
                process = psutil.Process(int((launch / "pid").read_text()))
                if terms["store_id"] and is_running(process) and self._is_ours(process):
                    pids[int(Path(terms["data_dir"]).name.partition("-")[2] or 0)] = process.pid
        return dict(sorted(pids.items()))

    @property
    def engine_pid(self):
        """That of the first engine. None if there is none."""
        return next(iter(self.engine_pids.values()), None)

    @property
    def router(self):
        return RouterControl(self._name_router(self.path))

    @property
    def router_pid(self):
        status = self.router.status()
        return status and status.pid

    def kill_router(self):
        """Returns its process id, or None. Finds one that has no socket yet, too."""
        mark, killed = f"--control={self._name_router(self.path)}", None
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if mark in process.cmdline():
                    kill(killed := process.pid)
        return killed

    def kill_all(self):
        """Each launcher leads a process group, which holds its engines."""
        self.kill_router()
        with contextlib.suppress(FileNotFoundError):
            groups = {int(pid) for pid in (self.path / "starts").read_text().split()[1::2]}
            for process in psutil.process_iter():
                with contextlib.suppress(ProcessLookupError, psutil.Error):
                    if os.getpgid(process.pid) in groups and self._is_ours(process):
                        kill(process.pid)

    def _is_ours(self, process):
        return any(str(self.path) in argument for argument in process.cmdline())


class Service:
    """Change an attribute before `start` to run the next sidecar with it."""

    def __init__(
        self,
        volume,
        instances,
        *,
        routing="Kiwi",
        engine=None,
        password=None,
        settings=None,
        env=None,
        options=(),
    ):
        self.volume = Path(volume)
        self.instances = instances
        self.routing = routing
        self.engine = engine or find_engine().path
        self.password = password
        self.settings = settings or {}
        self.options = options
        self.address = (HOST, free_port())
        self.process = None
        self._folder = tempfile.TemporaryDirectory(prefix="serving-")
        self.folder = Path(self._folder.name).resolve()
        self.env = {**os.environ, "TMPDIR": str(self.folder), **(env or {})}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_sidecar()
        for path in self.folder.glob("kiwi-store-*"):
            RunDirectory(path).kill_all()
        print(self.output)  # pytest shows it if the test failed
        self._folder.cleanup()

    @property
    def output(self):
        log = self.folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    @property
    def run_directory(self):
        (path,) = self.folder.glob("kiwi-store-*")
        return RunDirectory(path)

    @property
    def sidecar_pid(self):
        return self.process.pid

    @property
    def launcher_pid(self):
        return self.run_directory.launcher_pid

    @property
    def engine_pid(self):
        return self.run_directory.engine_pid

    @property
    def engine_pids(self):
        return self.run_directory.engine_pids

    @property
    def router_pid(self):
        return self.run_directory.router_pid

    def router_status(self):
        return self.run_directory.router.status()

    def start(self, *, wait=True):
        """With `wait`, returns once the engine serves, or raises `SidecarExited`."""
        command = [*KIWI_STORE, "run", self.volume, "--engine", self.engine, *self.options]
        command += [
            "--instances",
            self.instances,
            "--routing",
            self.routing,
            "--port",
            self.address[1],
        ]
        for key, value in self.settings.items():
            command += ["--config", f"{key}={value}"]
        if self.password is not None:
            (self.folder / "password").write_text(self.password)
            command += ["--password-file", self.folder / "password"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
            )
        if wait:
            self.await_serving()

    def report(self):
        """The sidecar's `Report`, or None if it does not answer."""
        try:
            return ControlClient(self.volume).report()
        except SidecarAway:
            return None

    def await_report(self, condition, what="a report"):
        def look():
            if (status := self.process.poll()) is not None:
                raise SidecarExited(status, self.output)
            report = self.report()
            return report if report and condition(report) else None

        return wait_until(look, lambda: f"{what}: {self.report()}\n{self.output}")

    def await_serving(self):
        return self.await_report(
            lambda report: report.serving and report.phase and is_listening(self.address),
            "the engine",
        )

    def command(self, name, *arguments, status=0):
        """Runs `kiwi-store NAME VOLUME ... --json`, checks its status and returns its result."""
        return kiwi_store_json(name, self.volume, *arguments, status=status, env=self.env)

    def stop(self, number=signal.SIGTERM):
        """Ends the sidecar in order, and with it the engine. Returns the exit status."""
        self.process.send_signal(number)
        return self.process.wait(60)

    def kill_sidecar(self):
        """Linux then kills a reshard's worker too."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def kill_launcher(self):
        kill(self.launcher_pid)

    def kill_engine(self, instance=None):
        """Kills one instance's engine, or all. Returns the first process id, or None."""
        pids = [pid for number, pid in self.engine_pids.items() if instance in (None, number)]
        for pid in pids:
            kill(pid)
        return next(iter(pids), None)

    def kill_router(self):
        return self.run_directory.kill_router()


@contextlib.contextmanager
def serving(volume, instances, **options):
    """Takes the options of `Service`, whose `engine` is a path."""
    with Service(volume, instances, **options) as service:
        service.start()
        yield service
