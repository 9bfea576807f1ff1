"""The gate, `accept`, the audit and adoption, where each instance is a data root of its own."""

import shutil

import pytest
from redis.crc import key_slot

from kiwi_model.reshard.request import SlotRange
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import pack
from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.maintenance.accept import accept, survey
from kiwi_sidecar.maintenance.adoption import adopt
from kiwi_sidecar.maintenance.audit import audit, deep_check
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.native.kiwi.rows import meta_key
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import serve
from tests.support.resharding import reshard
from tests.support.volumes import assert_holds, dumped, fingerprint, kiwi_store, kiwi_store_json
from tests.volume import harm
from tests.volume.harm import edit_state, refusal_of, remove

# Four instances of epoch 2, of which 0 and 2 were rebuilt when slots 0-999 went from one to the
# other.
ROOTS = ["generations/3-0", "generations/2-1", "generations/3-2", "generations/2-3"]
ONE = f"{ROOTS[1]}/0"
MANIFEST = "layout.placement.manifest"
EMPTY_STRING = bytes(33)


def owner_of(key):
    slot = key_slot(key.encode("latin-1"))
    return 2 if slot < 1000 else slot // 4096


def pass_gate(volume, count=4, **options):
    topology = Topology(db_instance_num=count, routing="Redis")
    return harm.pass_gate(volume, topologies=[topology], **options)


@pytest.fixture(scope="module")
def history(lived_in, tmp_path_factory):
    """The volume before the move and after it."""
    folder = tmp_path_factory.mktemp("redis")
    after = shutil.copytree(lived_in.volume, folder / "after")
    reshard(after, 4, routing="Redis")
    before = shutil.copytree(after, folder / "before")
    reshard(after, 4, routing="Redis", slots=[SlotRange(first=0, last=999, instance=2)])
    with serve(after / ROOTS[1]):
        pass
    return before, after


@pytest.fixture
def volume(history, tmp_path):
    shutil.copytree(history[0], tmp_path / "before")
    return shutil.copytree(history[1], tmp_path / "volume")


def put_back(volume, *paths):
    for path in paths:
        shutil.rmtree(volume / path, ignore_errors=True)
        shutil.copytree(volume.with_name("before") / path, volume / path)


def table(volume):
    return max((volume / ONE).glob("*.sst"), key=lambda path: path.stat().st_size)


FINAL = {
    "no metadata": ("MetadataDamaged", lambda v: remove(v / "meta")),
    "Kiwi's hash": (
        "HashMismatch",
        lambda v: edit_state(v, f"{MANIFEST}.slot_hash_algorithm", "crc16-arc"),
    ),
    "no hash tags": (
        "HashTagRuleMismatch",
        lambda v: edit_state(v, f"{MANIFEST}.hashtag_rule_version", 0),
    ),
    "an altered slot map": (
        "SlotMapChecksumMismatch",
        lambda v: edit_state(v, "layout.placement.packed_slot_map", pack(bytes(16384))),
    ),
    "a count with no instance": (
        "SlotMapCorrupt",
        lambda v: edit_state(v, f"{MANIFEST}.db_instance_num", 5),
    ),
    "an undeclared data root": (
        "InstanceUndeclared",
        lambda v: shutil.copytree(v / ROOTS[3], v / "generations/2-4"),
    ),
    "a second instance in a root": ("InstanceUndeclared", lambda v: (v / ROOTS[1] / "1").mkdir()),
    "a stray file": ("EntryUnexpected", lambda v: (v / ROOTS[1] / ".keep").touch()),
    "swapped roots": ("InstanceSwapped", lambda v: harm.swap(v / ROOTS[0], v / ROOTS[1])),
    "an instance's predecessor": (
        "InstanceForeign",
        lambda v: harm.swap(v / ROOTS[2], v.with_name("before") / "generations/2-2"),
    ),
    "no CURRENT": ("CurrentLost", lambda v: remove(v / ONE / "CURRENT")),
}
# With the instances that may lose keys.
ACCEPTABLE = {
    "a missing root": ("InstanceMissing", lambda v: remove(v / ROOTS[1]), {1}),
    "two missing roots": ("InstanceMissing", lambda v: remove(v / ROOTS[1], v / ROOTS[2]), {1, 2}),
    "a missing table": ("TableMissing", lambda v: remove(table(v)), {1}),
    "a short table": ("TableSizeMismatch", lambda v: harm.shorten(table(v), 1), {1}),
    "no WAL": ("WalMissing", lambda v: remove(*(v / ONE).glob("*.log")), set()),
    "swapped root manifests": (
        "KiwiManifestMismatch",
        lambda v: harm.swap(v / ROOTS[0], v / ROOTS[1], "_*"),
        set(),
    ),
    "the metadata of before the move": (
        "GenerationRetired",
        lambda v: put_back(v, "meta", "generations/2-0", "generations/2-2"),
        set(),
    ),
}


