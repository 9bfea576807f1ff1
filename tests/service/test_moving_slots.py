"""`kiwi-store reshard --move`, and what `status` says of slots."""

import json
import os

import pytest

from kiwi_model.protocol import report_of
from kiwi_model.topology.placement import Placement
from kiwi_sidecar.volume.store import read_state
from tests.service.test_command_line import invoke
from tests.service.test_reshard_command import resharding
from tests.support.serving import serving
from tests.support.volumes import fingerprint, kiwi_store


def result_of(*arguments, status=0):
    result = invoke(*arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def shares(volume):
    instances = result_of("status", volume)["instances"]
    return [(one["slots"], one["pinned_slots"], ",".join(one["ranges"])) for one in instances]


def test_a_plan_and_a_refused_move_change_nothing(routed, volume):
    before = fingerprint(routed)
    plan = result_of("reshard", routed, "--move", "5, 100-200:2", "--move", "6:0", "--dry-run")
    assert plan["moving_slots"] == 102
    assert "Only the pins" in invoke("reshard", routed, "--move", "6:0", "--dry-run").stdout
    for store, moves in ((routed, ["5:3"]), (routed, ["1-9:1", "9:2"]), (volume, ["5:1"])):
        options = [f"--move={move}" for move in moves]
        assert result_of("reshard", store, *options, status=3)["reason"] == "SlotChoiceInvalid"
    assert fingerprint(routed) == before


def test_slots_are_pinned_and_freed_where_they_are(routed):
    assert "The pins have changed" in invoke("reshard", routed, "--move", "10-19:0").stdout
    assert result_of("reshard", routed, "--move", "10-12:ANY")["pinned"] == [
        {"first": 13, "last": 19, "instance": 0}
    ]
    assert shares(routed) == [
        (5462, 7, "0-5461"),
        (5461, 0, "5462-10922"),
        (5461, 0, "10923-16383"),
    ]
    assert read_state(routed).epoch == 1


def test_a_killed_move_resumes_with_its_slots(routed, failpoints):
    failpoints.arm("entered-Copying")
    environment = os.environ | failpoints.environment
    with resharding(routed, "--move", "5,100-200:2", env=environment):
        failpoints.wait("entered-Copying")
    assert "of 102 slots" in invoke("status", routed).stdout
    assert result_of("reshard", routed, "--move", "7:1", "--dry-run")["moving_slots"] == 1
    assert kiwi_store("reshard", routed).stdout.startswith("Moved 102 slots.")
    assert shares(routed)[::2] == [
        (5360, 0, "0-4,6-99,201-5461"),
        (5563, 102, "5,100-200,10923-16383"),
    ]
    assert result_of("reshard", routed, "--move", "5:2")["result"] is None


@pytest.mark.slow
def test_an_aborted_move_is_no_success(routed, failpoints):
    failpoints.arm("entered-Copying")
    with (
        serving(routed, 3, routing="Redis", env=failpoints.environment) as service,
        resharding(routed, "--move", "5:2", "--json") as waiting,
    ):
        failpoints.wait("entered-Copying")
        service.command("reshard", "--abort")
        assert json.loads(waiting.communicate()[0])["reason"] == "ReshardAborted"


def test_the_ranges_of_a_scattered_map_are_cut_short(routed):
    state = read_state(routed)
    placement = Placement.of(state.topology, bytes([0, 1] * 8192), slot_map_version=2)
    layout = state.layout.model_copy(update={"placement": placement})
    instances = report_of(state.model_copy(update={"layout": layout})).instances
    assert [len(one.ranges) + one.ranges_omitted for one in instances] == [8192, 8192, 0]
    assert instances[1].ranges[:3] == ("1", "3", "5")
    assert sum(len(one.ranges) for one in instances) <= 512
