"""One timed job, and the one definition of a rate."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median_low


@dataclass(frozen=True)
class Timing:
    """`keys` and `logical_bytes` count the live keys that the job wrote to a new place, or read.

    Logical bytes are what clients gave: names, values, fields, members, and 8 for a score.
    """

    seconds: float
    keys: int = 0
    logical_bytes: int = 0
    cpu_seconds: float | None = None
    peak_bytes: int | None = None

    @property
    def rate(self) -> float:
        return self.logical_bytes / self.seconds

    def __str__(self) -> str:
        text = f"{self.seconds:.2f} s"
        if self.logical_bytes:
            text += f", {self.rate / 1e6:,.0f} MB/s"
        if self.keys:
            text += f", {self.keys / self.seconds:,.0f} keys/s"
        return text


def median_of(rounds: int, measure: Callable[[], Timing]) -> Timing:
    timings = {timing.seconds: timing for timing in (measure() for _ in range(rounds))}
    return timings[median_low(timings)]


def run_timed(*command: object, env: Mapping[str, str] | None = None) -> tuple[float, str]:
    """The seconds from the start of the process to its end, and its output."""
    words, started = list(map(str, command)), time.perf_counter()
    result = subprocess.run(
        words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    if result.returncode:
        said = (result.stderr + result.stdout).strip()
        raise RuntimeError(f"`{' '.join(words)}` exited with {result.returncode}: {said}")
    return seconds, result.stdout


@contextmanager
def on_cpus(count: int | None) -> Iterator[None]:
    """Processes started inside inherit the limit, as they would a container's."""
    allowed = os.sched_getaffinity(0)
    if count and count > len(allowed):
        raise RuntimeError(f"this needs {count} CPUs, and has {len(allowed)}")
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
