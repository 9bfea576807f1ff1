"""A reshard that meets trouble finishes, or stops and says why. The store goes on serving."""

import contextlib
import os
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest

from kiwi_model.reshard.request import SwitchWindow
from kiwi_sandbox import tools
from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sandbox.tools import find_engine
from kiwi_sidecar.reshard.resharder import MOST_ATTEMPTS
from kiwi_sidecar.volume.store import read_state
from tests.support import moments
from tests.support.engines import Server, real_kiwi
from tests.support.serving import Service, wait_until
from tests.support.trial import VICTIMS, Trial
from tests.support.volumes import assert_holds, kiwi_store_json

slow = pytest.mark.slow


@pytest.fixture
def small(tmp_path, routing, failpoints):
    store = moments.store_for("", tmp_path, routing)
    failpoints.forget()
    return store


def engine_that_fails_on(pattern, directory):
    """The real engine, but for a data directory that matches while `directory/broken` exists."""
    script = directory / "picky-engine"
    script.write_text(
        f'#!/bin/sh\nif [ -e "{directory}/broken" ] && grep -q "^data-dir.*{pattern}" "$2"; then\n'
        f'  echo "cannot open it" >&2; exit 1\nfi\nexec "{find_engine().path}" "$@"\n'
    )
    script.chmod(0o755)
    (directory / "broken").touch()
    return script


@pytest.mark.slow
def test_a_failed_rehearsal_never_stops_the_engine(small, failpoints, tmp_path):
    with Trial(
        *small, failpoints, engine=engine_that_fails_on("/reshard/rehearsal/", tmp_path)
    ) as trial:
        engine, epoch = trial.engine_pid, trial.state.epoch
        with trial.writers():
            refusal = kiwi_store_json("reshard", trial.volume, "--to", 3, status=3)
        assert "cannot open it" in refusal["found"]
        assert (trial.engine_pid, trial.state.epoch) == (engine, epoch)


def test_an_engine_that_fails_after_the_commit_takes_the_store_back(small, failpoints, tmp_path):
    epoch = read_state(small[0]).epoch
    engine = engine_that_fails_on(rf"generations/{epoch + 1}\(-2\)*$", tmp_path)
    with Trial(*small, failpoints, engine=engine) as trial:
        with trial.writers():
            trial.ask(3)
        state = trial.state
        assert (state.topology.db_instance_num, state.epoch) == (1, epoch + 2)
        assert (state.last_reshard.result, state.last_reshard.cause.reason) == (
            "Failed",
            "EngineFailed",
        )
        with trial.writers():
            trial.ask(3)
        assert (trial.state.topology.db_instance_num, trial.state.epoch) == (3, epoch + 3)


@pytest.mark.slow
def test_a_generation_that_has_taken_a_write_is_never_given_up(small, failpoints, tmp_path):
    epoch = read_state(small[0]).epoch
    engine = engine_that_fails_on(rf"generations/{epoch + 1}\(-2\)*$", tmp_path)
    (tmp_path / "broken").unlink()
    with Trial(*small, failpoints, engine=engine) as trial, trial.writers() as load:
        moments.bring_to(trial, "engine-started")
        load.wait_for_writes(20)
        (tmp_path / "broken").touch()
        trial.strike("all")
        wait_until(lambda: trial.output.count("cannot open it") >= 2, "the engine to fail")
        assert trial.state.epoch == epoch + 1
        (tmp_path / "broken").unlink()
        trial.kill_sidecar()
        trial.start()
    assert failpoints.passed.count("commit-confirmed") == 1


@pytest.mark.slow
@real_kiwi
def test_a_wal_that_goes_while_the_sidecar_is_down_starts_the_copy_over(small, failpoints):
    with Trial(*small, failpoints) as trial:
        with trial.writers() as load:
            moments.bring_to(trial, "verified")
            trial.kill_sidecar()
            for _ in range(2):  # each start flushes the WALs before it, and deletes them
                trial.kill_engine()
                with (
                    Server(trial.volume / trial.state.layout.data_roots[0]) as plain,
                    contextlib.closing(Client(plain.address)) as client,
                ):
                    client.ask("SET", "while away", "x")
                    client.ask("DEL", "while away")
            failpoints.release_all()
            trial.start()
            load.wait_for_writes(10)
        assert trial.state.last_reshard.result == "Finished"
    assert failpoints.passed.count("snapshot-taken") == 2


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["verified", pytest.param("commit-confirmed", marks=slow)])
def test_a_volume_copied_in_mid_reshard_finishes_it(moment, small, failpoints, tmp_path):
    with Trial(*small, failpoints) as trial:
        moments.bring_to(trial, moment)
        trial.kill("all")
    failpoints.release_all()
    copy = shutil.copytree(trial.volume, tmp_path / "copy", ignore=shutil.ignore_patterns("*.sock"))
    assert kiwi_store_json("reshard", copy)["db_instance_num"] == 3
    assert_holds(copy, trial.expected)


@pytest.mark.slow
def test_a_reshard_whose_work_is_lost_starts_over(small, failpoints):
    with Trial(*small, failpoints) as trial, trial.writers():
        moments.bring_to(trial, "tables-ingested")
        trial.kill("all")
        shutil.rmtree(trial.volume / "work")
        failpoints.release_all()
        trial.start()
    assert trial.state.topology.db_instance_num == 3


@pytest.mark.slow
def test_attempts_are_bounded(small, failpoints):
    with Trial(*small, failpoints) as trial:
        with trial.writers():
            moments.bring_to(trial, "generation-created")
            for _ in range(MOST_ATTEMPTS):
                worker = failpoints.wait("generation-created")
                os.kill(worker, signal.SIGSTOP)
                failpoints.release_all()
                failpoints.arm("generation-created")
                os.kill(worker, signal.SIGKILL)
        cause = trial.state.last_reshard.cause
        assert (cause.reason, trial.state.topology.db_instance_num) == ("TooManyAttempts", 1)
        assert "signal 9" in cause.found and "spec.reshard" in cause.next_step


