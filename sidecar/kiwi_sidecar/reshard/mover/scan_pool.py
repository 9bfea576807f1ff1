"""The threads that do bulk reading, and the limit on their rate."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import psutil

# A compiled loop returns to Python after this much, to be paced and counted.
SLICE_BYTES = 4 << 20
_NICENESS = 19

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def run_all(
    pool: ThreadPoolExecutor,
    work: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    on_failure: Callable[[], None] = lambda: None,
) -> list[Outcome]:
    """Raises only once every task has ended: the caller then closes databases that they use."""
    futures = [pool.submit(work, task) for task in tasks]
    done, pending = wait(futures, return_when=FIRST_EXCEPTION)
    for error in filter(None, map(Future.exception, done)):
        on_failure()
        wait([future for future in pending if not future.cancel()])
        raise error
    return [future.result() for future in futures]


class ScanPool:
    def __init__(self, threads: int, *, low_priority: bool) -> None:
        self.threads = threads
        # Twice as many, so that one can take the turn of each that waits for the disk.
        self._pool = ThreadPoolExecutor(
            2 * threads, initializer=_lower_priority if low_priority else None
        )
        self._turns = threading.Semaphore(threads)
        self._changed = threading.Condition()
        self._rate_limit: int | None = None
        self._paid_until = time.monotonic()
        self._is_cancelled = False
        self.rows_read = self.bytes_read = self.activity = 0

    def map(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> list[Outcome]:
        def in_turn(task: Task) -> Outcome:
            with self._turns:
                return work(task)

        return run_all(self._pool, in_turn, tasks, on_failure=self._cancel)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a task of `map`, while it needs no processor."""
        self._turns.release()
        try:
            yield
        finally:
            self._turns.acquire()

    def _cancel(self) -> None:
        with self._changed:
            self._is_cancelled = True
            self._changed.notify_all()

    def limit_rate(self, bytes_per_second: int | None) -> None:
        with self._changed:
            self._rate_limit, self._paid_until = bytes_per_second, time.monotonic()
            self._changed.notify_all()

    def slice_bytes(self) -> int:
        return min(SLICE_BYTES, max(1, (self._rate_limit or 1 << 62) // 10))

    def note_activity(self) -> None:
        """For work that is not paced, so that it is not taken for a hang."""
        self.activity += 1

    def account(self, rows: int, size: int) -> None:
        with self._changed:
            if self._is_cancelled:
                raise CancelledError
            self.note_activity()
            self.rows_read += rows
            self.bytes_read += size
            if self._rate_limit:
                now = time.monotonic()
                # A little credit lets the time spent reading count towards the wait.
                self._paid_until = max(self._paid_until, now - 0.1) + size / self._rate_limit
                self._changed.wait(self._paid_until - now)


def _lower_priority() -> None:
    """Linux keeps both priorities per thread, so the switch's own thread stays prompt."""
    thread = threading.get_native_id()
    os.setpriority(os.PRIO_PROCESS, thread, _NICENESS)
    psutil.Process(thread).ionice(psutil.IOPRIO_CLASS_BE, 7)
