"""Which instances are to be rewritten without the rows that have moved away, and when.

An instance that gives slots away keeps its tables, so that a move writes only what moves. The
sidecar rewrites it later, in a reshard of its own that moves nothing and yields to any other.
"""

from datetime import datetime, timedelta

from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Finding
from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.state import Compaction, StoreState
from kiwi_model.topology.plans import Move

# Moves often come in a row, and one rewrite then serves them all.
DELAY = timedelta(minutes=5)
_FIRST_BACK_OFF = timedelta(hours=1)
_MOST_DOUBLINGS = 7


def is_due(state: StoreState, now: datetime) -> bool:
    return not state.reshard and state.compaction is not None and state.compaction.not_before <= now


def next_request(state: StoreState) -> ReshardRequest:
    assert state.compaction
    return ReshardRequest(
        target=state.topology,
        origin=Origin.SIDECAR,
        compact=state.compaction.instances[0],
        switch_window=state.compaction.switch_window,
        rate_limit_bytes=state.compaction.rate_limit_bytes,
    )


def after_reshard(state: StoreState, now: datetime) -> Compaction | None:
    """What is left to do once the store's reshard, which has switched, is finished."""
    assert state.reshard and state.reshard.commit
    request, earlier = state.reshard.request, state.compaction
    source, target = state.reshard.commit.retired.placement, state.layout.placement
    move = Move.between(source, target, repair=request.repair, compact=request.compact)
    gone = set(move.sources) - set(move.successors)  # rewritten, or removed
    candidates = dict.fromkeys((*(earlier.instances if earlier else ()), *move.senders))
    instances = tuple(number for number in candidates if number not in gone)
    if not instances:
        return None
    if earlier and request.compact is not None:
        return earlier.model_copy(update={"instances": instances, "failures": 0, "cause": None})
    return Compaction(
        instances=instances,
        not_before=now + DELAY,
        switch_window=request.switch_window or (earlier.switch_window if earlier else None),
        rate_limit_bytes=request.rate_limit_bytes,
    )


def back_off(state: StoreState, now: datetime, cause: Finding | None) -> StoreState:
    """The instance goes last, since the others may fit on the disk, and make room for it."""
    due = state.compaction
    assert due
    changes = {
        "instances": (*due.instances[1:], due.instances[0]),
        "not_before": now + _FIRST_BACK_OFF * 2 ** min(due.failures, _MOST_DOUBLINGS),
        "failures": due.failures + (cause is not None),
        "cause": cause,
    }
    return state.model_copy(update={"compaction": due.model_copy(update=changes)})


def put_off(state: StoreState, until: datetime) -> StoreState:
    assert state.compaction
    due = state.compaction.model_copy(update={"not_before": until})
    return state.model_copy(update={"compaction": due})


def follow(state: StoreState, request: ReshardRequest) -> StoreState:
    """A spec that still names the finished move goes on setting the window and the rate limit."""
    if state.compaction is None or request.origin is not Origin.SPEC:
        return state
    limits = {"switch_window": request.switch_window, "rate_limit_bytes": request.rate_limit_bytes}
    return state.model_copy(update={"compaction": state.compaction.model_copy(update=limits)})


def warnings(state: StoreState) -> tuple[Finding, ...]:
    if state.compaction is None or (cause := state.compaction.cause) is None:
        return ()
    finding = Finding(
        reason=ReshardReason.COMPACTION_FAILED,
        expected="to free the space of the rows that have moved away",
        found=f"that this failed with {cause.reason}: {cause.found}",
        next_step="No key is affected. It is tried again later, or now by `kiwi-store compact`.",
    )
    return (finding,)
