"""Does for `kiwi-store run` what the router's container does in a pod: keeps its process running.

The process has its own session, and outlives a killed sidecar.
"""

import logging
import subprocess
import time
from pathlib import Path

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.control.control_socket import local_router_name
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.engine import one_that
from kiwi_sidecar.processes.plan import ClientEndpoint
from kiwi_sidecar.processes.router import SupervisedRouter, router_failed
from kiwi_sidecar.router.control import Silent, command_line

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_STARTS = 1
_KILLED_STARTS_ALLOWED = 2  # in a row; more points to a memory limit


class LocalRouter(SupervisedRouter):
    def __init__(self, run_dir: Path, *, start_timeout_seconds: float) -> None:
        self._name = local_router_name(run_dir)
        super().__init__(self._name, run_dir, start_timeout_seconds=start_timeout_seconds)
        self.is_of_another_release = False  # an earlier run left it, and it may be serving
        self._log_path = run_dir / "router.log"
        self._child: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._ready_by: float | None = None  # while the child has yet to take an order
        self._killed_starts = 0

    @property
    def is_in_use(self) -> bool:
        return bool(super().is_in_use or self.is_up or self._child or self.is_of_another_release)

    @property
    def is_starting(self) -> bool:
        return self._ready_by is not None

    def look(self) -> None:
        if self._child:
            self._child.poll()  # first, since it may have lost to another router that now answers
        super().look()
        if self.is_up:
            self._ready_by, self._killed_starts = None, 0
        if self._child and self._ready_by is not None:
            self._follow_start(self._child, self._ready_by)
        if self._child and self._child.returncode is not None:
            self._child = None

    def prepare(self, endpoint: ClientEndpoint) -> None:
        with self._keeping_failure():
            status = self.status
            if status and (status.bind, status.port) != (endpoint.address, endpoint.port):
                probe.check_port_is_free(endpoint)
                self.stop()
            elif self.is_of_another_release:
                self.stop()
            if not (self.is_up or self._child) and time.monotonic() >= self._start_at:
                self._start(endpoint)

    def stop(self) -> None:
        if self.is_of_another_release:
            self._control.kill()
        elif self.is_up or self._child:
            self._control.stop()
            self._start_at = 0
        if self._child:
            self._child.kill()  # it may not have had its socket yet
            self._child.wait()
        self.status = self._child = self._ready_by = None
        self.is_of_another_release = False
        super().stop()

    def _note_no_answer(self, refusal: Refusal) -> None:
        self.is_of_another_release = refusal.reason == RouterReason.BAD_ORDER
        if self.is_of_another_release:
            self.endpoint = None  # so that it is replaced only by a run that passes the gate
        elif isinstance(refusal, Silent):
            log.warning("The router does not answer, so it is killed")
            self._control.kill()
            self._note(None)

    def _start(self, endpoint: ClientEndpoint) -> None:
        self._start_at = time.monotonic() + _SECONDS_BETWEEN_STARTS
        log.info("Starting the router")
        with self._log_path.open("ab") as output:
            self._child = subprocess.Popen(
                command_line(self._name, endpoint.address, endpoint.port),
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
        found = one_that(what_it_did, self._log_path.read_text(errors="replace"))
        self._fail(router_failed(found, "Check the installation, and the machine's free memory."))