@pytest.mark.parametrize("case", FINAL | ACCEPTABLE)
def test_the_gate_refuses_and_accept_gives_up_no_more_than_it_says(volume, lived_in, case):
    reason, damage, *hurt = (FINAL | ACCEPTABLE)[case]
    damage(volume)
    before = fingerprint(volume)
    assert refusal_of(pass_gate, volume).reason == reason
    assert refusal_of(pass_gate, volume, serving=True).reason == reason
    assert (survey(volume)[0] if hurt else refusal_of(accept, volume)).reason == reason
    assert fingerprint(volume) == before
    if hurt:
        accept(volume)
        assert pass_gate(volume) == ()
        expected, found = (
            [one for one in entries if owner_of(one["key"]) not in hurt[0]]
            for entries in (lived_in.expected.values(), dumped(volume))
        )
        assert differences(expected, found) == []


def test_old_metadata_is_not_accepted_once_a_move_has_removed_its_instances(volume):
    put_back(volume, "meta")
    assert refusal_of(accept, volume).reason == "MetadataDamaged"


def test_a_copy_with_mixed_epochs_and_pins_is_sound(volume, lived_in):
    state = read_state(volume)
    assert (list(state.layout.data_roots), len(state.layout.placement.pinned)) == (ROOTS, 1)
    (volume / "lost+found").mkdir()
    assert pass_gate(volume) == ()
    assert deep_check(volume, state).reachable_keys == 2042
    assert_holds(volume, lived_in.expected)
    assert refusal_of(pass_gate, volume, 3).reason == "InstanceCountMismatch"
    assert refusal_of(harm.pass_gate, volume, 4).reason == "RoutingMismatch"
    put_back(volume, "generations/2-0")
    assert [one.reason for one in pass_gate(volume)] == ["GenerationUnused"]


def test_one_running_engine_bars_its_own_start_and_accept(volume):
    with serve(volume / ROOTS[3]):
        assert refusal_of(pass_gate, volume).reason == "VolumeInUse"
        assert refusal_of(accept, volume).reason == "VolumeInUse"
        assert pass_gate(volume, instances=[0, 1]) == ()
        assert pass_gate(volume, serving=True) == ()


def test_init_gives_each_instance_a_root_that_kiwi_serves(tmp_path):
    created = kiwi_store_json("init", tmp_path, "--instances=2", "--routing=redis")
    assert (created["routing"], created["slot_count"]) == ("Redis", 16384)
    with serve(tmp_path / "generations/1-1") as address:
        assert read_server(address) == {}
    assert pass_gate(tmp_path, 2) == ()


def plant_strays(volume):
    strays = [f"stray:{n}" for n in range(40) if owner_of(f"stray:{n}") != 0]
    with open_instance(volume / ROOTS[0] / "0", Mode.READ_WRITE) as database:
        database.write([(0, meta_key(key.encode()), EMPTY_STRING) for key in strays])
    return strays


@pytest.mark.slow
def test_a_repair_keeps_the_map_and_its_pins(volume):
    strays, before = plant_strays(volume), read_state(volume).layout.placement
    kiwi_store("audit", volume, "--repair")
    assert read_state(volume).layout.placement == before
    assert {*strays} < {one["key"] for one in dumped(volume)}


def test_the_audit_goes_by_the_map_and_infers_no_count(volume, lived_in):
    strays = plant_strays(volume)
    state = read_state(volume)
    report = audit(volume, state)
    assert [one.misplaced_keys for one in report.instances] == [len(strays), 0, 0, 0]
    assert report.earlier_counts == ()
    assert refusal_of(deep_check, volume, state).reason == "KeysMisplaced"
    assert_holds(volume, lived_in.expected)

    rescued = shutil.copytree(volume, volume.with_name("copy"), ignore=lambda *_: ["meta"])
    adoption = adopt(volume.with_name("rescued"), rescued)
    assert adoption.audit.reachable_keys + adoption.audit.hidden_keys == 2042 + len(strays)


