"""Follows a launch until it serves, and says in the engine's own words why it does not."""

import math
import signal
import threading
import time
from dataclasses import dataclass

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import is_locked
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.launcher import Launch, Launcher
from kiwi_sidecar.reshard.engine import EngineAway
from kiwi_sidecar.reshard.journal import Interrupted
from kiwi_sidecar.volume import recovery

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
    """`was_killed` means that something outside ended it, so its terms are not to blame."""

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
        if not self.follow(launch, allowance=1, patience_seconds=math.inf):
            raise Interrupted

    def follow(self, launch: Launch, *, allowance: int, patience_seconds: float) -> bool:
        """False if it is still starting when the caller's patience ends, or at `closing`.

        It may take `allowance` times the timeout.
        """
        leave_at, limit = time.monotonic() + patience_seconds, self.timeout_seconds * allowance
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
    if launch.has_served():  # it may be too busy to answer, and its pulse will tell
        return True
    try:
        probe.read_once(launch.terms)
    except probe.WrongAnswer as answer:
        raise EngineFailure(launch, str(answer)) from None
    except OSError:
        if _LISTENER_FAILED in launch.output():
            raise EngineFailure(launch, "runs with no listener") from None
        return False
    # Where the path leads elsewhere, as with a missing mount, Kiwi serves a new, empty database.
    if not is_locked(launch.terms.data_dir / "0"):
        if launch.is_over():
            raise death_of(launch)
        raise EngineFailure(launch, f"answers without having opened {launch.terms.data_dir}")
    _check_recovery(launch)
    launch.note_served()
    return True


def _check_recovery(launch: Launch) -> None:
    """Before the router is told of the engine. The gate then refuses what this has found."""
    terms = launch.terms
    if not terms.durable_sequences:  # a rehearsal
        return
    try:
        shortfall = recovery.shortfall(terms.data_dir, terms.durable_sequences)
    except (OSError, RocksError) as error:
        shortfall = f"left files that cannot be read ({error})"
    if shortfall:
        raise EngineFailure(launch, shortfall)
    recovery.release_wals(terms.data_dir)
