"""What a request, a withdrawal or an abort does to a store's state, in every phase.

It also says whether a reshard must wait for its approval or its switch window.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from kiwi_model.reasons import ServiceReason, TopologyReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard import compactions
from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.reshard.transitions import amend, end
from kiwi_model.state import Phase, Plan, Reshard, Result, StoreState
from kiwi_model.topology.plans import is_approved, target_placement

_SHORTEST_LEAD_SECONDS = 600
_LEAD_PER_ESTIMATED_SECOND = 3


def require_epoch(state: StoreState, seen: int) -> None:
    """Each command that changes a store names the epoch that it saw."""
    if state.epoch != seen:
        raise Refusal(
            ServiceReason.EPOCH_MOVED,
            expected=f"epoch {seen}, at which the request was made",
            found=f"epoch {state.epoch}",
            next_step="Look at the store again, and repeat the request if it still holds.",
        )


def submit(
    state: StoreState,
    request: ReshardRequest,
    now: datetime,
    make_plan: Callable[[StoreState, ReshardRequest], Plan],
) -> StoreState:
    if state.stopped_reshard and state.stopped_reshard.request == request:
        return state
    if (running := state.requested_reshard) and running.request.goal == request.goal:
        return _restate(state, running, request)
    target = target_placement(state, request)
    is_in_place = target.manifest == state.layout.placement.manifest
    moves_nothing = is_in_place and not request.rewrites_in_place
    if (running := state.reshard) and running.is_automatic:
        if moves_nothing and target == state.layout.placement:
            running = None  # such as a spec that still names the finished move
        elif not running.is_committed:
            state, running = state.model_copy(update={"reshard": None}), None
    if running:
        if running.is_committed or running.request.origin is not request.origin:
            if request.origin is Origin.SPEC and moves_nothing:
                return state  # a spec that asks for nothing does not get in a command's way
            raise _in_progress(running)
        state = end(state, Result.ABORTED, now)
    if request.origin is Origin.SPEC:
        state = _forget_stop(state)
    if moves_nothing:  # though slots may have been pinned where they are, or set free
        layout = state.layout.model_copy(update={"placement": target})
        return compactions.follow(state.model_copy(update={"layout": layout}), request)
    reshard = Reshard(
        request=request,
        plan=make_plan(state, request),
        phase=Phase.PREPARING,
        migration_epoch=state.epoch + 1,
        target=target,
        started_at=now,
    )
    return state.model_copy(update={"reshard": reshard})


def begin_compaction(
    state: StoreState, now: datetime, make_plan: Callable[[StoreState, ReshardRequest], Plan]
) -> StoreState:
    """If one is due. It waits for a far switch window without being the store's reshard."""
    if not compactions.is_due(state, now):
        return state
    begun = submit(state, compactions.next_request(state), now, make_plan)
    assert begun.reshard
    wait = time_to_copy(begun.reshard, now)
    return compactions.put_off(state, now + wait) if wait else begun


def withdraw(state: StoreState, now: datetime) -> StoreState:
    """The spec asks for no reshard."""
    running = state.reshard
    if running and running.request.origin is Origin.SPEC and not running.is_committed:
        state = end(state, Result.ABORTED, now)
    return _forget_stop(state)


def abort(state: StoreState, now: datetime) -> StoreState:
    if state.reshard is None or (state.reshard.is_automatic and state.reshard.is_committed):
        return state
    if state.reshard.is_committed:
        raise Refusal(
            TopologyReason.RESHARD_COMMITTED,
            expected="a reshard that has not switched yet",
            found=f"one that has, so the store has {state.topology}",
            next_step=f"Let it finish, then reshard back to {state.reshard.plan.source}.",
        )
    return end(state, Result.ABORTED, now)


def _restate(state: StoreState, running: Reshard, request: ReshardRequest) -> StoreState:
    """A request that changes only the approval, window or rate limit keeps the work so far."""
    if request.origin is running.request.origin:
        return amend(state, request=request)
    return amend(state, approved_by_command=True) if request.origin is Origin.COMMAND else state


def _forget_stop(state: StoreState) -> StoreState:
    return state.model_copy(update={"stopped_reshard": None})


def _in_progress(running: Reshard) -> Refusal:
    if running.is_committed:
        next_step = "It has switched already. Let it finish, then ask again."
    elif running.request.origin is Origin.SPEC:
        next_step = "Let it finish, or change `spec.reshard`, which asked for it."
    else:
        next_step = "Let it finish, or stop it with `kiwi-store reshard --abort`."
    return Refusal(
        TopologyReason.RESHARD_IN_PROGRESS,
        expected="no other reshard in progress",
        found=f"one to {running.request.target}, in phase {running.phase}",
        next_step=next_step,
    )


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
