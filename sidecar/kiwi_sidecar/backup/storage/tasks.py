"""Runs requests side by side, with a bound on how many are under way."""

import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

import psutil

from kiwi_model.backup.summary import TransferProgress

THREADS = 6  # they mostly wait for the server, and each sender holds one piece in memory
_NICENESS = 10  # at 19 it would hardly move beside a busy engine, and hold its files all the while

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
OnProgress = Callable[[TransferProgress], object]


def unreported(_: TransferProgress) -> None:
    """For a caller that shows no progress."""


def as_finished(
    work: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    *,
    yielding: bool = False,
    threads: int = THREADS,
) -> Generator[tuple[Task, Outcome], None, None]:
    """After a failure it begins no more, and raises it once those under way have ended."""
    waiting = iter(tasks)
    running: dict[Future[Outcome], Task] = {}
    with ThreadPoolExecutor(threads, initializer=_yield_to_engine if yielding else None) as pool:
        while True:
            for task in itertools.islice(waiting, threads - len(running)):
                running[pool.submit(work, task)] = task
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


def _yield_to_engine() -> None:
    """Linux keeps both priorities per thread, so locks and the disk are still watched on time."""
    thread = threading.get_native_id()
    os.setpriority(os.PRIO_PROCESS, thread, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, thread)))
    psutil.Process(thread).ionice(psutil.IOPRIO_CLASS_BE, 7)
