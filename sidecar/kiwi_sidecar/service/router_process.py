"""Keeps the router's process running. It has its own session, and outlives a killed sidecar."""

import logging
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from pydantic import ValidationError

from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.router.control import RouterControl, Silent, Status, Table, command_line
from kiwi_sidecar.router.reasons import RouterReason
from kiwi_sidecar.service import probe
from kiwi_sidecar.service.control_socket import place_of
from kiwi_sidecar.service.failures import as_refusals
from kiwi_sidecar.service.orders import Endpoint
from kiwi_sidecar.service.reasons import ServiceReason
from kiwi_sidecar.service.startup import one_that

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_STARTS = 1
_KILLED_STARTS_ALLOWED = 2  # in a row; more points to a memory limit


def control_name(run_dir: Path) -> str:
    return f"kiwi-store/router/{place_of(run_dir)}"


class SupervisedRouter:
    """`probe` and the properties are for any thread. All else needs the fleet's turn."""

    def __init__(
        self, run_dir: Path, *, start_timeout_seconds: float, log_path: Path | None = None
    ) -> None:
        """Without `log_path` it writes to our own standard error."""
        self.failure: Refusal | None = None
        self.has_opened = False  # the port, since the last `stop`: a crash does not undo it
        self._name = control_name(run_dir)
        self._control = RouterControl(self._name)
        self._log_path = log_path
        self._start_timeout_seconds = start_timeout_seconds
        # A router does not give its password back, and the next sidecar may find no valid one.
        self._record = run_dir / "entrance.json"
        self.entrance: Endpoint | None = None
        with suppress(FileNotFoundError, ValidationError):
            self.entrance = Endpoint.model_validate_json(self._record.read_bytes())
        self._status: Status | None = None
        self._table: Table | None = None  # known to be in force
        self._pulse: probe.Pulse | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._ready_by: float | None = None  # while the child has yet to take an order
        self._killed_starts = 0

    @property
    def status(self) -> Status | None:
        """As of the last `look`."""
        return self._status

    @property
    def is_up(self) -> bool:
        return self._status is not None

    @property
    def is_starting(self) -> bool:
        return self._ready_by is not None

    @property
    def is_listening(self) -> bool:
        status = self._status
        return status is not None and status.epoch is not None

    @property
    def is_serving(self) -> bool:
        pulse = self._pulse
        return pulse is not None and pulse.has_answered and pulse.loss is None

    @property
    def silence(self) -> Finding | None:
        pulse, advice = self._pulse, "Check the sidecar's CPU, and the number of clients."
        return pulse.silence(ServiceReason.ROUTER_UNRESPONSIVE, advice) if pulse else None

    def probe(self) -> None:
        if (pulse := self._pulse) and pulse.is_due:
            pulse.take()

    def look(self) -> None:
        """Notices that it has come up or died, and ends one that hangs."""
        if self._child:
            self._child.poll()  # first, since it may have lost to another router that now answers
        former = status = self._status
        try:
            status = self._control.status()
        except Silent:
            self._kill_hung()
            status = None
        except Refusal:
            pass  # if it is dying, the next look shows that
        self._status = status
        if former and (status is None or status.pid != former.pid):
            log.warning("The router has ended")
            self._table = self._pulse = None
        if status and not former:
            self.failure, self._ready_by, self._killed_starts = None, None, 0
        self.has_opened |= self.is_listening
        if self.is_listening and self.entrance and self._pulse is None:
            self._pulse = probe.Pulse(self.entrance, has_answered=False)
        if self._child and self._ready_by is not None:
            self._follow_start(self._child, self._ready_by)
        if self._child and self._child.returncode is not None:
            self._child = None

    def prepare(self, entrance: Endpoint) -> None:
        """Has a process on its way, which leaves the port alone until it is given a table."""
        with self._keeping_failure():
            status = self._status
            if status and (status.bind, status.port) != (entrance.address, entrance.port):
                probe.check_port_is_free(entrance)
                self.stop()
            if not (self._status or self._child) and time.monotonic() >= self._start_at:
                self._start(entrance)

    def route(self, entrance: Endpoint, table: Table, *, is_whole: bool) -> None:
        """Also ends every hold. `is_whole` says that a read would not have to wait."""
        if self._status is None:
            return
        if table != self._table or self._status.held:
            with self._keeping_failure():
                self._route(entrance, table)
        self.failure = None
        if self._pulse is None or self._pulse.endpoint != entrance:
            pulse = probe.Pulse(entrance, has_answered=False)
            if is_whole:
                pulse.take()
            self._pulse = pulse

    def hold(self, instances: Collection[int]) -> None:
        """Raises `Refusal`, and holds nothing, if they still owe replies after some seconds."""
        if not self.is_listening:
            return
        self._table = None
        try:
            self._status = self._control.hold(instances)
        except Silent:
            self._kill_hung()
        except Refusal as refusal:
            if refusal.reason != RouterReason.UNREACHABLE:  # or else it sends nothing anyway
                with suppress(Refusal):
                    self._control.release()
                raise

    def stop(self) -> None:
        """Returns once the port is free."""
        if self._status or self._child:
            self._control.stop()
            if self._child:
                self._child.kill()  # it may not have had its socket yet
                self._child.wait()
            self._start_at = 0
        self._status = self._table = self._pulse = self._child = self.failure = None
        self._ready_by, self.has_opened = None, False

    def _start(self, entrance: Endpoint) -> None:
        self._start_at = time.monotonic() + _SECONDS_BETWEEN_STARTS
        log.info("Starting the router")
        with self._log_path.open("ab") if self._log_path else nullcontext() as output:
            self._child = subprocess.Popen(
                command_line(self._name, entrance.address, entrance.port),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._ready_by = time.monotonic() + self._start_timeout_seconds

    def _follow_start(self, child: subprocess.Popen[bytes], ready_by: float) -> None:
        if child.returncode is None:
            if time.monotonic() < ready_by:
                return
            child.kill()
            child.wait()
            self._fail_start(f"took none within {self._start_timeout_seconds:g} s")
        elif child.returncode > 0:
            self._fail_start(f"exited with status {child.returncode}")
        else:
            self._killed_starts += 1
            if self._killed_starts > _KILLED_STARTS_ALLOWED:
                self._fail_start(f"is ended by signal {-child.returncode} each time that it starts")
        self._ready_by = None

    def _fail_start(self, what_it_did: str) -> None:
        """`run` removes the log when it gives up, so its end is quoted."""
        output = self._log_path.read_text(errors="replace") if self._log_path else ""
        self._fail(router_failed(one_that(what_it_did, output)))

    def _kill_hung(self) -> None:
        """Its clients get nothing, and on waking it would send what was to be held."""
        log.warning("The router does not answer, so it is killed")
        self._control.kill()

    def _route(self, entrance: Endpoint, table: Table) -> None:
        is_opening, self._table = not self.is_listening, None
        if is_opening:
            probe.check_port_is_free(entrance)
        if entrance != self.entrance:
            draft = self._record.with_suffix(".tmp")
            draft.touch(mode=0o600)
            draft.write_text(entrance.model_dump_json(), encoding="utf-8")
            draft.replace(self._record)
            self.entrance = entrance
        self._status = self._control.route(table, release=True)
        self._table, self.has_opened = table, True
        if is_opening:
            log.info("The router listens on %s", entrance.place)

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


def router_failed(found: str) -> Refusal:
    return Refusal(
        ServiceReason.ROUTER_FAILED,
        expected="a router that takes orders",
        found=found,
        next_step="Read the sidecar's log, and check its memory limit.",
    )
