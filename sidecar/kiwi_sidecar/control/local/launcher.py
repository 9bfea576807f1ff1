"""Does for `kiwi-store run` what the kubelet does for a pod: keeps the launcher running.

The launcher has its own session and outlives a killed sidecar. When the launcher dies, so does all
that it started, as in a container.
"""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kiwi_model.launcher import launcher_script
from kiwi_model.refusal import Refusal
from kiwi_sidecar.control.local.run_directory import LocalLauncher, run_directory
from kiwi_sidecar.processes.launcher import Launcher, writing_in

_LOOK_SECONDS = 0.1
_LOOK_COST_FACTOR = 50  # with many engines it looks less often


@contextmanager
def running_launcher(volume: Path, engine: Path) -> Iterator[Launcher]:
    """Only for the holder of the volume's socket. On leaving, it stays if an engine still runs."""
    with closing(LocalLauncher(run_directory(volume), engine)) as launcher:
        launcher.claim()
        keeper = _Keeper(launcher)
        with writing_in(launcher.run_dir):
            keeper.tend()
        keeper.start()
        try:
            yield launcher
        finally:
            keeper.leaving.set()
            keeper.join()
            if not launcher.has_engines():
                keeper.kill()
                shutil.rmtree(launcher.run_dir, ignore_errors=True)


class _Keeper(threading.Thread):
    def __init__(self, launcher: LocalLauncher) -> None:
        super().__init__(name="launcher", daemon=True)
        self.leaving = threading.Event()
        self._launcher = launcher
        self._child: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        seconds = _LOOK_SECONDS
        while not self.leaving.wait(seconds):
            began = time.thread_time()
            with suppress(OSError, Refusal):  # an order reports it, if it lasts
                self._launcher.mend()
                self.tend()
            seconds = max(_LOOK_SECONDS, (time.thread_time() - began) * _LOOK_COST_FACTOR)

    def tend(self) -> None:
        if self._launcher.token():
            return
        self.kill()
        run_dir = self._launcher.run_dir
        path = os.environ.get("PATH", os.defpath)
        with (run_dir / "engine.log").open("ab") as log:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", launcher_script(), "launcher", run_dir],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "PATH": os.pathsep.join([f"{run_dir}/bin", path, os.defpath])},
                start_new_session=True,
            )
        while self._child.poll() is None and self._launcher.token() is None:
            time.sleep(0.002)

    def kill(self) -> None:
        # A process group's id is not reused while it has members, and these readers are members.
        if self._launcher.token() or self._launcher.has_engines():
            with suppress(ProcessLookupError):
                os.killpg(self._launcher.last_start()[1], signal.SIGKILL)
        if self._child:
            self._child.kill()
            self._child.wait()
