"""A reshard's requests to stop and start engines, which wait here for the supervisor's loop.

`reshard.engine.Engine` says what each call promises. Requests are carried out in the order made.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from kiwi_model.refusal import Finding
from kiwi_sidecar.control.backups import Backups
from kiwi_sidecar.control.decide import Step
from kiwi_sidecar.processes import rehearsal
from kiwi_sidecar.processes.serving import ServingProcesses
from kiwi_sidecar.reshard.errors import Interrupted


class Request(NamedTuple):
    step: Step
    instances: Collection[int]
    outcome: Future[None]


class Cutover:
    def __init__(
        self,
        processes: ServingProcesses,
        backups: Backups,
        wake: threading.Event,
        spare_memory: Callable[[], float],
    ) -> None:
        self.requests: deque[Request] = deque()  # only the loop takes from it
        self._processes, self._backups, self._wake = processes, backups, wake
        self._spare_memory = spare_memory
        self._lock = threading.Lock()
        self._is_closed = False

    def stop(self, instances: Collection[int]) -> None:
        self._ask(Step.STOP_FOR_SWITCH, instances).result()

    def start(self, instances: Collection[int]) -> None:
        self._ask(Step.START_FOR_SWITCH, instances).result()

    def release(self) -> None:
        self._ask(Step.END_SWITCH, ())

    def rehearse(self, data_dir: Path, db_instance_num: int, types: Mapping[bytes, str]) -> None:
        served = self._processes.last_served
        settings = served.settings if served else {}
        rehearsal.rehearse(self._processes.starter, data_dir, db_instance_num, settings, types)

    def spare_memory(self) -> float:
        return self._spare_memory()

    def wants_backup(self) -> bool:
        return self._backups.is_declared

    def wait_for_backup(self, since: datetime) -> Finding | None:
        return self._backups.wait_for_one(since)

    def close(self) -> None:
        """Before the loop waits for the reshard, which may be waiting for the loop."""
        with self._lock:
            self._is_closed = True
            while self.requests:
                self.requests.popleft().outcome.set_exception(Interrupted())

    def _ask(self, step: Step, instances: Collection[int]) -> Future[None]:
        request = Request(step, instances, Future())
        with self._lock:
            if self._is_closed:
                request.outcome.set_exception(Interrupted())
            else:
                self.requests.append(request)
        self._wake.set()
        return request.outcome
