"""The child process that moves a reshard's rows: what it is asked, and what it answers."""

import errno
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Protocol

from kiwi_model.refusal import Refusal
from kiwi_model.state import Layout
from kiwi_model.topology.placement import Placement
from kiwi_model.topology.plans import Move
from kiwi_sidecar import jobs, memory
from kiwi_sidecar.files import StartOver
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.reshard.resources import is_out_of_space
from kiwi_sidecar.reshard.workspace import Workspace

_LONGEST_STANDSTILL_SECONDS = 900


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    source: Layout
    target: Placement
    move: Move
    hidden: tuple[str, ...]
    serving: bool  # an engine may be writing to the source
    threads: int
    memory_bytes: int = 0  # as planned

    @property
    def source_paths(self) -> dict[int, Path]:
        instances, volume = self.source.instances, self.workspace.volume
        return {number: volume / instances[number].path for number in self.move.sources}


@dataclass(frozen=True)
class Sealed:
    hidden: tuple[str, ...]
    superseded: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """Totals since the worker started."""

    rows: int
    size: int
    activity: int  # rises for as long as it gets anywhere


@dataclass(frozen=True)
class Copied:
    shares: tuple[float, ...]  # of each sender


OnProgress = Callable[[Reading | Copied], None]


class Steps(Protocol):
    """What a worker can be asked. `mover.mover.Mover` does it, and describes each step."""

    def copy(self) -> None: ...
    def catch_up(self) -> int: ...
    def reach_cut(self) -> dict[bytes, str]: ...
    def verify(self) -> None: ...
    def repair(self) -> None: ...
    def flush(self) -> None: ...
    def clone(self) -> None: ...
    def release_spent_wals(self) -> None: ...
    def seal(self) -> Sealed: ...
    def limit_rate(self, bytes_per_second: int | None) -> None: ...
    def report_reading(self) -> None: ...


class WorkerLost(Exception):
    """It died or hung. What it had finished is still good."""


class Worker(jobs.Child[Steps, Reading | Copied]):
    def __init__(self, job: Job, on_progress: OnProgress) -> None:
        """It loads its code at once, but reads the sources' snapshots only in the first step."""
        self._pass_on = on_progress
        self._reading: Reading | None = None
        self._advanced_at = time.monotonic()
        super().__init__(
            "reshard",
            partial(_start, job),
            self._observe,
            raises=(Refusal, StartOver, OSError),
            # With a heap for each of its many threads, freed memory would pile up.
            environment=os.environ | {"MALLOC_ARENA_MAX": str(job.threads)},
        )

    def limit_rate(self, bytes_per_second: int | None) -> None:
        self.notify(partial(_limit_rate, bytes_per_second))

    def take(
        self,
        step: Callable[[Steps], jobs.Result],
        check: Callable[[], None],
        *,
        seconds: float | None = None,
    ) -> jobs.Result:
        """Runs a method of `Steps`. `check` is called while it runs, and may raise.

        It has `seconds` in all, or else as long as it keeps getting somewhere.
        """
        name, limit = step.__name__, seconds or _LONGEST_STANDSTILL_SECONDS
        began = self._advanced_at = time.monotonic()

        def check_deadline() -> None:
            if time.monotonic() - (began if seconds else self._advanced_at) > limit:
                raise WorkerLost(f"the worker stood in the step {name!r} for {limit:g} s")
            check()

        # By name, since `step` itself is the protocol's empty method.
        method: Callable[[Steps], jobs.Result] = methodcaller(name)
        try:
            return self.call(partial(_take_step, method), check_deadline)
        except jobs.Died as death:
            code = abs(death.status)
            how = "was killed by signal" if death.status < 0 else "exited with status"
            raise WorkerLost(f"the worker {how} {code}") from None

    def _observe(self, progress: Reading | Copied) -> None:
        if isinstance(progress, Reading) and progress != self._reading:
            self._reading, self._advanced_at = progress, time.monotonic()
        self._pass_on(progress)


# The rest runs in the child.

_FOR_LIFE = ExitStack()


def _start(job: Job, on_progress: OnProgress) -> Steps:
    _FOR_LIFE.enter_context(memory.announcing(job.memory_bytes))  # the parent has found the room
    from kiwi_sidecar.reshard.mover.mover import start_mover

    with _starting_over():
        return start_mover(job, on_progress)


def _take_step(step: Callable[[Steps], jobs.Result], mover: Steps) -> jobs.Result:
    with _starting_over():
        result = step(mover)
    mover.report_reading()
    return result


@contextmanager
def _starting_over() -> Iterator[None]:
    """After any error but a refusal or a full disk, the work so far is not trusted."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        if not isinstance(error, StartOver | RocksError | OSError):
            traceback.print_exc()
        cause = str(error)
        raise OSError(errno.ENOSPC, cause) if is_out_of_space(error) else StartOver(cause) from None


def _limit_rate(bytes_per_second: int | None, steps: Steps) -> None:
    steps.limit_rate(bytes_per_second)
