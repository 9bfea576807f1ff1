"""Turns what a reshard is doing into the figures that users see."""

import time
from enum import Enum
from typing import NamedTuple

from kiwi_model.protocol import Progress
from kiwi_model.refusal import Finding


class Step(Enum):
    """The share of the whole at which each begins and ends."""

    PREPARING = (0.0, 0.02)
    COPYING = (0.02, 0.55)
    CATCHING_UP = (0.55, 0.6)
    VERIFYING = (0.6, 0.92)
    REPAIRING = (0.92, 0.93)
    REHEARSING = (0.93, 0.96)
    SWITCHING = (0.96, 0.99)
    CLEANING = (0.99, 1.0)


class Workload(NamedTuple):
    """An estimate of the bytes of rows that the two steps under the rate limit read."""

    copying: int = 0
    verifying: int = 0


class _Mark(NamedTuple):
    time: float
    share: float
    size: int


class Tracker:
    """Written by the reshard's thread. Any thread may read `progress`."""

    def __init__(self) -> None:
        self.progress = Progress(step="preparing")
        self.workload = Workload()
        self._step = Step.PREPARING
        self._done = self._done_before = 0.0  # shares of the step
        self._size = self._size_before_step = 0
        self._step_began = time.monotonic()
        self._rate_limit: int | None = None
        self._origin: _Mark | None = None  # since when the pace is measured

    def begin(self, step: Step, done: float = 0.0) -> None:
        self._step, self._step_began = step, time.monotonic()
        self._size_before_step, self._done, self._done_before = self._size, done, done
        self._change(step=step.name.lower().replace("_", " "), bytes_per_second=None)
        self.advance(done)

    def advance(self, done: float) -> None:
        """Takes the finished share of the current step, which never falls."""
        self._done = max(self._done, min(done, 1.0))
        start, end = self._step.value
        now = _Mark(time.monotonic(), start + (end - start) * self._done, self._size)
        if self._origin is None and self._step is not Step.PREPARING:
            self._origin = now
        self._change(share=round(now.share, 4), seconds_left=self._seconds_left(now))

    def read(self, rows: int, size: int) -> None:
        """Takes the totals of the whole attempt."""
        self._size = size
        if self._step not in (Step.COPYING, Step.VERIFYING):
            return
        in_step = size - self._size_before_step
        self._change(bytes_per_second=round(in_step / (time.monotonic() - self._step_began)))
        if is_copying := self._step is Step.COPYING:
            self._change(rows_copied=rows)
        expected = self.workload.copying if is_copying else self.workload.verifying
        self.advance(self._done_before + in_step / max(expected, 1))

    def limit_rate(self, bytes_per_second: int | None) -> None:
        self._rate_limit, self._origin = bytes_per_second, None

    def _seconds_left(self, now: _Mark) -> float | None:
        """What the rate limit demands is worked out. All other time is taken to go on as so far."""
        origin, limit = self._origin, self._rate_limit
        if origin is None or (self._step is Step.VERIFYING and self._done == 1):
            return None  # the latter has outlasted its estimate
        elapsed, gain = now.time - origin.time, now.share - origin.share
        if limit is None:
            return round(elapsed * (1 - now.share) / gain, 1) if gain > 0 else None
        unpaced = max(0.0, elapsed - (now.size - origin.size) / limit)
        rest = unpaced * (1 - now.share) / gain if gain > 0 else 0.0
        return round(self._bytes_left() / limit + rest, 1)

    def _bytes_left(self) -> float:
        copying, verifying = self.workload
        return {
            Step.COPYING: copying * (1 - self._done) + verifying,
            Step.CATCHING_UP: verifying,
            Step.VERIFYING: verifying * (1 - self._done),
        }.get(self._step, 0)

    def lag(self, size: int) -> None:
        self._change(lag_bytes=size)

    def wait_for(self, finding: Finding | None) -> None:
        if finding:
            self._origin = None
            self._change(seconds_left=None)
        self._change(waiting_for=finding)

    def _change(self, **changes: object) -> None:
        self.progress = self.progress.model_copy(update=changes)
