"""Follows a store by asking its pod, so that it works while the operator is away."""

import time
from collections.abc import Iterator

from kiwi_model.protocol import Progress, ReshardReport
from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import Outcome
from kiwi_model.status import StoreStatus
from kiwi_model.terminal import format_bytes
from kiwi_operator.plugin import Json, output
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Goal, Snapshot
from kiwi_operator.plugin.store import Store

OPERATOR_SECONDS = 30  # after this long with no sign of it, it is taken to be away
# Each look starts a process in the pod, so they become rarer as the wait grows.
_SHORTEST_PAUSE_SECONDS = 0.3
_LONGEST_PAUSE_SECONDS = 5
_PAUSE_PER_SECOND_WAITED = 0.1
_LASTING = (Reason.FORBIDDEN, Reason.STORE_NOT_FOUND, Reason.KUBECTL_MISSING, Reason.NOT_INSTALLED)


def ticks(store: Store, what: str, timeout_seconds: float | None) -> Iterator[float]:
    """The seconds waited so far, until the caller has had enough or the time is up."""
    began = time.monotonic()
    while True:
        yield time.monotonic() - began
        waited = time.monotonic() - began
        if timeout_seconds is not None and waited >= timeout_seconds:
            raise Refusal(
                Reason.TIMED_OUT,
                expected=f"{what} within {timeout_seconds:g} s",
                found="that it takes longer",
                next_step=f"Nothing was undone. See {store.suggest('status')}.",
            )
        pause = max(_SHORTEST_PAUSE_SECONDS, waited * _PAUSE_PER_SECOND_WAITED)
        time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))


def looks(
    store: Store, what: str, timeout_seconds: float | None, advance: output.Advance
) -> Iterator[tuple[Snapshot, float]]:
    """Outlasts a pod that is replaced and an API server that is away."""
    for waited in ticks(store, what, timeout_seconds):
        try:
            snapshot = store.look()
            if snapshot.unreachable and snapshot.unreachable.reason in _LASTING:
                raise snapshot.unreachable
        except Refusal as failure:
            if failure.reason in _LASTING:
                raise
            advance("Waiting for the API server", None, failure.finding.found)
        else:
            yield snapshot, waited


def await_idle(store: Store, timeout_seconds: float | None) -> Snapshot:
    """Until no reshard runs, and none is about to."""
    obstacle = None
    with output.progress() as advance:
        for snapshot, waited in looks(store, "the reshard to end", timeout_seconds, advance):
            if snapshot.is_live and (running := snapshot.running):
                waiting_for = running.progress.waiting_for
                if waiting_for and waiting_for.reason != obstacle:
                    output.note(describe_wait(store, waiting_for))
                obstacle = waiting_for.reason if waiting_for else None
                show_progress(snapshot.live, advance)
            elif _will_not_start(snapshot) or (snapshot.is_live and not snapshot.pending):
                break
            elif snapshot.unreachable:
                advance("Waiting for the pod", None, snapshot.unreachable.reason)
            elif waited < OPERATOR_SECONDS or snapshot.is_observed:
                advance("Waiting for the operator", None, "")
            else:
                advance("The operator has not seen the edit. Is it running?", None, "")
    return snapshot


def _will_not_start(snapshot: Snapshot) -> bool:
    return snapshot.spec["paused"] or snapshot.stall is not None


def await_goal(store: Store, goal: Goal, timeout_seconds: float | None) -> Snapshot:
    snapshot = await_idle(store, timeout_seconds)
    if snapshot.is_live and snapshot.live.has_reached(*goal):
        return snapshot
    expected, next_step = f"a reshard to {goal.topology}", f"See {store.suggest('status')}."
    if Goal.of_spec(snapshot.spec) != goal:
        found = "that it was aborted, or given another target"
    elif stall := snapshot.stall:
        raise stalled(stall, expected=expected, next_step=next_step)
    else:
        found, next_step = "spec.paused", "Set it to false, and the reshard begins."
    raise Refusal(Reason.RESHARD_STOPPED, expected=expected, found=found, next_step=next_step)


def stalled(stall: Json, *, expected: str, next_step: str) -> Refusal:
    found = f"that the store is stalled: {stall['message'].rstrip('.')}"
    return Refusal(stall["reason"], expected=expected, found=found, next_step=next_step)


def show_progress(live: StoreStatus, advance: output.Advance) -> None:
    if live.reshard:
        advance(live.phase, live.reshard.progress.share, describe_figures(live.reshard.progress))


def describe_figures(progress: Progress) -> str:
    if progress.waiting_for:
        return progress.waiting_for.reason
    rate, left, lag = progress.bytes_per_second, progress.seconds_left, progress.lag_bytes
    parts = (
        progress.step,
        progress.rows_copied and f"{progress.rows_copied:,} rows",
        rate and f"{format_bytes(rate)}/s",
        left and f"{output.duration(left)} left",
        lag and f"{format_bytes(lag)} behind",
    )
    return ", ".join(str(part) for part in parts if part)


def describe_wait(store: Store, finding: Finding) -> str:
    if finding.reason == TopologyReason.AWAITING_APPROVAL:
        next_step = f"Read and approve it with {store.suggest('approve')}."
        finding = finding.model_copy(update={"next_step": next_step})
    return output.describe("Waiting", finding)


def describe_move(reshard: ReshardReport | Outcome) -> str:
    plan = reshard.plan
    source, target = plan.source, plan.target
    if reshard.request.repair:
        return "a repair"
    if reshard.request.compact is not None:
        return "a compaction"
    if source == target:
        return f"a move of {plan.moving_slots:,} slots"
    start = source.db_instance_num if source.routing == target.routing else source
    return f"from {start} to {target}"


def describe_arrival(before: Snapshot, after: Snapshot) -> str:
    text, outcome = f"The store has {after.topology}.", after.live.last_reshard
    if outcome and outcome != before.live.last_reshard and outcome.pause_seconds is not None:
        text += f" Clients waited {outcome.pause_seconds:.2f} s for the switch."
    return text