LEFTOVERS = {
    "none": lambda v: None,
    "retired instances": lambda v: put_back(v, "generations/2-0", "generations/2-2"),
    "an unfinished copy": lambda v: (v / "generations/4-1/0").mkdir(parents=True),
    "no fence": lambda v: remove(v / "generations/lowest-epoch"),
}


@pytest.mark.parametrize("case", LEFTOVERS)
def test_a_store_without_metadata_is_adopted_with_the_map_of_its_keys(volume, lived_in, case):
    LEFTOVERS[case](volume)
    remove(volume / "meta")
    before, rescued = fingerprint(volume), volume.with_name("rescued")
    state = adopt(rescued, volume).state
    assert (pass_gate(rescued), state.warnings) == ((), ())
    assert_holds(rescued, lived_in.expected)
    owners = state.layout.placement.slot_map()
    wrong = [slot for slot in range(16384) if owners[slot] != (2 if slot < 1000 else slot // 4096)]
    assert len(wrong) < 200  # slots with no key, where two instances' ranges meet
    assert fingerprint(volume) == before
    if case == "none":
        served = {}
        for root in state.layout.data_roots:
            with serve(rescued / root) as address:
                served |= read_server(address)
        assert differences(lived_in.expected, served) == []


def test_an_empty_store_is_adopted_with_an_even_map(tmp_path):
    created = init(tmp_path / "volume", Topology(db_instance_num=3, routing="Redis"))
    remove(tmp_path / "volume/meta")
    adopted = adopt(tmp_path / "rescued", tmp_path / "volume").state
    assert adopted.layout.placement == created.layout.placement


@pytest.mark.slow
def test_an_instance_that_a_reshard_had_dropped_is_not_brought_back(volume, lived_in):
    dropped = shutil.copytree(volume / ROOTS[3], volume.with_name("dropped"))
    reshard(volume, 3, routing="Redis")
    remove(volume / "meta")
    dropped.rename(volume / ROOTS[3])
    finding = refusal_of(adopt, volume.with_name("rescued"), volume)
    assert (finding.reason, finding.found.split()[-1]) == (
        "SourceAmbiguous",
        str(volume / ROOTS[3]),
    )
    remove(volume / ROOTS[3])
    adopt(volume.with_name("rescued"), volume)
    assert_holds(volume.with_name("rescued"), lived_in.expected)


def test_a_lost_instance_is_refused_until_the_user_has_stated_what_remains(volume):
    rescued = volume.with_name("rescued")
    remove(volume / "meta", volume / ROOTS[1])
    assert refusal_of(adopt, rescued, volume).reason == "SourceAmbiguous"
    (volume / ROOTS[3]).rename(volume / ROOTS[1])
    assert refusal_of(adopt, rescued, volume).reason == "SourcePartial"
    assert not rescued.exists()
    adoption = adopt(rescued, volume, instances=3)
    assert [one.reason for one in adoption.state.warnings] == ["SourcePartial"]
    assert {owner_of(one["key"]) for one in dumped(rescued)} == {0, 2, 3}


@pytest.mark.parametrize("root", ROOTS)
def test_one_instance_does_not_pass_for_a_whole_kiwi(volume, root):
    rescued = volume.with_name("rescued")
    finding = refusal_of(adopt, rescued, volume / root, instances=1)
    assert (finding.reason, f"--from {volume}`" in finding.next_step) == ("SourcePartial", True)
    moved = (volume / root).rename(volume.with_name("db"))
    assert refusal_of(adopt, rescued, moved).reason == "SourcePartial"


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("key:{}", 1000), ("user:{:06}:name", 1000), ("{{a}}{}", 1000), ("user:{:04}:age", 100)],
)
def test_a_whole_kiwi_is_not_taken_for_one_instance(tmp_path, pattern, count):
    init(tmp_path / "plain", Topology(db_instance_num=1))
    with open_instance(harm.instance(tmp_path / "plain", 0), Mode.READ_WRITE) as database:
        keys = (pattern.format(number).encode() for number in range(count))
        database.write([(0, meta_key(key), EMPTY_STRING) for key in keys])
    assert adopt(tmp_path / "volume", tmp_path / "plain" / harm.ROOT).state.warnings == ()
