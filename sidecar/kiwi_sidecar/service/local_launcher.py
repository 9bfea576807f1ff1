"""Does for `kiwi-store run` what the kubelet does for a pod: keeps the launcher running.

The launcher has its own session and outlives a killed sidecar. When the launcher dies, so does all
that it started, as in a container.
"""

import fcntl
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiwi_sidecar.launcher import launcher_script
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.service.control_socket import place_of
from kiwi_sidecar.service.orders import Launcher
from kiwi_sidecar.service.reasons import ServiceReason

_LOOK_SECONDS = 0.1


def run_directory(volume: Path) -> Path:
    """Not on the volume, whose copies should hold neither FIFOs nor the password."""
    return Path(tempfile.gettempdir(), f"kiwi-store-{os.geteuid()}-{place_of(volume)}")


@contextmanager
def running_launcher(volume: Path, engine: Path) -> Iterator[Launcher]:
    """Only for the holder of the volume's socket. On leaving, it stays if an engine still runs."""
    launcher = Launcher(run_directory(volume))
    with _private_directory(launcher.run_dir):
        link = launcher.run_dir / "bin" / "kiwi"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(engine)
        keeper = _Keeper(launcher)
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
    def __init__(self, launcher: Launcher) -> None:
        super().__init__(name="launcher", daemon=True)
        self.leaving = threading.Event()
        self._launcher = launcher
        self._child: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        while not self.leaving.wait(_LOOK_SECONDS):
            self.tend()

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


@contextmanager
def _private_directory(path: Path) -> Iterator[None]:
    with suppress(FileExistsError):
        path.mkdir(mode=0o700)
    found = path.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise Refusal(
            ServiceReason.RUN_DIRECTORY_UNSAFE,
            expected=f"{path} to be a directory that only this user can enter",
            found=f"{stat.filemode(found.st_mode)}, owned by user {found.st_uid}",
            next_step="Remove it, or set TMPDIR to another place.",
        )
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd spares a locked directory in /tmp
        yield
    finally:
        os.close(descriptor)
