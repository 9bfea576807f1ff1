"""Whether a reshard must wait for its approval or its switch window."""

from datetime import datetime, timedelta

from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Finding
from kiwi_model.state import Phase, Reshard
from kiwi_model.topology.plans import is_approved

_SHORTEST_LEAD_SECONDS = 600
_LEAD_PER_ESTIMATED_SECOND = 3


def wait_to_copy(reshard: Reshard, now: datetime) -> Finding | None:
    """A copy that follows the writes keeps every expired and deleted row, so it must not wait long.

    It begins some time before the window, and twice as early after each attempt that failed.
    """
    if not is_approved(reshard):
        digest = reshard.plan.digest
        return Finding(
            reason=TopologyReason.AWAITING_APPROVAL,
            expected=f"an approval of plan {digest}",
            found="none",
            next_step=f"Read the plan, then set `spec.reshard.approvedPlan` to {digest}.",
        )
    return _wait_for_window(reshard, now, _lead(reshard))


def time_to_copy(reshard: Reshard, now: datetime) -> timedelta:
    """Until the switch window is near enough for the copy to begin."""
    window = reshard.request.switch_window
    return max(timedelta(), window.opens_in(now) - _lead(reshard)) if window else timedelta()


def wait_to_switch(reshard: Reshard, now: datetime) -> Finding | None:
    return wait_to_copy(reshard, now) or _wait_for_window(reshard, now, timedelta())


def _lead(reshard: Reshard) -> timedelta:
    lead = max(_SHORTEST_LEAD_SECONDS, _LEAD_PER_ESTIMATED_SECOND * reshard.plan.estimated_seconds)
    return timedelta(seconds=lead * 2**reshard.attempts)


def _wait_for_window(reshard: Reshard, now: datetime, lead: timedelta) -> Finding | None:
    window = reshard.request.switch_window
    if window is None or window.opens_in(now) <= lead:
        return None
    is_early = reshard.phase is Phase.PREPARING
    return Finding(
        reason=TopologyReason.AWAITING_SWITCH_WINDOW,
        expected=f"a time from {window.start:%H:%M} to {window.end:%H:%M} {window.time_zone}",
        found="too early a time to begin the copy" if is_early else "a copy that is ready sooner",
        next_step="Wait, or change `spec.reshard.switchWindow`.",
    )
