"""The plugin's error, in the form of a sidecar's refusal, and its exit statuses."""

from enum import IntEnum
from typing import Self

from kiwi_operator.plugin import Json
from kiwi_operator.plugin.reasons import Reason


class Exit(IntEnum):
    UNREACHABLE = 1
    REFUSED = 3
    UNWELL = 4
    TIMED_OUT = 5
    INTERRUPTED = 130


_EXITS: dict[str, Exit] = {
    Reason.KUBECTL_MISSING: Exit.UNREACHABLE,
    Reason.KUBECTL_FAILED: Exit.UNREACHABLE,
    Reason.NOT_INSTALLED: Exit.UNREACHABLE,
    Reason.FORBIDDEN: Exit.UNREACHABLE,
    Reason.STORE_NOT_FOUND: Exit.UNREACHABLE,
    Reason.POD_UNAVAILABLE: Exit.UNREACHABLE,
    Reason.SIDECAR_FAILED: Exit.UNREACHABLE,
    Reason.TIMED_OUT: Exit.TIMED_OUT,
}


class Failure(Exception):
    """`expected` and `found` are phrases with no full stop; `next_step` is a sentence."""

    def __init__(self, reason: str, *, expected: str, found: str, next_step: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.exit = _EXITS.get(reason, Exit.REFUSED)
        self.finding: Json = {
            "reason": reason,
            "expected": expected,
            "found": found,
            "next_step": next_step,
        }

    @classmethod
    def of(cls, finding: Json) -> Self:
        """A later release's sidecar may give more fields."""
        return cls(**{name: finding[name] for name in ("reason", "expected", "found", "next_step")})
