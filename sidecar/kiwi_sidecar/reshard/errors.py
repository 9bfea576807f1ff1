"""The ways in which an attempt at a reshard fails."""

from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Refusal

RETRY = "To try again, repeat the command, or remove `spec.reshard` and add it back."
UNCHANGED = "The store is as it was."


class Postponed(Exception):
    """The approval has been withdrawn, or the switch window is now too far away."""


def unknown_row(found: str) -> Refusal:
    return Refusal(
        ReshardReason.ROW_UNKNOWN,
        expected="only rows and WAL operations that Kiwi is known to write",
        found=found,
        next_step=f"{UNCHANGED} Use a release of this operator that knows your Kiwi's format.",
    )


def mismatch(expected: str, found: str) -> Refusal:
    return Refusal(
        ReshardReason.VERIFICATION_FAILED,
        expected=expected,
        found=found,
        next_step=f"{UNCHANGED} Check the disk and the clock, and report this. {RETRY}",
    )
