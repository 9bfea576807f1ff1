"""However the chain is damaged, the gate never passes a topology that the store has left."""

from functools import cache

import pytest

from kiwi_model.reasons import TopologyReason, VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.state import Layout
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Placement
from kiwi_sidecar.maintenance import create
from kiwi_sidecar.native.kiwi.instance import create_data_root
from kiwi_sidecar.volume import gate, layout
from kiwi_sidecar.volume.records import describe_instance
from kiwi_sidecar.volume.store import Store, read_state

OLD, NEW = Topology(db_instance_num=1), Topology(db_instance_num=2)
SECTOR = 4096


@pytest.fixture
def volume(tmp_path):
    """Just switched, with the old generation still whole: the worst moment for damage."""
    volume = tmp_path / "volume"
    create.init(volume, OLD)
    create_data_root(volume / layout.generation_path(2), NEW.db_instance_num)
    instances = tuple(describe_instance(volume, layout.instance_path(2, i)) for i in range(2))
    new = Layout(placement=Placement.generate(NEW, slot_map_version=2), instances=instances)
    changes = {"epoch": 2, "layout": new, "former_topologies": (OLD,)}
    with Store.open(volume) as store:
        store.commit(lambda state: state.model_copy(update=changes))
    return volume


def verdicts(volume, damaged_chains):
    """The topologies that the gate would serve, and the reasons for which it refuses."""
    (segment,) = (volume / layout.META).glob("*.chain")

    @cache  # Nothing else on the volume changes.
    def served(state):
        try:
            gate.check(volume, state, topologies=[OLD], accept_former=True)
        except Refusal as refusal:
            return refusal.reason
        return state.topology

    found = set()
    with segment.open("r+b", buffering=0) as file:
        for chain in damaged_chains(file.read()):
            file.seek(0)
            file.truncate(file.write(chain))
            try:
                found.add(served(read_state(volume)))
            except Refusal as refusal:
                found.add(refusal.reason)
    return found


def positions(start, end, stride):
    """Every header byte and the last of each sector, and some or all of the others."""
    return [i for i in range(start, end) if i % stride == 0 or (i + 1) % SECTOR <= 42]


STRIDES = pytest.mark.parametrize("stride", [97, pytest.param(1, marks=pytest.mark.slow)])


@STRIDES
def test_a_cut_chain(volume, stride):
    found = verdicts(volume, lambda whole: (whole[:i] for i in positions(0, len(whole), stride)))
    assert found == {NEW, VolumeReason.GENERATION_RETIRED, VolumeReason.METADATA_DAMAGED}


@STRIDES
def test_a_flipped_byte_in_the_last_two_records(volume, stride):
    def flips(whole):
        start = whole.rindex(b"KVMR", 0, whole.rindex(b"KVMR"))
        for index in positions(start, len(whole), stride):
            yield whole[:index] + bytes([whole[index] ^ 0xFF]) + whole[index + 1 :]

    found = verdicts(volume, flips)
    assert found == {NEW, VolumeReason.METADATA_DAMAGED, TopologyReason.FORMAT_UNKNOWN}


def test_it_is_the_fence_that_stops_the_old_topology(volume):
    (volume / layout.EPOCH_FLOOR).write_text("1\n")
    assert verdicts(volume, lambda whole: [whole[: len(whole) // 2]]) == {OLD}
