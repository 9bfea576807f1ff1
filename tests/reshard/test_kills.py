"""A kill at any durable step, under writes, ends with the reshard done and no key wrong."""

import ast
import itertools
import time
from pathlib import Path

import pytest

import kiwi_sidecar.reshard
from tests.support import moments
from tests.support.failpoints import named_in_source
from tests.support.trial import VICTIMS, Trial

ALWAYS = {
    ("Kiwi", "commit-prepared", "all"),
    ("Kiwi", "commit-confirmed", "sidecar"),
    ("Redis", "commit-fenced", "all"),
}
CASES = [
    pytest.param(*case, marks=() if case in ALWAYS else pytest.mark.slow)
    for routing in moments.ROUTINGS
    for case in itertools.product(
        [routing], moments.of_every_reshard(routing) + moments.OF_A_REPAIR, VICTIMS
    )
]


@pytest.mark.parametrize(("routing", "moment", "victim"), CASES)
def test_the_reshard_finishes_after_a_kill(routing, moment, victim, tmp_path, failpoints):
    with Trial(*moments.store_for(moment, tmp_path, routing), failpoints) as trial:
        with trial.writers():
            moments.bring_to(trial, moment)
            time.sleep(0.1)  # for writes that only a later step can carry over
            trial.strike(victim)
        outcome = trial.state.last_reshard
        assert (outcome.result, trial.state.topology.db_instance_num) == ("Finished", 3)


def test_an_undisturbed_reshard_passes_the_listed_failpoints(store, failpoints):
    with Trial(store.volume, store.expected, failpoints) as trial, trial.writers() as load:
        moments.bring_to(trial, "verified", 4)
        load.wait_for_writes(100)
        failpoints.release("verified")
    assert set(failpoints.passed) - {"create-built", "create-staged"} == {*moments.OF_EVERY_RESHARD}
    phases = [name.removeprefix("entered-") for name in failpoints.passed if "entered-" in name]
    assert phases == ["Preparing", "Copying", "CatchingUp", "Switching", "Cleaning"]


@pytest.mark.slow
def test_flushall_in_mid_reshard_empties_the_new_generation(store, failpoints):
    with Trial(store.volume, store.expected, failpoints) as trial:
        with trial.writers() as load:
            moments.bring_to(trial, "verified", 4)
            load.flush_all()
            failpoints.release("verified")
        assert trial.state.last_reshard.result == "Finished"


@pytest.mark.slow
def test_a_killed_copy_keeps_its_finished_ranges(flushed_store, failpoints):
    with Trial(flushed_store.volume, flushed_store.expected, failpoints) as trial:
        moments.bring_to(trial, "progress-recorded")
        assert 0 < max(trial.state.reshard.copied_shares) < 1
        trial.strike("all")
        assert trial.await_end().result == "Finished"
    assert failpoints.passed.count("ranges-recorded") == 1
    assert failpoints.passed.count("range-recorded") <= 7  # one for each column family


def test_every_failpoint_in_the_source_is_tried():
    tried = {*moments.of_every_reshard("Redis"), *moments.OF_A_REPAIR, *moments.OF_A_SETBACK}
    tried_elsewhere = ("create-", "backup-", "prune-", "restore-")
    assert {name for name in named_in_source() if not name.startswith(tried_elsewhere)} <= tried


def test_every_durable_step_has_a_failpoint():
    """A function that syncs, or records state, names a failpoint or calls one that does."""
    durable_calls = {"sync", "sync_tree", "replace_file", "update", "ingest", "flush", "finish"}
    lacking = set()
    for path in Path(kiwi_sidecar.reshard.__file__).parent.rglob("*.py"):
        for function in ast.walk(ast.parse(path.read_text())):
            if isinstance(function, ast.FunctionDef):
                reads = (one for one in ast.walk(function) if isinstance(one, ast.Attribute))
                names = {one.attr for one in reads if isinstance(one.ctx, ast.Load)}
                if names & durable_calls and "failpoint(" not in ast.unparse(function):
                    lacking.add(f"{path.stem}.{function.name}")
    assert lacking == {
        "attempt._catch_up",  # names the worker's step `mover.flush`
        "copying._copy_range",  # `_Writers.finish`
        "copying.copy",  # the same
        "copying.copy_tables",  # in `copy`
        "mover.copy",  # `Generation.ingest`
        "mover.flush",  # `Generation.flush`
        "mover.reach_cut",  # the same
        "switching.conclude",  # `ReshardHandle.record`
    }
