"""Follows a launch until it serves, and says in the engine's own words why it does not."""

import signal
import threading
import time

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.files import is_locked
from kiwi_sidecar.service import probe
from kiwi_sidecar.service.orders import POLL_SECONDS, Launch
from kiwi_sidecar.service.reasons import ServiceReason

# All that Kiwi does when it cannot bind or accept is to log this.
_LISTENER_FAILED = "Redis server error"
_MAX_QUOTED = 600
_BRISK_SECONDS = 5
_SIGNALLED = 128


class EngineFailure(Refusal):
    """`was_killed` means that something outside ended it, so its terms are not to blame."""

    def __init__(self, launch: Launch, what_it_did: str, *, was_killed: bool = False) -> None:
        self.was_killed = was_killed
        last_words = " ".join(launch.output().splitlines()[-5:]).strip()[-_MAX_QUOTED:]
        super().__init__(
            ServiceReason.ENGINE_FAILED,
            expected="an engine that answers a read",
            found=f"one that {what_it_did}" + (f", saying: {last_words}" if last_words else ""),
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


def await_serving(
    launch: Launch, *, timeout_seconds: float, patience_seconds: float, closing: threading.Event
) -> bool:
    """False if the launch is still starting when the caller's patience ends, or at `closing`."""
    leave_at = time.monotonic() + patience_seconds
    while not _serves(launch):
        now = time.monotonic()
        age = now - launch.ordered_at
        if age > timeout_seconds:
            raise EngineFailure(launch, f"did not answer within {timeout_seconds:g} s")
        if now > leave_at or closing.is_set():
            return False
        time.sleep(POLL_SECONDS if age < _BRISK_SECONDS else 20 * POLL_SECONDS)
    return True


def _serves(launch: Launch) -> bool:
    if launch.is_over():
        raise death_of(launch)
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
    return True
