"""A generated store passes the gate, and the engine serves what was meant."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.expected import WrongDataError, check_keys, spread
from benchmarks.generated import write_store
from benchmarks.shapes import SHAPES, Dataset, Fate
from kiwi_model.topology.hashing import SLOT_HASHES
from kiwi_model.topology.model import Routing, Topology
from kiwi_sandbox.readback import Client
from kiwi_sidecar.maintenance.audit import audit
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import serve

SEED = 7


def written(volume, shape):
    dataset, topology = Dataset.of(shape, 300_000, SEED), Topology(db_instance_num=2)
    write_store(volume, dataset, topology)
    state = read_state(volume)
    gate.check(volume, state, topologies=[topology], accept_former=False)
    assert audit(volume, state).reachable_keys == dataset.live_keys
    return dataset, volume / state.layout.data_roots[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_engine_serves_keys_of_every_fate(tmp_path, shape):
    dataset, data_dir = written(tmp_path / "volume", shape)
    with serve(data_dir) as address, closing(Client(address)) as client:
        for group in dataset.groups:
            fates = group.fates(np.arange(group.keys))
            for fate in Fate:
                check_keys(client, group, spread(np.flatnonzero(fates == fate), 2))


def test_the_check_notices_other_data(tmp_path):
    _, data_dir = written(tmp_path / "volume", "hashes")
    (other,) = Dataset.of("hashes", 300_000, SEED + 1).groups
    with (
        serve(data_dir) as address,
        closing(Client(address)) as client,
        pytest.raises(WrongDataError, match="HGET"),
    ):
        check_keys(client, other, [0])


@pytest.mark.parametrize("routing", Routing)
def test_slots_are_those_of_the_names(routing):
    (group,) = Dataset.of("strings-100", 150_000, SEED).groups
    names = group.names(np.arange(group.keys))
    slot_of = SLOT_HASHES[routing].slot_of
    assert group.slots(routing).tolist() == [slot_of(name.tobytes()) for name in names]
