"""Does for `kiwi-store run` what the kubelet does for a pod: keeps the launcher running.

The launcher has its own session and outlives a killed sidecar. When the launcher dies, so does all
that it started, as in a container.

The run directory is in TMPDIR, which others may clean or fill. A removed file is written again
from memory. A removed FIFO cannot be, but it lives on for as long as the launcher or an engine has
it open, and is reached through /proc.
"""

import fcntl
import logging
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kiwi_model.launcher import launcher_script
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.control.control_socket import place_of
from kiwi_sidecar.processes.launcher import EngineConfig, Launch, Launcher, writing_in

_LOOK_SECONDS = 0.1
_LOOK_COST_FACTOR = 50  # with many engines it looks less often
log = logging.getLogger(__name__)

_OWN_FILES = ("starts", "entrance.json")
_LAUNCH_FILES = ("terms.json", "taken", "pid", "served")
_DYING_SECONDS = 30


def run_directory(volume: Path) -> Path:
    """Not on the volume, whose copies should hold neither FIFOs nor the password."""
    # `gettempdir` alone would pass over a full directory, and so miss the engines that run there.
    usual = os.environ.get("TMPDIR") or "/tmp"
    parent = usual if os.access(usual, os.W_OK) else tempfile.gettempdir()
    return Path(parent, f"kiwi-store-{os.geteuid()}-{place_of(volume)}").absolute()


class LocalLauncher(Launcher):
    def __init__(self, run_dir: Path, engine: Path) -> None:
        super().__init__(run_dir)
        self._engine = engine
        self._lock = threading.RLock()
        self._directory: int | None = None
        self._contents: dict[Path, bytes] = {}
        self._removed_fifos: dict[Path, int] = {}  # O_PATH descriptors, which count as no reader
        self._last_start: tuple[str, int] | None = None

    def claim(self) -> None:
        with writing_in(self.run_dir):
            self._make_directory()
            (self.run_dir / "bin" / "kiwi").unlink(missing_ok=True)
            self._end_the_unknown()
            self.mend()
            if self.token() is None:  # a full directory must not keep us from taking over
                with tempfile.TemporaryFile(dir=self.run_dir, buffering=0) as trial:
                    trial.write(b"\n")

    def close(self) -> None:
        for descriptor in filter(None, [self._directory, *self._removed_fifos.values()]):
            os.close(descriptor)

    def mend(self) -> None:
        """Remembers the files that are there, and puts back those that are not."""
        with self._lock:
            link = self.run_dir / "bin" / "kiwi"
            if not link.is_symlink():
                self._make_directory()
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(self._engine)
            paths = [self.run_dir / name for name in _OWN_FILES]
            known = {path.parent for path in self._contents} - {self.run_dir}
            for launch in known.union(self.run_dir.glob("launch-*")):
                if self.has_reader(launch / "alive"):
                    paths += [launch / name for name in _LAUNCH_FILES]
            self._contents = {
                path: content for path in paths if (content := self._keep(path)) is not None
            }

    def order(self, token: str, config: EngineConfig) -> Launch:
        with writing_in(self.run_dir):
            if not (self.run_dir / "bin" / "kiwi").is_symlink():
                self.mend()
        return super().order(token, config)

    def last_start(self) -> tuple[str, int]:
        try:
            self._last_start = super().last_start()
        except (FileNotFoundError, ValueError):
            if self._last_start is None:
                raise
        return self._last_start

    def open_fifo(self, fifo: Path) -> int | None:
        if (descriptor := super().open_fifo(fifo)) is not None or fifo.exists():
            return descriptor
        with self._lock:
            if fifo not in self._removed_fifos and not self._find(fifo):
                return None
            descriptor = super().open_fifo(Path(f"/proc/self/fd/{self._removed_fifos[fifo]}"))
            if descriptor is None:
                os.close(self._removed_fifos.pop(fifo))
            return descriptor

    def _find(self, fifo: Path) -> bool:
        for held, link in self._held_fifos():
            if held == fifo:
                with suppress(OSError):  # that process has ended
                    self._removed_fifos[fifo] = os.open(link, os.O_PATH)
                    return True
        return False

    def _held_fifos(self) -> Iterator[tuple[Path, Path]]:
        """Each with a link in /proc. The launcher has `orders` on 3, and each `alive` on 4."""
        real = self.run_dir.resolve()
        for process in Path("/proc").glob("[0-9]*"):
            for number, name in ((3, "orders"), (4, "alive")):
                link = process / f"fd/{number}"
                try:
                    target = str(link.readlink()).removesuffix(" (deleted)")
                except OSError:
                    continue
                if target.startswith(f"{real}/") and target.endswith(f"/{name}"):
                    yield self.run_dir / Path(target).relative_to(real), link

    def _keep(self, path: Path) -> bytes | None:
        remembered = self._contents.get(path)
        with suppress(FileNotFoundError):
            if (content := path.read_bytes()) or not remembered:
                return content
        if remembered is not None:
            with suppress(OSError):  # it is tried again
                path.parent.mkdir(mode=0o700, exist_ok=True)
                path.touch(mode=0o600)
                path.write_bytes(remembered)
        return remembered

    def _end_the_unknown(self) -> None:
        """What was removed while no sidecar ran is lost, and with it the engines' passwords."""
        held = dict(self._held_fifos())
        needed = [fifo.with_name("terms.json") for fifo in held if fifo.match("launch-*/alive")]
        if not held or all(path.exists() for path in [self.run_dir / "starts", *needed]):
            return
        log.warning("%s was cleaned while nothing looked after it. Restarting.", self.run_dir)
        for fifo in list(filter(self.has_reader, held)):
            with suppress(ProcessLookupError):
                os.killpg(os.getpgid(int(held[fifo].parts[2])), signal.SIGKILL)
        give_up_at = time.monotonic() + _DYING_SECONDS
        while any(map(self.has_reader, held)) and time.monotonic() < give_up_at:
            time.sleep(0.01)

    def _make_directory(self) -> None:
        with suppress(FileExistsError):
            self.run_dir.mkdir(mode=0o700)
        found = self.run_dir.lstat()
        if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
            raise Refusal(
                ServiceReason.RUN_DIRECTORY_UNSAFE,
                expected=f"{self.run_dir} to be a directory that only this user can enter",
                found=f"{stat.filemode(found.st_mode)}, owned by user {found.st_uid}",
                next_step="Remove it, or set TMPDIR to another place.",
            )
        former, self._directory = self._directory, os.open(self.run_dir, os.O_RDONLY)
        fcntl.flock(self._directory, fcntl.LOCK_SH)  # systemd spares a locked directory in /tmp
        if former is not None:
            os.close(former)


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
