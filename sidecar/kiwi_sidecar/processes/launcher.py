"""The sidecar's end of the launcher. `launcher/launcher.sh` describes the run directory.

The two share files but no process namespace, so a process is known to live by the reader of a
FIFO. An order is obeyed at most once, only by the launcher start whose token it names, and only
while the sidecar that wrote it lives.
"""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from pydantic import Field, ValidationError

from kiwi_model.engine_memory import Engines, fitted
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.settings import render_config, share_out
from kiwi_model.topology.model import Frozen

_POLL_SECONDS = 0.001  # clients wait for this twice in a switch
_ENGINES_FOR_EACH_POLL = 4  # many are watched at once, and need the processors themselves
_RESEND_SECONDS = 0.1
# Kiwi flushes nothing when it stops, so killing it loses no more than waiting would.
_KILL_AFTER_SECONDS = 2
_STUCK_AFTER_SECONDS = 30


class Endpoint(Frozen):
    address: str
    port: int
    password: str | None = Field(repr=False)

    @property
    def place(self) -> str:
        return f"{self.address}:{self.port}"


class EngineConfig(Endpoint):
    """All that an engine process is started with."""

    store_id: UUID | None  # None for a rehearsal
    data_dir: Path
    db_instance_num: int
    settings: dict[str, str]  # the whole store's
    is_routed: bool = False  # false if a killed 0.2.0 left it on the store's own port
    engine_count: int = 1  # of those that share what the settings grant
    memory_limit: int | None = None  # for all of those
    durable_sequences: tuple[int, ...] = ()  # what each of its instances must recover

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(address=self.address, port=self.port, password=self.password)

    @property
    def engines(self) -> Engines:
        """The store's, when this one was started."""
        return Engines(self.engine_count, self.engine_count * self.db_instance_num)

    @property
    def fitted_settings(self) -> dict[str, str]:
        return fitted(self.settings, self.engines, self.memory_limit)

    def render(self) -> str:
        return render_config(
            **self.endpoint.model_dump(),
            data_dir=self.data_dir,
            db_instance_num=self.db_instance_num,
            settings=share_out(self.fitted_settings, self.engine_count),
        )


@contextmanager
def writing_in(run_dir: Path) -> Iterator[None]:
    """Keeps its failures apart from the volume's."""
    try:
        yield
    except OSError as error:
        # In the system's own words, a reshard would take it for a full volume.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise Refusal(
            ServiceReason.RUN_DIRECTORY_UNWRITABLE,
            expected=f"to write a few small files in {run_dir}",
            found="no room there" if is_full else error.strerror or str(error),
            next_step="Free some space there. For `kiwi-store run`, TMPDIR chooses the place.",
        ) from error


class Launcher:
    def __init__(self, run_dir: Path) -> None:
        self.run_dir = run_dir

    def token(self) -> str | None:
        """That of the launcher which is listening now, if one is."""
        return self.last_start()[0] if self.has_reader(self.run_dir / "orders") else None

    def last_start(self) -> tuple[str, int]:
        """The token, and the process id as the launcher itself sees it."""
        token, pid = (self.run_dir / "starts").read_text().split()[-2:]
        return token, int(pid)

    def order(self, token: str, config: EngineConfig) -> "Launch":
        text = config.render()
        draft = self.run_dir / f"spent-{secrets.token_hex(8)}"
        directory = self.run_dir / draft.name.replace("spent", f"launch-{token}")
        launch = Launch(self, directory, config)
        with writing_in(self.run_dir):
            try:
                draft.mkdir(mode=0o700)  # the config holds the password
                (draft / "kiwi.conf").write_text(text, encoding="utf-8")
                (draft / "terms.json").write_text(config.model_dump_json(), encoding="utf-8")
                os.mkfifo(draft / "alive")
                os.mkfifo(draft / "author")
                draft.rename(directory)
            except OSError:
                shutil.rmtree(draft, ignore_errors=True)
                raise
            launch.send("start")
        return launch

    def take_over(self) -> list["Launch"]:
        """Revokes what earlier sidecars ordered, and returns the processes that still live."""
        for spent in self.run_dir.glob("spent-*"):
            shutil.rmtree(spent, ignore_errors=True)
        living = []
        for directory in sorted(self.run_dir.glob("launch-*")):
            try:
                config = EngineConfig.model_validate_json((directory / "terms.json").read_bytes())
            except (FileNotFoundError, ValidationError):
                continue  # if its engine lives, the gate finds the instances locked
            launch = Launch(self, directory, config)
            if launch.revoke() or launch.is_over():
                launch.discard()
            else:
                living.append(launch)
        return living

    def has_engines(self) -> bool:
        return any(self.has_reader(launch / "alive") for launch in self.run_dir.glob("launch-*"))

    def has_reader(self, fifo: Path) -> bool:
        descriptor = self.open_fifo(fifo)
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is not None

    def open_fifo(self, fifo: Path) -> int | None:
        """For writing. None if nothing reads it."""
        try:
            return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENXIO):
                return None
            raise

    def send(self, line: str) -> None:
        """Best effort: the sender looks at the effect."""
        descriptor = self.open_fifo(self.run_dir / "orders")
        if descriptor is None:
            return
        try:
            os.write(descriptor, f"{line}\n".encode())
        except (BlockingIOError, BrokenPipeError):
            pass
        finally:
            os.close(descriptor)


