"""Follows a store by asking its pod, so that it works while the operator is away."""

import time
from collections.abc import Iterator

from kiwi_model.terminal import format_bytes
from kiwi_operator.plugin import Json, output
from kiwi_operator.plugin.failure import Failure
from kiwi_operator.plugin.goals import Goal, Shape
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Snapshot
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
            raise Failure(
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
        except Failure as failure:
            if failure.reason in _LASTING:
                raise
            advance("Waiting for the API server", None, failure.finding["found"])
        else:
            yield snapshot, waited


def await_rest(store: Store, timeout_seconds: float | None) -> Snapshot:
    """Until no reshard runs, and none is about to."""
    obstacle = None
    with output.progress() as advance:
        for snapshot, waited in looks(store, "the reshard to end", timeout_seconds, advance):
            if snapshot.is_live and (running := snapshot.running):
                waiting_for = running["progress"]["waiting_for"]
                if obstacle != (obstacle := waiting_for and waiting_for["reason"]) and obstacle:
                    output.note(describe_wait(store, running))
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
    snapshot = await_rest(store, timeout_seconds)
    if snapshot.is_live and goal.is_met_by(snapshot.live):
        return snapshot
    expected, next_step = f"a reshard to {goal.shape}", f"See {store.suggest('status')}."
    if Goal.of_spec(snapshot.spec) != goal:
        found = "that it was aborted, or given another target"
    elif stall := snapshot.stall:
        raise stalled(stall, expected=expected, next_step=next_step)
    else:
        found, next_step = "spec.paused", "Set it to false, and the reshard begins."
    raise Failure(Reason.RESHARD_STOPPED, expected=expected, found=found, next_step=next_step)


def stalled(stall: Json, *, expected: str, next_step: str) -> Failure:
    found = f"that the store is stalled: {stall['message'].rstrip('.')}"
    return Failure(stall["reason"], expected=expected, found=found, next_step=next_step)


def show_progress(live: Json, advance: output.Advance) -> None:
    progress = live["reshard"]["progress"]
    advance(live["phase"], progress["share"], describe_figures(progress))


def describe_figures(progress: Json) -> str:
    if waiting_for := progress["waiting_for"]:
        return str(waiting_for["reason"])
    rate, left, lag = (progress[name] for name in ("bytes_per_second", "seconds_left", "lag_bytes"))
    parts = (
        progress["step"],
        progress["rows_copied"] and f"{progress['rows_copied']:,} rows",
        rate and f"{format_bytes(rate)}/s",
        left and f"{output.duration(left)} left",
        lag and f"{format_bytes(lag)} behind",
    )
    return ", ".join(filter(None, parts))


def describe_wait(store: Store, running: Json) -> str:
    finding = running["progress"]["waiting_for"]
    if finding["reason"] == "AwaitingApproval":
        finding = finding | {"next_step": f"Read and approve it with {store.suggest('approve')}."}
    return output.describe("Waiting", finding)


def describe_move(reshard: Json) -> str:
    """Of a running reshard, or of an outcome."""
    plan = reshard["plan"]
    source, target = Shape.of(plan["source"]), Shape.of(plan["target"])
    if reshard["request"]["repair"]:
        return "a repair"
    if reshard["request"].get("compact") is not None:
        return "a compaction"
    if source == target:
        return f"a move of {plan['moving_slots']:,} slots"
    return f"from {source.instances if source.routing == target.routing else source} to {target}"


def describe_arrival(before: Snapshot, after: Snapshot) -> str:
    text, outcome = f"The store has {after.shape}.", after.live["last_reshard"]
    if outcome != before.live["last_reshard"] and outcome["pause_seconds"] is not None:
        text += f" Clients waited {outcome['pause_seconds']:.2f} s for the switch."
    return text
