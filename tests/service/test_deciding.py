"""The supervisor's choice of a step, with no process and no volume."""

from dataclasses import fields, replace
from itertools import product

import pytest

from kiwi_sidecar.control.decide import Observation, Step, decide

SERVING = Observation(
    requested=None,
    is_switching=False,
    has_fault=False,
    is_declared_stopped=False,
    has_store_id=True,
    was_sent=True,
    is_check_due=False,
    was_refused=False,
    was_found_empty=False,
    is_halted=False,
    any_engine_runs=True,
    all_engines_run=True,
    is_starting=False,
    has_unsynced_stop=False,
    can_start=False,
    has_outdated_engines=False,
    may_compact=False,
)
ONE_DOWN = replace(SERVING, all_engines_run=False, can_start=True)
DOWN = replace(ONE_DOWN, any_engine_runs=False, is_halted=True)
EMPTY = replace(DOWN, was_found_empty=True, has_store_id=False)

CASES = {
    "all is well": (SERVING, {}, Step.WAIT),
    "a new declaration": (SERVING, {"is_check_due": True}, Step.CHECK_SERVING),
    "during a recovery": (SERVING, {"is_check_due": True, "is_starting": True}, Step.WAIT),
    "new settings": (SERVING, {"has_outdated_engines": True}, Step.RESTART),
    "new settings, unchecked": (
        SERVING,
        {"has_outdated_engines": True, "is_check_due": True},
        Step.CHECK_SERVING,
    ),
    "new settings, refused": (
        SERVING,
        {"has_outdated_engines": True, "was_refused": True},
        Step.WAIT,
    ),
    "slots have moved": (SERVING, {"may_compact": True}, Step.COMPACT),
    "slots have moved, refused": (SERVING, {"may_compact": True, "was_refused": True}, Step.WAIT),
    "an unreadable declaration": (SERVING, {"has_fault": True}, Step.REFUSE),
    "declared stopped": (SERVING, {"is_declared_stopped": True}, Step.STOP),
    "stopped, with damaged metadata": (
        SERVING,
        {"is_declared_stopped": True, "has_fault": True},
        Step.STOP,
    ),
    "stopped, and checked": (DOWN, {"is_declared_stopped": True}, Step.WAIT),
    "stopped, unchecked": (
        DOWN,
        {"is_declared_stopped": True, "is_check_due": True},
        Step.CHECK_IDLE,
    ),
    "an engine has just died": (ONE_DOWN, {"has_unsynced_stop": True}, Step.SYNC_WALS),
    "it died, and the state is damaged": (
        ONE_DOWN,
        {"has_unsynced_stop": True, "has_fault": True},
        Step.SYNC_WALS,
    ),
    "an engine is missing": (ONE_DOWN, {}, Step.START),
    "it is missing while another starts": (ONE_DOWN, {"is_starting": True}, Step.START),
    "backing off": (ONE_DOWN, {"can_start": False}, Step.WAIT),
    "no launcher, unchecked": (DOWN, {"can_start": False, "is_check_due": True}, Step.CHECK_IDLE),
    "refused a moment ago": (DOWN, {"was_refused": True}, Step.WAIT),
    "refused, and perhaps mended": (DOWN, {"was_refused": True, "is_check_due": True}, Step.START),
    "its id is not recorded yet": (DOWN, {"has_store_id": False}, Step.WAIT),
    "a new store": (EMPTY, {}, Step.FILL_VOLUME),
    "a new store, by the mounted file": (EMPTY, {"was_sent": False}, Step.AWAIT_DECLARATION),
    "a lost volume": (EMPTY, {"has_store_id": True}, Step.REFUSE_AS_LOST),
    "emptied under an engine": (EMPTY, {"any_engine_runs": True}, Step.REFUSE_AS_LOST),
    "a switch begins": (SERVING, {"requested": Step.STOP_FOR_SWITCH}, Step.STOP_FOR_SWITCH),
    "during a switch": (DOWN, {"is_switching": True, "is_check_due": True}, Step.WAIT),
    "a bad edit during a switch": (
        DOWN,
        {"is_switching": True, "has_fault": True, "requested": Step.START_FOR_SWITCH},
        Step.START_FOR_SWITCH,
    ),
}


@pytest.mark.parametrize(("base", "changes", "step"), CASES.values(), ids=CASES)
def test_each_situation_has_its_step(base, changes, step):
    assert decide(replace(base, **changes)).step is step


def test_a_decision_says_why():
    assert decide(ONE_DOWN) == (Step.START, "an engine is missing")


def test_no_observation_leads_to_a_step_that_could_hide_or_lose_data():
    names = [one.name for one in fields(Observation) if one.name != "requested"]
    for values in product((False, True), repeat=len(names)):
        seen = Observation(requested=None, **dict(zip(names, values, strict=True)))
        step = decide(seen).step
        if seen.is_switching:
            assert step is Step.WAIT
        if step is Step.START:
            assert seen.has_store_id
            assert not (seen.is_declared_stopped or seen.has_unsynced_stop or seen.has_fault)
        if step is Step.FILL_VOLUME:
            assert seen.was_found_empty and seen.was_sent
            assert not (seen.has_store_id or seen.any_engine_runs)
