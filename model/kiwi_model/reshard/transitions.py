"""The steps of a reshard, as functions from one state to the next.

Stable -> Preparing -> Copying -> CatchingUp -> Switching -> (commit) -> Cleaning -> Stable.
Before the commit a reshard may go back to an earlier phase, or end. After it, only `undo` leads
back, and that is another commit.
"""

from collections.abc import Mapping
from datetime import datetime

from kiwi_model.refusal import Finding
from kiwi_model.reshard import compactions
from kiwi_model.reshard.request import Origin
from kiwi_model.state import Commit, InstanceRecord, Layout, Outcome, Phase, Result, StoreState


def amend(state: StoreState, **changes: object) -> StoreState:
    assert state.reshard
    return state.model_copy(update={"reshard": state.reshard.model_copy(update=changes)})


def commit(
    state: StoreState,
    built: Mapping[int, InstanceRecord],
    *,
    hidden: tuple[str, ...],
    superseded: tuple[str, ...],
) -> StoreState:
    """Takes the instances and quarantines that this reshard made, and keeps any other instance.

    A repair has used up the hidden sets.
    """
    assert state.reshard and state.phase is Phase.SWITCHING and not state.reshard.is_committed
    records = {**dict(enumerate(state.layout.instances)), **built}
    numbers = range(state.reshard.target.manifest.db_instance_num)
    layout = Layout(placement=state.reshard.target, instances=tuple(records[n] for n in numbers))
    hidden = () if state.reshard.request.repair else state.hidden + hidden
    return _switch(state, layout, hidden, state.superseded + superseded, None)


def undo(state: StoreState, cause: Finding) -> StoreState:
    """Only for a new layout that has taken no write."""
    assert state.reshard and state.reshard.commit and state.phase is Phase.SWITCHING
    left = state.reshard.commit
    state = _switch(state, left.retired, left.retired_hidden, left.retired_superseded, cause)
    return amend(state, phase=Phase.CLEANING)


def finish(state: StoreState, now: datetime) -> StoreState:
    assert state.reshard and state.reshard.commit and state.phase is Phase.CLEANING
    if cause := state.reshard.commit.undone_by:
        return end(state, Result.FAILED, now, cause)
    if state.reshard.request.repair:
        state = state.model_copy(update={"warnings": ()})
    state = state.model_copy(update={"compaction": compactions.after_reshard(state, now)})
    return end(state, Result.FINISHED, now)


def end(
    state: StoreState, result: Result, now: datetime, cause: Finding | None = None
) -> StoreState:
    reshard = state.reshard
    assert reshard and (reshard.phase is Phase.CLEANING or not reshard.is_committed)
    if reshard.is_automatic:  # `last_reshard` stays the one that somebody asked for
        state = state.model_copy(update={"reshard": None})
        return state if result is Result.FINISHED else compactions.back_off(state, now, cause)
    outcome = Outcome(
        request=reshard.request,
        plan=reshard.plan,
        result=result,
        cause=cause,
        started_at=reshard.started_at,
        ended_at=now,
        pause_seconds=reshard.pause_seconds,
    )
    is_stopped = reshard.request.origin is Origin.SPEC and result is not Result.FINISHED
    stopped = outcome if is_stopped else state.stopped_reshard
    changes = {"reshard": None, "last_reshard": outcome, "stopped_reshard": stopped}
    return state.model_copy(update=changes)


def _switch(
    state: StoreState,
    layout: Layout,
    hidden: tuple[str, ...],
    superseded: tuple[str, ...],
    undone_by: Finding | None,
) -> StoreState:
    left = Commit(
        retired=state.layout,
        retired_hidden=state.hidden,
        retired_superseded=state.superseded,
        sequences=tuple(instance.durable_sequence for instance in layout.instances),
        undone_by=undone_by,
    )
    changes = {
        "epoch": state.epoch + 1,
        "layout": layout,
        "former_topologies": tuple(dict.fromkeys((*state.former_topologies, state.topology))),
        "hidden": hidden,
        "superseded": superseded,
    }
    return amend(state, commit=left).model_copy(update=changes)
