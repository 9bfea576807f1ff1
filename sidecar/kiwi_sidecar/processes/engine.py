"""The engine of one data root: its start, its health, and the delay before its next start.

A failure is reported in the engine's own words.
"""

import logging
import math
import signal
import threading
import time
from dataclasses import dataclass, field

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import is_locked
from kiwi_sidecar.processes import instruments
from kiwi_sidecar.processes.crashes import Crashes
from kiwi_sidecar.processes.launcher import EngineConfig, Launch, Launcher
from kiwi_sidecar.processes.probe import Probe, WrongAnswer, check_port_is_free, read_once
from kiwi_sidecar.reshard.engine import EngineAway
from kiwi_sidecar.reshard.errors import Interrupted
from kiwi_sidecar.volume import recovery
from kiwi_sidecar.volume.gate import Permit

log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10
_STEADY_AFTER_SECONDS = 5
_LOOK_SECONDS = 0.2

NO_LAUNCHER = "the launcher was not running"
LAUNCHER_ABSENT = Finding(
    reason=ServiceReason.LAUNCHER_ABSENT,
    expected="the launcher to run in Kiwi's container",
    found="nothing that listens for orders",
    next_step="Check that the container has started, and that its image has sh, mkfifo and sleep.",
)

# All that Kiwi does when it cannot bind or accept is to log this.
_LISTENER_FAILED = "Redis server error"
_MAX_QUOTED = 600
_BRISK_SECONDS = 5
_SIGNALLED = 128


def one_that(what_it_did: str, output: str) -> str:
    """Describes a process that failed, with the end of its output."""
    last_words = " ".join(output.splitlines()[-5:]).strip()[-_MAX_QUOTED:]
    return f"one that {what_it_did}" + (f", saying: {last_words}" if last_words else "")


class EngineFailure(Refusal):
    """`was_killed` means that something outside ended it, so its settings are not to blame."""

    def __init__(self, launch: Launch, what_it_did: str, *, was_killed: bool = False) -> None:
        self.was_killed = was_killed or launch.has_lost_launcher()
        super().__init__(
            ServiceReason.ENGINE_FAILED,
            expected="an engine that answers a read",
            found=one_that(what_it_did, launch.output()),
            next_step="Read the engine's log, and check its image, settings and memory limit.",
        )


def death_of(launch: Launch) -> EngineFailure:
    status = launch.exit_status()
    if status is None:
        return EngineFailure(launch, "ended with its launcher", was_killed=True)
    if status - _SIGNALLED in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        name = signal.Signals(status - _SIGNALLED).name
        return EngineFailure(launch, f"was killed by {name}", was_killed=True)
    return EngineFailure(launch, f"exited with status {status}", was_killed=status == 0)


@dataclass(frozen=True)
class Starter:
    launcher: Launcher
    timeout_seconds: float
    closing: threading.Event
    crashes: Crashes = field(default_factory=Crashes)  # of all the engines that it starts

    def await_launcher(self) -> str:
        """Returns its token."""
        give_up_at = time.monotonic() + self.timeout_seconds
        while (token := self.launcher.token()) is None:
            if self.closing.wait(0.02):
                raise Interrupted
            if time.monotonic() > give_up_at:
                raise EngineAway(NO_LAUNCHER)
        return token

    def await_serving(self, launch: Launch) -> None:
        launch.ordered_at = time.monotonic()  # one that runs already gets the whole time too
        if not self.follow(launch, timeouts=1, wait_seconds=math.inf):
            raise Interrupted

    def follow(self, launch: Launch, *, timeouts: int, wait_seconds: float) -> bool:
        """False if it is still starting when the caller's wait ends, or at `closing`.

        It may take as many `timeouts` as are given.
        """
        leave_at, limit = time.monotonic() + wait_seconds, self.timeout_seconds * timeouts
        while not _serves(launch):
            now = time.monotonic()
            age = now - launch.ordered_at
            if age > limit:
                raise EngineFailure(launch, f"did not answer within {limit:g} s")
            if now > leave_at or self.closing.is_set():
                return False
            time.sleep(launch.poll_seconds + (0 if age < _BRISK_SECONDS else 0.02))
        return True


def _serves(launch: Launch) -> bool:
    if launch.is_over():
        raise death_of(launch)
    if launch.has_served():  # it may be too busy to answer, and its probe will tell
        return True
    try:
        read_once(launch.config)
    except WrongAnswer as answer:
        raise EngineFailure(launch, str(answer)) from None
    except OSError:
        if _LISTENER_FAILED in launch.output():
            raise EngineFailure(launch, "runs with no listener") from None
        return False
    # Where the path leads elsewhere, as with a missing mount, Kiwi serves a new, empty database.
    if not is_locked(launch.config.data_dir / "0"):
        if launch.is_over():
            raise death_of(launch)
        raise EngineFailure(launch, f"answers without having opened {launch.config.data_dir}")
    _check_recovery(launch)
    launch.note_served()
    return True


