"""Turns what a reshard is doing into the figures that users see."""

import time
from enum import Enum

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


class Tracker:
    """Written by the reshard's thread. Any thread may read `progress`."""

    def __init__(self) -> None:
        self.progress = Progress(step="preparing")
        self._step = Step.PREPARING
        self._rows = self._size = self._rows_before_step = self._size_before_step = 0
        self._step_began = time.monotonic()
        self._origin: tuple[float, float] | None = None  # a time, and the share at that time

    def begin(self, step: Step, done: float = 0.0) -> None:
        self._step, self._step_began = step, time.monotonic()
        self._rows_before_step, self._size_before_step = self._rows, self._size
        self._change(step=step.name.lower().replace("_", " "), bytes_per_second=None)
        self.advance(done)

    def advance(self, done: float) -> None:
        """Takes the finished share of the current step."""
        start, end = self._step.value
        share, now = start + (end - start) * min(done, 1.0), time.monotonic()
        if self._origin is None and self._step is not Step.PREPARING:
            self._origin = (now, share)
        left = None
        if self._origin and share > self._origin[1]:
            left = round((now - self._origin[0]) * (1 - share) / (share - self._origin[1]), 1)
        self._change(share=round(share, 4), seconds_left=left)

    def read(self, rows: int, size: int) -> None:
        self._rows, self._size = rows, size
        if self._step not in (Step.COPYING, Step.VERIFYING):
            return
        seconds = time.monotonic() - self._step_began
        self._change(bytes_per_second=round((size - self._size_before_step) / seconds))
        if self._step is Step.COPYING:
            self._change(rows_copied=rows)
        elif self.progress.rows_copied:
            self.advance((rows - self._rows_before_step) / (2 * self.progress.rows_copied))

    def lag(self, size: int) -> None:
        self._change(lag_bytes=size)

    def wait_for(self, finding: Finding | None) -> None:
        if finding:
            self._origin = None
            self._change(seconds_left=None)
        self._change(waiting_for=finding)

    def _change(self, **changes: object) -> None:
        self.progress = self.progress.model_copy(update=changes)
