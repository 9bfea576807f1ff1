"""The ways in which a reshard fails or is cut short."""

from kiwi_model.reasons import ReshardReason, ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import ReshardRequest
from kiwi_model.state import Outcome, Result, StoreState
from kiwi_model.topology.plans import target_placement

RETRY = "To try again, repeat the command, or remove `spec.reshard` and add it back."
UNCHANGED = "The store is as it was."


class Superseded(Exception):
    """The reshard has been aborted, or replaced by another."""


class Interrupted(Exception):
    """The process is ending. The reshard will be resumed."""


class Postponed(Exception):
    """The approval has been withdrawn, the switch window is too far away, or memory is short."""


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


def require_arrival(after: StoreState, request: ReshardRequest, outcome: Outcome | None) -> None:
    has_arrived = target_placement(after, request) == after.layout.placement
    has_stopped = outcome is not None and outcome.result is not Result.FINISHED
    if not has_arrived or (request.rewrites_in_place and has_stopped):
        if outcome and outcome.cause:
            raise Refusal.of(outcome.cause)
        raise Refusal(
            ServiceReason.RESHARD_ABORTED,
            expected=f"the reshard to {request.target} to finish",
            found=f"that it was aborted, so no slot has moved and the store has {after.topology}",
            next_step="Repeat the command to start it again.",
        )
