"""Abort, revert and retarget, in every phase and under writes."""

import contextlib
import itertools
import threading
from datetime import UTC, datetime, timedelta

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Approval, Origin, SwitchWindow
from kiwi_sidecar.cli.client import SidecarAway
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume.store import Store
from tests.support import moments
from tests.support.resharding import request_for
from tests.support.serving import wait_until
from tests.support.trial import Trial

UNCOMMITTED = ("plan-recorded", "range-recorded", "verified", "engine-stopped", "generation-sealed")
COMMITTED = ("engine-started", "entered-Cleaning")
CHANGES = {
    "abort": (lambda trial: trial.client.abort(), 1, "Aborted"),
    "revert": (lambda trial: trial.ask(None), 1, "Aborted"),
    "retarget": (
        lambda trial: trial.ask(2, Origin.SPEC, approved_plan=digest(trial, 2)),
        2,
        "Finished",
    ),
}
ALWAYS = {("generation-sealed", "revert", False), ("verified", "retarget", False)}


def digest(trial, count):
    return trial.command("reshard", "--to", count, "--dry-run")["digest"]


def start_spec_reshard(trial, moment):
    trial.failpoints.arm(moment)
    trial.ask(3, Origin.SPEC, approved_plan=digest(trial, 3))
    trial.failpoints.wait(moment)


@pytest.fixture
def trial(tmp_path, failpoints, routing):
    with Trial(*moments.store_for("", tmp_path, routing), failpoints) as trial:
        yield trial


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "change", "is_killed"),
    [
        pytest.param(*case, marks=() if case in ALWAYS else pytest.mark.slow)
        for case in itertools.product(UNCOMMITTED, CHANGES, (False, True))
    ],
)
def test_a_change_before_the_commit(moment, change, is_killed, trial, failpoints):
    make_change, count, result = CHANGES[change]
    with trial.writers():
        start_spec_reshard(trial, moment)
        # Before any work exists there is nothing to remove, and so no later step to die at.
        last_step = "request-recorded" if moment == "plan-recorded" else "directory-removed"
        if is_killed:
            failpoints.arm(last_step)
        before = trial.state.reshard.request
        threading.Thread(target=attempt, args=(make_change, trial), daemon=True).start()
        wait_until(lambda: getattr(trial.state.reshard, "request", None) != before, "the change")
        failpoints.release(moment)
        if is_killed:
            failpoints.wait(last_step)
            trial.strike("all")
    state = trial.state
    assert (state.topology.db_instance_num, state.last_reshard.result) == (count, result)


def attempt(make_change, trial):
    with contextlib.suppress(SidecarAway):
        make_change(trial)


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", [COMMITTED[0], pytest.param(COMMITTED[1], marks=pytest.mark.slow)]
)
def test_no_change_takes_back_the_commit(moment, trial, failpoints):
    with trial.writers():
        start_spec_reshard(trial, moment)
        with pytest.raises(Refusal, match="ReshardCommitted"):
            trial.client.abort()
        with pytest.raises(Refusal, match="ReshardInProgress"):
            trial.ask(2, Origin.SPEC)
        trial.ask(None)
        failpoints.release(moment)
    assert (trial.state.topology.db_instance_num, trial.state.last_reshard.result) == (
        3,
        "Finished",
    )


def waiting_for(trial, reason):
    def is_waiting(report):
        finding = report.reshard and report.reshard.progress.waiting_for
        return finding and finding.reason == reason

    return trial.await_report(is_waiting, reason).reshard


def test_a_new_reshard_never_shows_what_the_last_one_waited_for(flushed_store):
    with Store.open(flushed_store.volume) as store, Resharder(store, None) as resharder:
        resharder.submit(request_for(3, Origin.SPEC, approval=Approval.MANUAL))
        wait_until(lambda: resharder.progress.waiting_for, "the wait for approval")
        resharder.submit(request_for(4, Origin.SPEC))
        assert resharder.progress.waiting_for is None


@pytest.mark.slow
def test_a_reshard_waits_for_approval_and_then_for_its_window(trial):
    planned = digest(trial, 2)
    now = datetime.now(UTC)
    hours = [(now + timedelta(minutes=offset)).time() for offset in (-60, 8, 120)]
    later = {
        "approval": Approval.MANUAL,
        "switch_window": SwitchWindow(start=hours[1], end=hours[2]),
    }
    engine = trial.engine_pid
    with trial.writers() as load:
        trial.ask(2, Origin.SPEC, **later)
        assert waiting_for(trial, "AwaitingApproval").plan.digest == planned
        assert not (trial.volume / "work" / "reshard").exists()

        trial.ask(2, Origin.SPEC, approved_plan=planned, **later)
        waiting_for(trial, "AwaitingSwitchWindow")
        trial.ask(2, Origin.SPEC, **later)  # the approval is taken back, and the work with it
        wait_until(lambda: not (trial.volume / "work" / "reshard").exists(), "the work to go")
        waiting_for(trial, "AwaitingApproval")

        trial.ask(2, Origin.SPEC, approved_plan=planned, **later)
        waiting_for(trial, "AwaitingSwitchWindow")
        load.wait_for_writes(100)
        assert (trial.state.phase, trial.engine_pid) == ("CatchingUp", engine)

        window = SwitchWindow(start=hours[0], end=hours[1])
        trial.ask(2, Origin.SPEC, approved_plan=planned, switch_window=window)
    assert trial.state.topology.db_instance_num == 2


@pytest.mark.slow
def test_a_rate_limit_holds_the_copy_back_until_it_is_lifted(trial):
    with trial.writers():
        trial.ask(2, rate_limit_bytes=2000)
        report = trial.await_report(lambda one: one.reshard.progress.rows_copied > 40, "some rows")
        assert report.phase == "Copying"
        assert report.reshard.progress.bytes_per_second < 2 * 2000
        trial.ask(2)
    assert trial.state.topology.db_instance_num == 2
