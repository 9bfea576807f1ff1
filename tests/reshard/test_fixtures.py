"""Data that real Kiwi wrote survives reshards, by our own reading and by the engine's."""

import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import serve
from tests.support.fixtures import read_expected
from tests.support.resharding import reshard
from tests.support.volumes import adopted, assert_holds, data_dir


def assert_served(volume, expected):
    count = read_state(volume).topology.db_instance_num
    with serve(data_dir(volume), instances=count) as address:
        assert differences(expected, read_server(address)) == []


@pytest.mark.parametrize("name", ["kiwi-3", "kiwi-1-killed"])
def test_every_key_survives_a_chain_of_reshards(name, tmp_path):
    store = adopted(name, tmp_path)
    for epoch, count in enumerate((4, 7, 1, 5), start=2):
        outcome = reshard(store.volume, count)
        assert (outcome.result, outcome.cause) == ("Finished", None)
        manifest = read_state(store.volume).layout.placement.manifest
        assert (manifest.db_instance_num, manifest.slot_map_version) == (count, epoch)
        assert_holds(store.volume, store.expected)
        assert_served(store.volume, store.expected)
        assert [path.name for path in store.volume.glob("generations/*/")] == [str(epoch)]
        assert not (store.volume / "work" / "reshard").exists()


def test_a_reshard_neither_revives_nor_discards_misplaced_keys(tmp_path):
    store = adopted("misplaced-3-to-4", tmp_path)
    reshard(store.volume, 3)  # the count under which they were written
    assert_holds(store.volume, store.expected)
    assert read_state(store.volume).hidden


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(), (5,), (3, 2)])
def test_a_repair_brings_back_hidden_keys_and_keeps_the_losers(counts, tmp_path):
    store = adopted("misplaced-3-to-4", tmp_path)
    for count in counts:
        reshard(store.volume, count)
    outcome = reshard(store.volume, (4, *counts)[-1], repair=True)

    assert (outcome.result, outcome.cause) == ("Finished", None)
    hidden = read_expected(store.fixture / "hidden.jsonl")
    assert len(hidden) == 348
    assert_holds(store.volume, store.expected | hidden)
    assert_served(store.volume, store.expected | hidden)
    state = read_state(store.volume)
    assert (state.hidden, state.warnings) == ((), ())
    kept = {str(path.relative_to(store.volume)) for path in store.volume.glob("quarantine/*")}
    assert kept == set(state.superseded)