class Launch:
    """One order, and the engine process that it may become."""

    def __init__(self, launcher: Launcher, directory: Path, config: EngineConfig) -> None:
        self.config = config
        self.ordered_at = time.monotonic()
        self.poll_seconds = _POLL_SECONDS * max(1, config.engine_count / _ENGINES_FOR_EACH_POLL)
        self._launcher = launcher
        self._directory = directory
        _, self._token, self._name = directory.name.split("-")
        self._author: int | None = None
        self._is_taken = False  # remembered, since the file can be cleaned away

    def send(self, verb: str) -> None:
        if verb == "start":
            self._author = os.open(self._directory / "author", os.O_RDONLY | os.O_NONBLOCK)
        self._launcher.send(f"{self._token} {verb} {self._name}")

    def revoke(self) -> bool:
        """False if it is too late."""
        if self._is_taken:
            return False
        try:
            (self._directory / "taken").touch(exist_ok=False)
        except FileExistsError:
            return False
        except FileNotFoundError:
            return not self._launcher.has_reader(self._directory / "alive")
        return True

    def is_over(self) -> bool:
        """Once true, no process of this order lives or ever will."""
        self._is_taken = self._is_taken or (self._directory / "taken").exists()
        if self._is_taken:
            return not self._launcher.has_reader(self._directory / "alive")
        return (self.has_lost_launcher() or not self._directory.exists()) and self.revoke()

    def has_served(self) -> bool:
        """Under this sidecar or an earlier one."""
        return (self._directory / "served").exists()

    def note_served(self) -> None:
        with suppress(OSError):  # the next sidecar then has to probe it
            (self._directory / "served").touch()

    def has_lost_launcher(self) -> bool:
        return self._launcher.token() != self._token

    def exit_status(self) -> int | None:
        """As a shell gives it. None if the engine lives, never ran, or died with its launcher."""
        text = self._read("status").strip()
        return int(text) if text else None

    def output(self) -> str:
        """The launcher has left the password out."""
        return self._read("log")

    def ask_for_stat(self) -> None:
        (self._directory / "stat").unlink(missing_ok=True)
        self.send("stat")

    def stat(self) -> str:
        """The engine's line in /proc, once the launcher has copied it."""
        return self._read("stat")

    def stop(self) -> None:
        """Returns once the process is gone, and with it the locks on its instances."""
        began = resend_at = time.monotonic()
        revoked = self.revoke()
        while not (revoked or self.is_over()):
            now = time.monotonic()
            if now - began > _STUCK_AFTER_SECONDS:
                raise Refusal(
                    ServiceReason.ENGINE_STUCK,
                    expected="the engine to end when it is killed",
                    found=f"that it still runs after {_STUCK_AFTER_SECONDS} s",
                    next_step="Check that the volume answers, then restart the pod.",
                )
            if now >= resend_at:  # Kiwi misses a SIGINT while it starts
                self.send("INT" if now - began < _KILL_AFTER_SECONDS else "KILL")
                resend_at = now + _RESEND_SECONDS
            time.sleep(self.poll_seconds)
        self.discard()

    def discard(self) -> None:
        if self._author is not None:
            os.close(self._author)
            self._author = None
        # Renamed first, or removing `taken` would let a late launcher obey after all.
        with suppress(FileNotFoundError):
            spent = self._directory.rename(self._directory.with_name(f"spent-{self._name}"))
            shutil.rmtree(spent, ignore_errors=True)

    def _read(self, name: str) -> str:
        try:
            return (self._directory / name).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""
