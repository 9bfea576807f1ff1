"""Which compactions a move of slots leaves due, and how they yield to what people ask."""

from datetime import time, timedelta

import pytest

from kiwi_model.protocol import report_of
from kiwi_model.reshard import intents, transitions
from kiwi_model.reshard.request import Origin, SlotRange, SwitchWindow
from kiwi_model.state import Phase, Result
from tests.support.resharding import request_for
from tests.topology.test_requests import CAUSE, NOW, layout_of, plan_for, store_of, submit

LATER = NOW + timedelta(minutes=5)


def redis(count, origin=Origin.SPEC, **terms):
    return request_for(count, origin, routing="Redis", **terms)


def commit(state):
    built = dict(enumerate(layout_of(8, state.epoch + 1).instances))
    state = transitions.amend(state, phase=Phase.SWITCHING)
    return transitions.commit(state, built, hidden=(), superseded=())


def finish(state):
    return transitions.finish(transitions.amend(commit(state), phase=Phase.CLEANING), NOW)


def grown(**terms):
    """From 2 instances to 3."""
    return finish(submit(finish(submit(store_of(1), redis(2))), redis(3, **terms)))


def begin(state, now=LATER):
    return intents.begin_compaction(state, now, plan_for)


@pytest.mark.parametrize(
    ("following", "due"),
    [
        (redis(4), (0, 1, 2)),
        (redis(1), (0,)),
        (redis(3, slots=[SlotRange(first=0, last=16383, instance=0)]), (0, 1, 2)),
        (redis(3, Origin.COMMAND, compact=1), (0,)),
        (redis(3, Origin.COMMAND, repair=True), None),
        (request_for(3), None),
    ],
)
def test_an_instance_is_due_from_giving_slots_until_it_is_rewritten(following, due):
    assert grown().compaction.instances == (0, 1)
    compaction = finish(submit(grown(), following)).compaction
    assert (compaction and compaction.instances) == due


def test_compactions_are_not_reported_as_reshards_and_keep_the_digest():
    state = before = grown()
    for number in range(2):
        state = begin(state)
        assert state.reshard.request.compact == number
        report = report_of(state)
        assert (report.phase, report.reshard) == (Phase.STABLE, None)
        assert report.last_reshard == before.last_reshard
        state = finish(state)
        assert plan_for(state, redis(4)).digest == plan_for(before, redis(4)).digest
    assert "compact" not in state.model_dump_json()


def test_a_compaction_has_the_terms_of_the_move_and_waits_unseen_for_its_window():
    window = SwitchWindow(start=time(2), end=time(3))
    state = grown(switch_window=window, rate_limit_bytes=5)
    assert begin(state, NOW) == state
    state, near = begin(state), NOW + timedelta(hours=1, minutes=50)
    assert (state.reshard, state.compaction.not_before) == (None, near)
    request = begin(state, near).reshard.request
    assert (request.switch_window, request.rate_limit_bytes) == (window, 5)


@pytest.mark.parametrize("origin", [Origin.SPEC, Origin.COMMAND])
def test_a_request_displaces_a_compaction_unless_it_asks_for_nothing(origin):
    state = begin(grown())
    assert submit(state, redis(3, origin)) == state == intents.withdraw(state, NOW)
    displaced = submit(state, redis(4, origin))
    assert displaced.reshard.request == redis(4, origin)
    assert (displaced.last_reshard, displaced.compaction) == (state.last_reshard, state.compaction)
    pinned = submit(state, redis(3, origin, slots=[SlotRange(first=0, last=0, instance=0)]))
    assert pinned.reshard is None  # its commit would have dropped the pin


def test_an_abort_puts_a_compaction_off_and_is_never_refused():
    state = intents.abort(begin(grown()), LATER)
    assert (state.reshard, state.compaction.not_before) == (None, LATER + timedelta(hours=1))
    switched = commit(begin(grown()))
    assert intents.abort(switched, LATER) == switched


def test_each_failure_doubles_the_wait_and_gives_another_instance_its_turn():
    state, hours, tried = grown(), [], []
    for _ in range(9):
        now = state.compaction.not_before
        state = begin(state, now)
        tried.append(state.reshard.request.compact)
        state = transitions.end(state, Result.FAILED, now, CAUSE)
        hours.append((state.compaction.not_before - now) / timedelta(hours=1))
    assert hours == [1, 2, 4, 8, 16, 32, 64, 128, 128]
    assert tried[:3] == [0, 1, 0]
    assert (state.last_reshard.result, state.stopped_reshard) == (Result.FINISHED, None)


def test_a_failure_is_a_warning_until_a_compaction_succeeds():
    state = transitions.end(begin(grown()), Result.FAILED, LATER, CAUSE)
    (warning,) = report_of(state).warnings
    assert warning.reason == "CompactionFailed"
    assert CAUSE.reason in warning.found
    assert report_of(finish(begin(state, state.compaction.not_before))).warnings == ()


def test_the_window_outlasts_a_later_move_and_follows_the_spec():
    window, other = (SwitchWindow(start=time(hour), end=time(hour + 1)) for hour in (2, 4))
    state = finish(submit(grown(switch_window=window), redis(4, Origin.COMMAND)))
    assert state.compaction.switch_window == window
    assert submit(state, redis(4, switch_window=other)).compaction.switch_window == other
