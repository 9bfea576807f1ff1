"""`kiwi-store compact`."""

import os
import random
import subprocess

import pytest
import redis

from kiwi_model.reshard.request import SlotRange
from kiwi_sidecar.volume.store import read_state
from tests.service.test_moving_slots import result_of
from tests.service.test_reshard_command import resharding
from tests.support.resharding import request_for, reshard
from tests.support.trial import Trial
from tests.support.volumes import KIWI_STORE, assert_holds, fingerprint

VALUE_BYTES = 500


def table_bytes(volume, number):
    directory = volume / read_state(volume).layout.instances[number].path
    return sum(table.stat().st_size for table in directory.glob("*.sst"))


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