@slow
def test_a_worker_that_hangs_in_the_pause_is_given_up_on(small, failpoints):
    with Trial(*small, failpoints) as trial, trial.writers():
        moments.bring_to(trial, "drained")
        wait_until(lambda: "attempt-failed" in failpoints.passed, "the deadline")
    assert trial.state.last_reshard.result == "Finished"


@slow
def test_orderly_stops_are_not_failures(small, failpoints):
    with Trial(*small, failpoints) as trial, trial.writers():
        trial.ask(3, rate_limit_bytes=1000)
        for _ in range(MOST_ATTEMPTS + 1):
            trial.await_report(lambda one: one.reshard.progress.rows_copied, "the copy")
            trial.stop()
            trial.start()
        trial.ask(3)
    assert trial.state.last_reshard.result == "Finished"


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["verified", pytest.param("engine-stopped", marks=slow)])
def test_a_second_sidecar_on_the_volume_is_refused(moment, small, failpoints):
    with Trial(*small, failpoints) as trial, trial.writers():
        moments.bring_to(trial, moment)
        with Service(trial.volume, 1, routing=trial.routing) as second:
            second.start(wait=False)
            assert second.process.wait(60) == 3
            assert "AlreadyServed" in second.output
        failpoints.release_all()


@slow
@pytest.mark.parametrize("jump", ["+2d", "-2d"])
@pytest.mark.parametrize("moment", ["range-recorded", "entered-CatchingUp", "engine-stopped"])
def test_a_clock_that_jumps_loses_nothing(moment, jump, small, failpoints, tmp_path):
    """The sidecar, its worker and the engine all see the jump."""
    (library,) = tools.install("libfaketime").parent.glob("lib/**/libfaketimeMT.so.1")
    offset = tmp_path / "offset"
    offset.write_text("+0d")
    # This libfaketime breaks the system call behind Python's own sleep.
    (tmp_path / "sitecustomize.py").write_text(
        "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds)"
    )
    failpoints.environment |= {
        "PYTHONPATH": str(tmp_path),
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "DONT_FAKE_MONOTONIC": "1",
    }
    with Trial(*small, failpoints) as trial:
        with contextlib.closing(Client(trial.address)) as client:
            client.ask("HSET", "for a day", "field", "value")
            client.ask("EXPIRE", "for a day", 86400)
        moments.bring_to(trial, moment)
        offset.write_text(jump)
        failpoints.release_all()
        outcome = trial.await_end()
        assert outcome.result == "Finished"
        assert abs(outcome.ended_at - outcome.started_at) > timedelta(days=1)
        with contextlib.closing(Client(trial.address)) as client:
            assert client.ask("HGET", "for a day", "field") == ("value" if jump == "-2d" else None)
            offset.write_text("+0d")
            client.ask("DEL", "for a day")
        assert differences(trial.expected, read_server(trial.address)) == []


def fail_an_attempt(trial):
    moments.bring_to(trial, "verified")
    trial.kill("worker")
    trial.failpoints.release("verified")


def interrupt_an_attempt(trial):
    moments.bring_to(trial, "verified")
    trial.process.terminate()
    trial.failpoints.wait("attempt-interrupted")
    trial.failpoints.release("verified")


def fail_for_good(trial):
    moments.bring_to(trial, "snapshot-released")
    first, second, *_ = sorted(trial.volume.glob("work/reshard/tables/0-*.sst"))
    first.rename(spare := first.with_suffix(".spare"))
    second.rename(first)
    spare.rename(second)
    trial.failpoints.release("snapshot-released")


@slow
@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize(
    ("moment", "cause", "result"),
    [
        ("attempt-failed", fail_an_attempt, "Finished"),
        ("attempt-interrupted", interrupt_an_attempt, "Finished"),
        ("failure-recorded", fail_for_good, "Failed"),
    ],
)
def test_a_kill_while_a_setback_is_recorded(moment, cause, result, victim, small, failpoints):
    with Trial(*small, failpoints) as trial, trial.writers():
        failpoints.arm(moment)
        cause(trial)
        failpoints.wait(moment)
        trial.strike(victim)
        if moment == "attempt-interrupted" and victim in ("worker", "engine"):
            trial.process.wait(60)
            trial.start()
    assert trial.state.last_reshard.result == result


@slow
@real_kiwi
@pytest.mark.parametrize("victim", VICTIMS)
def test_a_long_wait_for_the_window_lets_spent_wals_go(victim, small, failpoints):
    start = datetime.now(UTC) + timedelta(minutes=8)
    window = SwitchWindow(start=start.time(), end=(start + timedelta(hours=1)).time())
    settings = {"rocksdb-write-buffer-size": str(4 << 20)}
    with Trial(*small, failpoints, settings=settings) as trial, trial.writers():
        failpoints.arm("spent-wals-released")
        trial.ask(3, switch_window=window)
        with contextlib.closing(Client(trial.address)) as client:
            while not failpoints.is_reached("spent-wals-released"):
                client.ask("SET", "ballast", "x" * (1 << 20))
            client.ask("DEL", "ballast")
        held = [wal.stat() for wal in trial.volume.glob("work/reshard/held/*/*")]
        assert sum(wal.st_size for wal in held if wal.st_nlink == 1) < 256 << 20
        trial.strike(victim)
        trial.await_serving()
        trial.ask(3)
    assert trial.state.last_reshard.result == "Finished"
