"""Seeded reshards, aborts and kills on one store, under writes.

SOAK_SEED and SOAK_ROUNDS set the long run. The seed fixes the choices, but not the timing.
"""

import collections
import contextlib
import os
import random
import secrets
import time

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import SlotRange
from kiwi_model.topology.plans import target_placement
from tests.support import moments
from tests.support.resharding import request_for
from tests.support.trial import VICTIMS, Trial

EVENTS = ("nothing", "abort", "retarget", "FLUSHALL", "router", *VICTIMS, *VICTIMS)
# There the sidecar holds the lock on the state, so it cannot take a request.
INSIDE_THE_COMMIT = ("commit-prepared", "commit-confirmed", "commit-fenced")


def choose_goal(state, choices):
    """The count, and the other terms, of a request that moves something."""
    before, routing = state.topology.db_instance_num, state.topology.routing
    luck = choices.random()
    if luck < 0.1:
        return choices.randint(1, 6), {
            "routing": next(one for one in moments.ROUTINGS if one != routing)
        }
    if luck < 0.4 and routing == "Redis" and before > 1:
        first = choices.randrange(14000)
        owner = state.layout.placement.slot_map()[first]
        taker = choices.choice([one for one in range(before) if one != owner])
        chosen = SlotRange(first=first, last=first + choices.randrange(2000), instance=taker)
        return before, {"routing": routing, "slots": [chosen]}
    return choices.choice([one for one in range(1, 7) if one != before]), {"routing": routing}


def play_round(trial, choices, load):
    """Returns what happened, and the manifest that the store must end with."""
    before = trial.state
    goal, other = (choose_goal(before, choices) for _ in range(2))
    event = choices.choice(EVENTS)
    eligible = moments.OF_EVERY_RESHARD
    if event == "FLUSHALL":
        eligible = moments.BEFORE_THE_PAUSE
    elif event in ("abort", "retarget"):
        eligible = [one for one in eligible[1:-1] if one not in INSIDE_THE_COMMIT]
    moment = choices.choice(eligible)
    print(f"{before.topology} to {goal}: {event} at {moment}")
    moments.bring_to(trial, moment, goal[0], **goal[1])
    time.sleep(choices.uniform(0, 0.1))
    if event in (*VICTIMS, "router"):
        if choices.random() < 0.5:  # somewhere between two failpoints
            trial.failpoints.release_all()
            time.sleep(choices.uniform(0, 0.3))
        trial.strike(event)
    elif event == "FLUSHALL":
        load.flush_all()
    elif event != "nothing":
        with contextlib.suppress(Refusal):  # too late
            trial.client.abort() if event == "abort" else trial.ask(other[0], **other[1])
            goal = None if event == "abort" else other
    trial.failpoints.release_all()
    target = goal and target_placement(before, request_for(goal[0], **goal[1]))
    return event, (target or before.layout.placement).manifest


def soak(seed, rounds, directory, failpoints):
    print(f"SOAK_SEED={seed}")
    choices, events = random.Random(seed), collections.Counter()
    with Trial(*moments.store_for("", directory), failpoints, options=()) as trial:
        for _ in range(rounds):
            with trial.writers(seed) as load:
                event, manifest = play_round(trial, choices, load)
            state = trial.state
            assert state.layout.placement.manifest == manifest, state.last_reshard
            events.update([event, state.topology.routing.value])
    print(dict(events))


@pytest.mark.slow
def test_a_short_soak(tmp_path, failpoints):
    soak(1, 4, tmp_path, failpoints)


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_a_long_soak(tmp_path, failpoints):
    seed = int(os.environ.get("SOAK_SEED", secrets.randbits(32)))
    soak(seed, int(os.environ.get("SOAK_ROUNDS", "100")), tmp_path, failpoints)
