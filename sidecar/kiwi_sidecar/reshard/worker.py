"""The control process's handle on a worker, which keeps RocksDB and numba out of this process."""

import errno
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, Self

from kiwi_model.refusal import Refusal
from kiwi_sidecar.files import StartOver
from kiwi_sidecar.limits import thread_count
from kiwi_sidecar.reshard import messages

_CHECK_SECONDS = 0.05
_LONGEST_STANDSTILL_SECONDS = 900


class WorkerLost(Exception):
    """It died or hung. What it had finished is still good."""


class Worker:
    def __init__(self, observe: Callable[[messages.Reading | messages.Copied], None]) -> None:
        self._observe = observe
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", f"{__package__}.worker_main", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                # With a heap for each of its many threads, freed memory would pile up.
                env=os.environ | {"MALLOC_ARENA_MAX": str(thread_count())},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the control process to act on
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except ConnectionError:
            raise self._lost() from None

    def call(self, step: str, check: Callable[[], None], *, seconds: float | None = None) -> Any:
        """Runs a method of `Mover`. `check` is called while it runs, and may raise.

        It has `seconds` in all, or else as long as it keeps getting somewhere.
        """
        patience = seconds or _LONGEST_STANDSTILL_SECONDS
        deadline, reading = time.monotonic() + patience, None
        self.send(step)
        while time.monotonic() < deadline:
            check()
            if not self._connection.poll(_CHECK_SECONDS):
                continue
            match message := self._receive():
                case messages.Done(result):
                    return result
                case messages.Refused(finding):
                    raise Refusal.of(finding)
                case messages.Failed(cause, is_out_of_space):
                    raise OSError(errno.ENOSPC, cause) if is_out_of_space else StartOver(cause)
                case messages.Reading() if message != reading and seconds is None:
                    deadline, reading = time.monotonic() + patience, message
            self._observe(message)
        raise WorkerLost(f"the worker stood in the step {step!r} for {patience:g} s")

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._lost() from None

    def _lost(self) -> WorkerLost:
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return WorkerLost(f"the worker {how}")
