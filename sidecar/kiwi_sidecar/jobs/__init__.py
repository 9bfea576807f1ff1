"""Runs work in a child process, which keeps RocksDB, numba and boto3 out of the control process.

A job is a module-level function, with its arguments bound by `functools.partial`. It is given a
callback for progress. It imports the heavy code inside its body, so only the child loads that.
The job, its progress and its result are pickled over a socket, since both ends run the same code.
The command line holds no argument of the job, only a name for `ps`.

1. All progress that a job reported is passed on, in order, before its result or its error.
2. A child never outlives its `with` block or its parent. So every job must be safe to kill, and
   to repeat afterwards.

`run` is for a job with one result. `Child` keeps what a job returned, and makes further calls on
it. The child's side is `__main__`. The jobs are in `control.jobs`, `processes.vector_guard` and
`reshard.worker`.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import Generic, Self, TypeVar, cast

_CHECK_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1

Progress = TypeVar("Progress")
Result = TypeVar("Result")
State = TypeVar("State")
Job = Callable[[Callable[[Progress], None]], Result]


class Kind(Enum):
    """Each message after the job itself is a pair of its kind and its content."""

    CALL = auto()
    NOTIFY = auto()
    PROGRESS = auto()
    RESULT = auto()
    ERROR = auto()


class Cancelled(Exception):
    """The child was killed because its work is no longer wanted. That is no failure."""


class Died(Exception):
    """The child ended with no result. The status is negative after a signal."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it ended with status {status}")
        self.status = status


class Child(Generic[State, Progress]):
    """Use it on one thread: Linux kills the child when the thread that started it ends."""

    def __init__(
        self,
        name: str,
        job: Job[Progress, State],
        on_progress: Callable[[Progress], None],
        *,
        raises: tuple[type[Exception], ...],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Errors of the types in `raises` are raised here. Any other ends the child."""
        import multiprocessing  # the router imports this module only for `end_with`

        self._on_progress = on_progress
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", __name__, name, str(os.getpid()), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the parent to act on
            )
        self._send((job, raises))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._process.wait()
        self._connection.close()

    def kill(self) -> None:
        self._process.kill()

    def call(self, function: Callable[[State], Result], check: Callable[[], None]) -> Result:
        """Waits for the result. `check` is called meanwhile, and may raise."""
        self._send((Kind.CALL, function))
        check_at = time.monotonic()
        while True:
            if time.monotonic() >= check_at:
                check()
                check_at = time.monotonic() + _CHECK_SECONDS
            if not self._connection.poll(_CHECK_SECONDS):
                continue
            try:
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                raise Died(self._process.wait()) from None
            if kind is Kind.RESULT:
                return cast(Result, content)
            if kind is Kind.ERROR:
                raise content
            self._on_progress(content)

    def notify(self, function: Callable[[State], None]) -> None:
        """Does not wait. The child runs it on another thread, even during a call."""
        self._send((Kind.NOTIFY, function))

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # the next `call` finds out why the child has gone
            self._connection.send(message)


def run(
    name: str,
    job: Job[Progress, Result],
    on_progress: Callable[[Progress], None] = lambda _: None,
    *,
    is_cancelled: Callable[[], bool],
    raises: tuple[type[Exception], ...],
    environment: Mapping[str, str] | None = None,
) -> Result:
    """Raises `Cancelled`, `Died`, or the job's own error if `raises` has its type."""
    was_killed = False

    def check() -> None:
        nonlocal was_killed
        if is_cancelled():  # it does not raise, so the progress that is on its way still arrives
            was_killed = True
            child.kill()

    with Child(name, job, on_progress, raises=raises, environment=environment) as child:
        try:
            return child.call(_itself, check)
        except Died:
            if was_killed:
                raise Cancelled from None
            raise


def _itself(result: Result) -> Result:
    return result


def end_with(parent: int) -> None:
    """Has Linux kill this process when the thread of `parent` that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(1)
