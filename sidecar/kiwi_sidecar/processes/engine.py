"""The engine of one data root, through all its starts, and the delays between them."""

import logging
import time

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.processes import instruments, probe
from kiwi_sidecar.processes.launcher import Launch, Terms
from kiwi_sidecar.processes.startup import EngineFailure, Starter, death_of

log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10
_STEADY_AFTER_SECONDS = 5
_TURN_SECONDS = 0.2


class SupervisedEngine:
    def __init__(self, starter: Starter, launch: Launch | None = None) -> None:
        self.stops = 0
        self.failure: Refusal | None = None  # why it is down, if that is no passing matter
        self.pulse: probe.Pulse | None = None  # once this start has served
        self._starter = starter
        self._launch = launch
        self._served_since = 0.0
        self._failures = 0
        self._retry_at = 0.0

    @property
    def launch(self) -> Launch | None:
        return self._launch

    @property
    def terms(self) -> Terms | None:
        """Those of the process that is starting or serving, if there is one."""
        launch = self._launch
        return launch.terms if launch else None

    @property
    def is_serving(self) -> bool:
        pulse = self.pulse
        return pulse is not None and pulse.loss is None

    @property
    def is_starting(self) -> bool:
        return self._launch is not None and self.pulse is None

    @property
    def is_due(self) -> bool:
        return self._launch is None and time.monotonic() >= self._retry_at

    @property
    def silence(self) -> Finding | None:
        """Only a warning, since one long command keeps Kiwi from answering too."""
        pulse = self.pulse
        advice = "Check the engine's load and its disk, and look for a long command such as KEYS."
        return pulse.silence(ServiceReason.ENGINE_UNRESPONSIVE, advice) if pulse else None

    def order(self, token: str, terms: Terms) -> None:
        """Only right after a gate pass."""
        probe.check_port_is_free(terms)
        self._launch = self._starter.launcher.order(token, terms)
        instruments.ENGINE_STARTS.inc()
        log.info("Starting the engine on %s", terms.data_dir)

    def await_serving(self) -> None:
        assert self._launch
        self._starter.await_serving(self._launch)
        self._note_serving(self._launch)

    def halt(self) -> None:
        self.pulse = None
        if self._launch:
            self._launch.stop()
            self._launch = None
            self.stops += 1

    def forgive(self) -> None:
        self.failure, self._failures, self._retry_at = None, 0, 0

    def assess(self) -> tuple[EngineFailure, Terms] | None:
        """Notices that it has come up, died or lost its listener. Returns a start that failed by
        itself, for which its terms may be to blame."""
        launch = self._launch
        if launch is None:
            return None
        try:
            self._assess(launch)
        except EngineFailure as failure:
            return (failure, launch.terms) if self.note_failure(failure) else None
        return None

    def note_failure(self, failure: Refusal) -> bool:
        """Returns whether it was a start that failed by itself."""
        log.warning("%s", failure)
        instruments.ENGINE_FAILURES.inc()
        has_served = self.pulse is not None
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
        if delay > 1:
            self.failure = failure
        return False

    def _assess(self, launch: Launch) -> None:
        if self.pulse and not launch.is_over():
            if isinstance(self.pulse.loss, ConnectionRefusedError):
                raise EngineFailure(launch, "runs with no listener")
        elif launch.exit_status() == 0 and self._starter.launcher.token() is None:
            log.info("The launcher has stopped the engine, as its container is ending")
            self.halt()
        elif self.pulse:
            raise death_of(launch)
        else:
            # Recovering long WALs can outlast any fixed limit, and a kill throws that work away.
            allowance = 2 ** min(self._failures, 6)
            if self._starter.follow(launch, allowance=allowance, patience_seconds=_TURN_SECONDS):
                self._note_serving(launch)

    def _note_serving(self, launch: Launch) -> None:
        if self.pulse is None:
            log.info("The engine on %s answers on %s", launch.terms.data_dir, launch.terms.place)
            self._served_since = time.monotonic()
        self.pulse, self.failure = probe.Pulse(launch.terms), None
