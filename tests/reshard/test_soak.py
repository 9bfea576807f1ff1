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

from kiwi_sidecar.refusal import Refusal
from tests.support import moments
from tests.support.trial import VICTIMS, Trial

EVENTS = ("nothing", "abort", "retarget", "FLUSHALL", *VICTIMS, *VICTIMS)
# There the sidecar holds the lock on the state, so it cannot take a request.
INSIDE_THE_COMMIT = ("commit-prepared", "commit-confirmed", "commit-fenced")


def play_round(trial, choices, load):
    before = trial.state.topology.db_instance_num
    count, other = choices.sample([one for one in range(1, 9) if one != before], 2)
    event = choices.choice(EVENTS)
    eligible = {
        "FLUSHALL": moments.BEFORE_THE_PAUSE,
        "abort": [one for one in moments.OF_EVERY_RESHARD[1:-1] if one not in INSIDE_THE_COMMIT],
    }
    moment = choices.choice(
        eligible.get(event.replace("retarget", "abort"), moments.OF_EVERY_RESHARD)
    )
    print(f"{before} to {count}, {event} at {moment}")
    moments.bring_to(trial, moment, count)
    time.sleep(choices.uniform(0, 0.1))
    if event in VICTIMS:
        if choices.random() < 0.5:  # somewhere between two failpoints
            trial.failpoints.release_all()
            time.sleep(choices.uniform(0, 0.3))
        trial.strike(event)
    elif event == "FLUSHALL":
        load.flush_all()
    elif event != "nothing":
        with contextlib.suppress(Refusal):  # too late
            trial.client.abort() if event == "abort" else trial.ask(other)
            count = before if event == "abort" else other
    trial.failpoints.release_all()
    return event, count


def soak(seed, rounds, directory, failpoints):
    print(f"SOAK_SEED={seed}")
    choices, events = random.Random(seed), collections.Counter()
    with Trial(*moments.store_for("", directory), failpoints) as trial:
        for _ in range(rounds):
            with trial.writers(seed) as load:
                event, count = play_round(trial, choices, load)
            state = trial.state
            assert state.topology.db_instance_num == count, (
                f"SOAK_SEED={seed}",
                state.last_reshard,
            )
            events[event] += 1
    print(dict(events))


def test_a_short_soak(tmp_path, failpoints):
    soak(1, 5, tmp_path, failpoints)


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_a_long_soak(tmp_path, failpoints):
    seed = int(os.environ.get("SOAK_SEED", secrets.randbits(32)))
    soak(seed, int(os.environ.get("SOAK_ROUNDS", "100")), tmp_path, failpoints)
