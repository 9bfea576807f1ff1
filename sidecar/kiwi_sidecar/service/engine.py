"""The serving engine: started and restarted by the supervisor, and lent to a reshard's switch.

Whoever holds `turn` may start or stop it. Between a reshard's `stop` and its `start` or `release`
the engine is held, and the supervisor leaves it and the volume alone.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.reshard.journal import Interrupted
from kiwi_sidecar.service import probe, rehearsal
from kiwi_sidecar.service.failures import as_refusals
from kiwi_sidecar.service.orders import Launch, Launcher, Terms
from kiwi_sidecar.service.reasons import ServiceReason
from kiwi_sidecar.service.startup import EngineFailure, await_serving, death_of

log = logging.getLogger(__name__)

LAUNCHER_ABSENT = Finding(
    reason=ServiceReason.LAUNCHER_ABSENT,
    expected="the launcher to run in Kiwi's container",
    found="nothing that listens for orders",
    next_step="Check that the container has started, and that its image has sh, mkfifo and sleep.",
)

_PROBE_EVERY_SECONDS = 1
_MISSES_ALLOWED = 2
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 10
_STEADY_AFTER_SECONDS = 5
_TURN_SECONDS = 0.2
_LAUNCHER_GRACE_SECONDS = 15  # its container starts after the sidecar's


class SupervisedEngine:
    def __init__(
        self,
        launcher: Launcher,
        *,
        admit: Callable[[], Terms | None],
        start_timeout_seconds: float,
        closing: threading.Event,
    ) -> None:
        """`admit` passes the gate for a switch. It returns None if the store is to stay stopped."""
        self.turn = threading.RLock()
        self.is_held = False
        self.stopped_for_switch = False  # until it serves again
        self.stops = 0
        self.last_served: Terms | None = None
        self.failure: Refusal | None = None  # why it is down, if that is no passing matter
        self.silence: Finding | None = None  # set while it lives but does not answer
        self.rejected: tuple[Mapping[str, str], Finding] | None = None  # settings, and why
        self._launcher = launcher
        self._admit = admit
        self._start_timeout_seconds = start_timeout_seconds
        self._closing = closing
        self._launch: Launch | None = None
        self._served_since: float | None = None
        self._failures = 0
        self._misses = 0
        self._probe_at = 0.0
        self._retry_at = 0.0
        self._launcher_seen_at = time.monotonic()

    @property
    def terms(self) -> Terms | None:
        """Those of the process that is starting or serving, if there is one."""
        launch = self._launch
        return launch.terms if launch else None

    @property
    def is_serving(self) -> bool:
        return self._served_since is not None and self.silence is None

    @property
    def is_starting(self) -> bool:
        return self._launch is not None and self._served_since is None and not self.is_held

    @property
    def misses_launcher(self) -> bool:
        is_overdue = time.monotonic() - self._launcher_seen_at > _LAUNCHER_GRACE_SECONDS
        return is_overdue and self._launcher.token() is None

    # The supervisor's side. Once a reshard may be running, all but `watch` need the turn.

    def take_over(self) -> None:
        for launch in self._launcher.take_over():
            if launch.terms.store_id is None or self._launch:
                launch.stop()
            else:
                log.info("Taking over the engine on %s", launch.terms.data_dir)
                self._launch = launch

    def token_if_due(self) -> str | None:
        """What `launch` needs. None while backing off, or while no launcher listens."""
        return self._launcher.token() if time.monotonic() >= self._retry_at else None

    def launch(self, token: str, terms: Terms) -> None:
        """Only right after a gate pass."""
        try:
            self._order(token, terms)
        except Refusal as refusal:
            self._note_failure(refusal, terms)

    def halt(self) -> None:
        self._served_since = self.silence = None
        if self._launch:
            self._launch.stop()
            self._launch = None
            self.stops += 1

    def forgive(self) -> None:
        """Something has changed, so the next start need not wait."""
        self.failure, self._failures, self._retry_at = None, 0, 0

    def watch(self) -> None:
        """Notices that the engine has come up, died or lost its listener."""
        if self._launcher.token():
            self._launcher_seen_at = time.monotonic()
        launch = self._launch
        if launch is None or self.is_held:
            return
        # Outside the turn, so that a slow answer cannot delay a switch.
        miss = self._probe(launch) if self._served_since is not None else None
        with self.turn:
            if launch is not self._launch or self.is_held:
                return
            try:
                self._assess(launch, miss)
            except EngineFailure as failure:
                self._note_failure(failure, launch.terms)

    # A reshard's side: `reshard.engine.Engine`.

    def stop(self) -> None:
        self.is_held = True
        with self.turn:
            self.stopped_for_switch = True
            self.halt()

    def start(self) -> None:
        with self.turn:
            self.is_held = True
            try:
                with as_refusals():
                    self._start_and_wait()
            except Refusal:
                self.stop()
                raise
            self.is_held = False

    def release(self) -> None:
        self.is_held = False

    def rehearse(self, data_dir: Path, db_instance_num: int, types: Mapping[bytes, str]) -> None:
        served = self.last_served
        terms = rehearsal.rehearsal_terms(
            data_dir, db_instance_num, served.settings if served else {}
        )
        launch = self._launcher.order(self._await_launcher(), terms)
        try:
            self._await(launch)
            rehearsal.check_types(terms, types)
        except EngineFailure as failure:
            raise rehearsal.failed(failure.finding.found) from None
        finally:
            launch.stop()

    def _start_and_wait(self) -> None:
        """An engine that is killed while it starts says nothing about the layout: try again."""
        give_up_at = time.monotonic() + self._start_timeout_seconds
        while True:
            if self._launch is None:
                token = self._await_launcher()
                terms = self._admit()
                if terms is None:
                    return None
                self._order(token, terms)
            assert self._launch
            try:
                self._await(self._launch)
            except EngineFailure as failure:
                log.warning("%s", failure)
                if not failure.was_killed or time.monotonic() > give_up_at:
                    raise
                self.halt()
                self._closing.wait(_FIRST_DELAY_SECONDS)
            else:
                return self._note_serving(self._launch)

    def _await(self, launch: Launch) -> None:
        launch.ordered_at = time.monotonic()  # one that runs already gets the whole time too
        if not await_serving(
            launch,
            timeout_seconds=self._start_timeout_seconds,
            patience_seconds=math.inf,
            closing=self._closing,
        ):
            raise Interrupted

    def _await_launcher(self) -> str:
        give_up_at = time.monotonic() + self._start_timeout_seconds
        while (token := self._launcher.token()) is None:
            if self._closing.wait(0.02):
                raise Interrupted
            if time.monotonic() > give_up_at:
                raise Refusal(**LAUNCHER_ABSENT.model_dump())
        return token

    def _order(self, token: str, terms: Terms) -> None:
        probe.check_port_is_free(terms)
        self._launch = self._launcher.order(token, terms)
        log.info("Starting the engine on %s", terms.data_dir)

    def _probe(self, launch: Launch) -> Exception | None:
        if time.monotonic() < self._probe_at:
            return None
        self._probe_at = time.monotonic() + _PROBE_EVERY_SECONDS
        try:
            probe.read_once(launch.terms)
        except (OSError, probe.WrongAnswer) as error:
            self._misses += 1
            return error
        self._misses, self.silence = 0, None
        return None

    def _assess(self, launch: Launch, miss: Exception | None) -> None:
        if launch.exit_status() == 0 and self._launcher.token() is None:
            log.info("The launcher has stopped the engine, as its container is ending")
            self.halt()
        elif self._served_since is None:
            # Recovering long WALs can outlast any fixed limit, and a kill throws that work away.
            timeout_seconds = self._start_timeout_seconds * 2 ** min(self._failures, 6)
            if await_serving(
                launch,
                timeout_seconds=timeout_seconds,
                patience_seconds=_TURN_SECONDS,
                closing=self._closing,
            ):
                self._note_serving(launch)
        elif launch.is_over():
            raise death_of(launch)
        elif miss and self._misses > _MISSES_ALLOWED:
            if isinstance(miss, ConnectionRefusedError):
                raise EngineFailure(launch, "runs with no listener")
            # Kiwi at its limit of connections ignores a probe too, and is serving all the others.
            self.silence = Finding(
                reason=ServiceReason.ENGINE_UNRESPONSIVE,
                expected=f"an answer to a read within {probe.TIMEOUT_SECONDS} s",
                found=f"{_MISSES_ALLOWED + 1} failures in a row ({miss})",
                next_step="Check the engine's load. Kiwi serves at most 1,000 connections.",
            )

    def _note_serving(self, launch: Launch) -> None:
        if self._served_since is None:
            log.info("Serving on %s:%d", launch.terms.address, launch.terms.port)
            self._served_since = time.monotonic()
        self._probe_at = time.monotonic() + _PROBE_EVERY_SECONDS
        self._misses, self.silence, self.failure = 0, None, None
        self.last_served, self.stopped_for_switch = launch.terms, False

    def _note_failure(self, failure: Refusal, terms: Terms) -> None:
        log.warning("%s", failure)
        served_since = self._served_since
        try:
            self.halt()
        except Refusal as stuck:
            self.failure = stuck
            return
        now = time.monotonic()
        if served_since is not None and now - served_since > _STEADY_AFTER_SECONDS:
            self._failures = 0
        is_first_death = served_since is not None and self._failures == 0
        delay = 0 if is_first_death else _FIRST_DELAY_SECONDS * 2 ** min(self._failures, 10)
        self._retry_at = now + min(delay, _LONGEST_DELAY_SECONDS)
        self._failures += 1
        was_killed = isinstance(failure, EngineFailure) and failure.was_killed
        if served_since is None and not was_killed:
            self._blame(failure, terms)
        elif delay > 1:
            self.failure = failure

    def _blame(self, failure: Refusal, terms: Terms) -> None:
        """New settings are suspected first. If the former ones fail too, they are cleared."""
        served = self.last_served
        if isinstance(failure, EngineFailure) and served and terms.settings != served.settings:
            self.rejected = (terms.settings, failure.finding)
        else:
            self.rejected, self.failure = None, failure
