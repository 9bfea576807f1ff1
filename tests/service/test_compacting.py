"""`kiwi-store compact`, and the compactions that follow a move of slots unasked."""

import os
import random
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest
import redis

from kiwi_model.reshard.request import SlotRange
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume.store import Store, read_state
from tests.service.test_moving_slots import result_of
from tests.service.test_reshard_command import resharding
from tests.support.resharding import request_for, reshard
from tests.support.serving import wait_until
from tests.support.trial import Trial
from tests.support.volumes import KIWI_STORE, assert_holds, fingerprint

VALUE_BYTES = 500


def table_bytes(volume, number):
    directory = volume / read_state(volume).layout.instances[number].path
    return sum(table.stat().st_size for table in directory.glob("*.sst"))


@pytest.mark.slow
def test_an_instance_gives_back_the_space_of_the_rows_that_left(volume, kiwi_3):
    reshard(volume, 2, routing="Redis")
    full = table_bytes(volume, 0)
    reshard(volume, 2, routing="Redis", slots=[SlotRange(first=0, last=16383, instance=1)])
    assert table_bytes(volume, 0) > full
    before = read_state(volume).layout

    result = result_of("compact", volume, "--instance", 0)
    assert result["disk_bytes"] < result["disk_bytes_before"]
    assert table_bytes(volume, 0) == 0
    after = read_state(volume).layout
    assert (after.placement, after.instances[1]) == (before.placement, before.instances[1])
    assert_holds(volume, kiwi_3.expected)


def test_an_instance_that_cannot_be_chosen_changes_nothing(routed):
    before = fingerprint(routed / "generations")
    assert result_of("compact", routed, "--instance", 3, status=3)["reason"] == "SlotChoiceInvalid"
    assert fingerprint(routed / "generations") == before


def test_other_requests_are_stored_as_earlier_releases_read_them():
    assert "compact" not in request_for(2).model_dump_json()


@pytest.mark.slow
def test_under_kiwi_routing_all_instances_are_rewritten_at_once(volume, kiwi_3):
    assert result_of("compact", volume)["epoch"] == 2
    assert_holds(volume, kiwi_3.expected)


@pytest.mark.slow
def test_it_does_not_replace_a_reshard_and_is_itself_resumed(routed, failpoints):
    environment = os.environ | failpoints.environment
    failpoints.arm("entered-Copying")
    with resharding(routed, "--to=4", env=environment):
        failpoints.wait("entered-Copying")
    assert result_of("compact", routed, status=3)["reason"] == "ReshardInProgress"
    result_of("reshard", routed, "--abort")

    failpoints.release_all()
    failpoints.arm("entered-Copying")
    with subprocess.Popen([*KIWI_STORE, "compact", routed], env=environment) as killed:
        failpoints.wait("entered-Copying")
        killed.kill()
    assert result_of("reshard", routed)["last_reshard"]["request"]["compact"] == 0
    assert read_state(routed).layout.data_roots[:2] == ("generations/2-0", "generations/1-1")


@pytest.mark.slow
def test_a_serving_store_shrinks_to_its_live_data(routed, failpoints):
    values = random.Random(1)
    data = {b"key:%d" % number: values.randbytes(VALUE_BYTES) for number in range(10_000)}
    with Trial(routed, [], failpoints, settings={}) as trial:
        client = redis.Redis(*trial.address)
        client.mset(data)
        for move in ("0-16383:0", "0-16383:1"):
            trial.command("reshard", "--move", move)
        assert sum(table_bytes(routed, n) for n in range(3)) > 2 * len(data) * VALUE_BYTES
        assert trial.command("compact")["epoch"] == 6
        assert sum(table_bytes(routed, n) for n in range(3)) < 1.2 * len(data) * VALUE_BYTES
        assert client.mget(list(data)) == list(data.values())
        client.delete(*data)
        with trial.writers():
            trial.command("compact")


def make_due(volume, **changes):
    """Spares a test the wait that follows a move."""
    with Store.open(volume) as store:
        due = store.state.compaction.model_copy(update={"not_before": datetime.now(UTC), **changes})
        store.update(lambda state: state.model_copy(update={"compaction": due}))


@pytest.fixture
def moved(volume):
    """Instance 0 has given all its slots away, and instance 1 some."""
    reshard(volume, 3, routing="Redis")
    slots = [SlotRange(first=0, last=8191, instance=2)]
    reshard(volume, 3, routing="Redis", slots=slots)
    assert read_state(volume).compaction.instances == (0, 1)
    make_due(volume)
    return volume


def await_compactions(trial):
    wait_until(lambda: trial.state.compaction is None, "the compactions", 120)
    trial.await_end()


def test_the_space_comes_back_unasked_and_no_reshard_is_reported(moved, kiwi_3, failpoints):
    before, sizes = read_state(moved), [table_bytes(moved, number) for number in range(2)]
    failpoints.arm("entered-Copying")
    with Trial(moved, kiwi_3.expected, failpoints, settings={}) as trial:
        failpoints.wait("entered-Copying")
        status = result_of("status", moved)
        assert (status["phase"], status["reshard"], status["compacting"]) == ("Stable", None, 0)
        failpoints.release_all()
        await_compactions(trial)
    after = read_state(moved)
    assert table_bytes(moved, 0) == 0
    assert table_bytes(moved, 1) < sizes[1]
    assert after.layout.data_roots == ("generations/4-0", "generations/5-1", "generations/3-2")
    assert after.last_reshard == before.last_reshard
    assert_holds(moved, kiwi_3.expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", ["entered-Copying", "engine-stopped", "commit-confirmed", "entered-Cleaning"]
)
def test_an_automatic_compaction_goes_on_after_a_kill(moved, kiwi_3, failpoints, moment):
    failpoints.arm(moment)
    with Trial(moved, kiwi_3.expected, failpoints) as trial:
        failpoints.wait(moment)
        trial.strike("all")
        trial.await_report(lambda one: one.serving, "the store to serve")
        with trial.writers():
            await_compactions(trial)
        assert trial.state.epoch == 5


@pytest.mark.slow
@pytest.mark.parametrize("is_serving", [True, False])
def test_a_reshard_takes_the_place_of_an_automatic_compaction(
    moved, kiwi_3, failpoints, is_serving
):
    make_due(moved, rate_limit_bytes=1000)
    with Trial(moved, kiwi_3.expected, failpoints) as trial:
        wait_until(lambda: trial.state.phase == "Copying", "the compaction's copy")
        if is_serving:
            trial.command("reshard", "--to", 2)
    assert result_of("reshard", moved, "--to", 2)["epoch"] == 4
    assert read_state(moved).compaction.instances == (0, 1)
    assert_holds(moved, kiwi_3.expected)


@pytest.mark.slow
def test_a_lack_of_space_puts_the_compaction_off(moved, monkeypatch):
    usage = shutil.disk_usage(moved)._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with Store.open(moved) as store, Resharder(store, Mock()) as resharder:
        resharder.compact_if_due()
        wait_until(lambda: store.state.compaction.cause, "the failure")
    state = read_state(moved)
    assert (state.reshard, state.compaction.cause.reason) == (None, "NotEnoughSpace")
    assert state.compaction.not_before > datetime.now(UTC) + timedelta(minutes=59)
