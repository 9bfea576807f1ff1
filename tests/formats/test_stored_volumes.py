"""Volumes that a release stored open whole in this one. Never regenerate their archives."""

import json

from kiwi_model.state import StoreState
from tests.support.fixtures import FIXTURES, read_expected, unpack
from tests.support.volumes import assert_holds, kiwi_store_json


def test_format_1_with_a_quarantine_can_be_repaired(tmp_path):
    volume, source = (
        unpack("format-1", tmp_path) / "quarantined",
        unpack("misplaced-3-to-4", tmp_path),
    )
    expected = read_expected(source / "expected.jsonl")
    kiwi_store_json("check", volume, "--instances", 2)
    assert_holds(volume, expected)
    kiwi_store_json("audit", volume, "--repair")
    assert_holds(volume, expected | read_expected(source / "hidden.jsonl"))


def test_format_1_in_mid_reshard_under_redis_routing_finishes(tmp_path):
    volume, source = unpack("format-1", tmp_path) / "resharding", unpack("kiwi-1-killed", tmp_path)
    assert kiwi_store_json("status", volume)["phase"] == "CatchingUp"
    assert kiwi_store_json("reshard", volume)["db_instance_num"] == 4
    instances = kiwi_store_json("status", volume)["instances"]
    assert [(one["slots"], one["pinned_slots"]) for one in instances] == [
        (4096, 0),
        (4096, 0),
        (4096, 1000),
        (4096, 0),
    ]
    assert_holds(volume, read_expected(source / "expected.jsonl"))


def test_a_state_in_mid_compaction_is_read_whole():
    stored = (FIXTURES / "state-compacting.json").read_text()
    state = StoreState.model_validate_json(stored)
    assert (state.compaction.instances, state.reshard.request.compact) == ((1, 0), 1)
    assert state.reshard.is_automatic
    assert state.model_dump(mode="json") == json.loads(stored)
