"""Keeps the router's table in force, through any restart of the router or of the sidecar.

In a pod the router's own container starts it, and kills it if it hangs. `control.local` does that
for `kiwi-store run`.
"""

import logging
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from kiwi_model.reasons import RouterReason, ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.plan import ClientEndpoint
from kiwi_sidecar.router import control as router_control

log = logging.getLogger(__name__)

_LONGEST_ABSENCE_SECONDS = 30
_EXPECTED_SECONDS = 2  # a restart takes less, and clients are waiting for it


class SupervisedRouter:
    """`measure`, `statistics` and the properties are for any thread. All else is for the loop."""

    def __init__(self, name: str, run_dir: Path, *, start_timeout_seconds: float) -> None:
        self.failure: Refusal | None = None
        self.silence: Finding | None = None
        self.status: router_control.Status | None = None  # as of the last `look`
        self.has_opened = False  # the port, since the last `stop`: a crash does not undo it
        self.has_new_table = threading.Event()  # for whoever measures the store to clear
        self._control = router_control.RouterControl(name)
        self._start_timeout_seconds = start_timeout_seconds
        # A router does not give its password back, and the next sidecar may find no valid one.
        self._record = run_dir / "entrance.json"
        self.endpoint: ClientEndpoint | None = None
        with suppress(FileNotFoundError, ValidationError):
            self.endpoint = ClientEndpoint.model_validate_json(self._record.read_bytes())
        self._table: router_control.Table | None = None  # known to be in force
        self.measurements: router_control.Measurements | None = None
        self._awaited_since: float | None = None

    @property
    def is_up(self) -> bool:
        return self.status is not None

    @property
    def is_in_use(self) -> bool:
        """Whether `stop` has anything to do."""
        return bool(self.has_opened or self.failure or self._awaited_since)

    @property
    def is_starting(self) -> bool:
        since = self._awaited_since
        return since is not None and time.monotonic() - since < _EXPECTED_SECONDS

    @property
    def is_listening(self) -> bool:
        status = self.status
        return status is not None and status.epoch is not None

    @property
    def is_serving(self) -> bool:
        """It has every engine, and sends to all."""
        status = self.status
        if status is None or status.epoch is None:
            return False
        return not (status.down or status.held or self.silence)

    def measure(self, measurements: router_control.Measurements) -> None:
        self.measurements = measurements
        with suppress(Refusal):  # a new router gets them with its first table
            self._control.measure(measurements)

    def statistics(self) -> dict[str, router_control.CommandStatistics]:
        if self.is_up and not self.silence:
            with suppress(Refusal):
                return self._control.statistics()
        return {}

    def look(self) -> None:
        """Notices that it has come up, died or fallen silent."""
        try:
            self._note(self._control.status())
        except Refusal as refusal:
            self._note_no_answer(refusal)

    def prepare(self, endpoint: ClientEndpoint) -> None:
        """Says that a router is needed. It leaves the port alone until it is given a table."""
        if self.is_up:
            return
        now, limit = time.monotonic(), min(self._start_timeout_seconds, _LONGEST_ABSENCE_SECONDS)
        self._awaited_since = self._awaited_since or now
        if now - self._awaited_since > limit:
            advice = "Read the log of the pod's container `router`, and check its memory limit."
            self._fail(router_failed(f"none within {limit:g} s", advice))

    def route(self, endpoint: ClientEndpoint, table: router_control.Table) -> None:
        """Also ends every hold."""
        if self.status is None:
            return
        if table != self._table or self.status.held:
            with self._keeping_failure():
                self._route(endpoint, table)
        self.failure = None

    def hold(self, engines: Collection[int]) -> None:
        """Raises `Refusal`, and holds nothing, if they still owe replies after some seconds."""
        if not self.is_listening:
            return
        self._table = None
        try:
            self._note(self._control.hold(engines))
        except Refusal as refusal:
            if refusal.reason == RouterReason.UNREACHABLE:  # it will restart with no table
                self._note_no_answer(refusal)
                return
            with suppress(Refusal):
                self._control.release()
            raise

    def stop(self) -> None:
        """Returns once the port is closed. A pod's next router leaves it so."""
        if self.is_listening:
            self._control.dismiss()
            self.status = None
        self._table = self.failure = self.silence = self._awaited_since = None
        self.has_opened = False

    def _note(self, status: router_control.Status | None) -> None:
        """Process ids repeat in a container, so a new router is known by having no table."""
        was_listening, was_up = self.is_listening, self.is_up
        self.status, self.silence = status, None
        if not self.is_listening:
            self._table = None
            if was_listening:
                log.warning("The router has ended")
        if status and not was_up:
            self.failure = self._awaited_since = None
        self.has_opened |= self.is_listening

    def _note_no_answer(self, refusal: Refusal) -> None:
        """If it is dying, the next look shows that."""
        if isinstance(refusal, router_control.Silent):
            self.silence = Finding(
                reason=ServiceReason.ROUTER_UNRESPONSIVE,
                expected="an answer from the router",
                found="none for ten seconds",
                next_step="Check the router's CPU, and the number of clients.",
            )

    def _route(self, endpoint: ClientEndpoint, table: router_control.Table) -> None:
        is_opening, self._table = not self.is_listening, None
        if is_opening:
            probe.check_port_is_free(endpoint)
            if self.measurements:
                self._control.measure(self.measurements)
        if endpoint != self.endpoint:
            draft = self._record.with_suffix(".tmp")
            draft.touch(mode=0o600)
            draft.write_text(endpoint.model_dump_json(), encoding="utf-8")
            draft.replace(self._record)
            self.endpoint = endpoint
        self._note(self._control.route(table, release=True))
        self._table = table
        self.has_new_table.set()
        if is_opening:
            log.info("The router listens on %s", endpoint.place)

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            with as_refusals():
                yield
        except Refusal as refusal:
            if refusal.reason != RouterReason.UNREACHABLE:
                self._fail(refusal)
            raise

    def _fail(self, failure: Refusal) -> None:
        if self.failure is None or self.failure.finding != failure.finding:
            log.warning("%s", failure)
        self.failure = failure


def router_failed(found: str, next_step: str) -> Refusal:
    return Refusal(
        ServiceReason.ROUTER_FAILED,
        expected="a router that takes orders",
        found=found,
        next_step=next_step,
    )