def _check_recovery(launch: Launch) -> None:
    """Before the router is told of the engine. The gate then refuses what this has found."""
    config = launch.config
    if not config.durable_sequences:  # a rehearsal
        return
    try:
        shortfall = recovery.shortfall(config.data_dir, config.durable_sequences)
    except (OSError, RocksError) as error:
        shortfall = f"left files that cannot be read ({error})"
    if shortfall:
        raise EngineFailure(launch, shortfall)
    recovery.release_wals(config.data_dir)


class SupervisedEngine:
    def __init__(self, starter: Starter, launch: Launch | None = None) -> None:
        self.has_stopped = False  # since the WALs were last synced for that reason
        self.failure: Refusal | None = None  # why it is down, if that is no passing matter
        self.probe: Probe | None = None  # once this start has served
        self._starter = starter
        self.launch = launch
        self._served_since = 0.0
        self._failures = 0
        self._retry_at = 0.0

    @property
    def config(self) -> EngineConfig | None:
        """That of the process that is starting or serving, if there is one."""
        launch = self.launch
        return launch.config if launch else None

    @property
    def is_serving(self) -> bool:
        probe = self.probe
        return probe is not None and probe.loss is None

    @property
    def is_starting(self) -> bool:
        return self.launch is not None and self.probe is None

    @property
    def is_due(self) -> bool:
        return self.launch is None and time.monotonic() >= self._retry_at

    @property
    def silence(self) -> Finding | None:
        """Only a warning, since one long command keeps Kiwi from answering too."""
        probe = self.probe
        advice = "Check the engine's load and its disk, and look for a long command such as KEYS."
        return probe.silence(ServiceReason.ENGINE_UNRESPONSIVE, advice) if probe else None

    def order(self, permit: Permit, token: str, config: EngineConfig) -> None:
        permit.spend(config.data_dir)
        check_port_is_free(config)
        self.launch = self._starter.launcher.order(token, config)
        instruments.ENGINE_STARTS.inc()
        log.info("Starting the engine on %s", config.data_dir)

    def await_serving(self) -> None:
        assert self.launch
        self._starter.await_serving(self.launch)
        self._note_serving(self.launch)

    def halt(self) -> None:
        self.probe = None
        if self.launch:
            self.launch.stop()
            self.launch = None
            self.has_stopped = True

    def reset_back_off(self) -> None:
        self.failure, self._failures, self._retry_at = None, 0, 0

    def assess(self) -> tuple[EngineFailure, EngineConfig] | None:
        """Notices that it has come up, died or lost its listener. Returns a start that failed by
        itself, for which its settings may be to blame."""
        launch = self.launch
        if launch is None:
            return None
        try:
            self._assess(launch)
        except EngineFailure as failure:
            return (failure, launch.config) if self.note_failure(failure) else None
        return None

    def note_failure(self, failure: Refusal) -> bool:
        """Returns whether it was a start that failed by itself."""
        log.warning("%s", failure)
        instruments.ENGINE_FAILURES.inc()
        has_served = self.probe is not None
        try:
            self.halt()
        except Refusal as stuck:
            self.failure = stuck
            return False
        now = time.monotonic()
        if has_served and now - self._served_since > _STEADY_AFTER_SECONDS:
            self._failures = 0
        is_first_death = has_served and self._failures == 0
        delay = 0 if is_first_death else FIRST_DELAY_SECONDS * 2 ** min(self._failures, 10)
        self._retry_at = now + min(delay, _LONGEST_DELAY_SECONDS)
        self._failures += 1
        was_killed = isinstance(failure, EngineFailure) and failure.was_killed
        if not has_served and not was_killed:
            return True
        self._starter.crashes.note(failure.finding)
        if delay > 1:
            self.failure = failure
        return False

    def _assess(self, launch: Launch) -> None:
        if self.probe and not launch.is_over():
            if isinstance(self.probe.loss, ConnectionRefusedError):
                raise EngineFailure(launch, "runs with no listener")
        elif launch.exit_status() == 0 and self._starter.launcher.token() is None:
            log.info("The launcher has stopped the engine, as its container is ending")
            self.halt()
        elif self.probe:
            raise death_of(launch)
        else:
            # Recovering long WALs can outlast any fixed limit, and a kill throws that work away.
            timeouts = 2 ** min(self._failures, 6)
            if self._starter.follow(launch, timeouts=timeouts, wait_seconds=_LOOK_SECONDS):
                self._note_serving(launch)

    def _note_serving(self, launch: Launch) -> None:
        if self.probe is None:
            log.info("The engine on %s answers on %s", launch.config.data_dir, launch.config.place)
            self._served_since = time.monotonic()
        self.probe, self.failure = Probe(launch.config), None
