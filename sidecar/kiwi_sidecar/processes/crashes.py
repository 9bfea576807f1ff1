"""Remembers that engines have died. They restart so fast that no probe would show it."""

import time

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding

_REMEMBERED_SECONDS = 600


class Crashes:
    """A series of them, which ends after ten minutes with none."""

    def __init__(self) -> None:
        self._count = 0
        self._warning: Finding | None = None
        self._ends_at = 0.0

    @property
    def warning(self) -> Finding | None:
        return self._warning if time.monotonic() < self._ends_at else None

    def note(self, failure: Finding) -> None:
        self._count = self._count + 1 if self.warning else 1
        crashes = f"{self._count} crashes, the last of" if self._count > 1 else "a crash of"
        self._warning = Finding(
            reason=ServiceReason.ENGINE_CRASHED,
            expected="engines that keep running",
            found=f"{crashes} {failure.found}",
            next_step="Read the engine's log. If it was killed, check its memory limit.",
        )
        self._ends_at = time.monotonic() + _REMEMBERED_SECONDS
