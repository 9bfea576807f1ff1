"""Whatever is done to a store, it comes to rest as documented, with every acknowledged write."""

import os
import secrets

import pytest

from tests.end_to_end.walk.walker import Walk, deal

SEED_VARIABLE = "KIWI_WALK_SEED"


def walk_at_random(store, seed, *, moves, quiet_seconds):
    print(f"{SEED_VARIABLE}={seed}")
    walk = Walk(store, ("Kiwi", "Redis")[seed % 2])
    walk.take(deal(seed, moves))
    walk.settle()
    walk.checks.check_no_writes(quiet_seconds)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_walk_converges_and_then_causes_no_writes(unapplied):
    walk_at_random(unapplied, 6818, moves=8, quiet_seconds=2)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_long_walk_converges_and_then_causes_no_writes(unapplied):
    seed = int(os.environ.get(SEED_VARIABLE, secrets.randbits(32)))
    moves = int(os.environ.get("WALK_MOVES", "80"))
    walk_at_random(unapplied, seed, moves=moves, quiet_seconds=35)
