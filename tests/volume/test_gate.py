"""Every refusal and every healthy case. `ACCEPTABLE` ones are also taken through `accept`."""

import os
import shutil
import signal
import subprocess
from uuid import uuid4

import pytest

from kiwi_model.protocol import Declaration
from kiwi_model.topology.hashing import kiwi_slot
from kiwi_model.topology.model import Routing, Topology
from kiwi_model.topology.placement import pack, slot_map_checksum
from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.formats.manifest import current_manifest
from kiwi_sidecar.maintenance.accept import accept, survey
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.database import Mode, TableWriter
from kiwi_sidecar.native.kiwi.instance import FAMILY_OPTIONS, open_instance
from kiwi_sidecar.native.kiwi.rows import meta_key
from kiwi_sidecar.native.options import configured
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.records import Recorder, describe_instance, last_sequence
from kiwi_sidecar.volume.store import Store, read_state
from tests.support.engines import Server, serve
from tests.support.volumes import assert_holds, data_dir, dumped, fingerprint
from tests.volume import harm
from tests.volume.harm import (
    INSTANCE_MANIFEST,
    POWER_CUTS,
    ROOT,
    ROOT_MANIFEST,
    edit_state,
    instance,
    pass_gate,
    refusal_of,
    remove,
    resign,
    wal,
)

MANIFEST = "layout.placement.manifest"
SLOT_MAP = "layout.placement.packed_slot_map"

FINAL = {
    "an empty volume": ("VolumeEmpty", lambda v: remove(*v.iterdir())),
    "a new disk": ("VolumeEmpty", lambda v: (remove(*v.iterdir()), (v / "lost+found").mkdir())),
    "a volume of other files": (
        "VolumeForeign",
        lambda v: (remove(*v.iterdir()), (v / "pgdata").mkdir()),
    ),
    "no metadata": ("MetadataDamaged", lambda v: remove(v / "meta")),
    "emptied metadata": ("MetadataDamaged", lambda v: remove(*(v / "meta").iterdir())),
    "overwritten metadata": ("MetadataDamaged", harm.damage_metadata),
    "metadata that makes no sense": ("MetadataDamaged", lambda v: edit_state(v, "epoch", "x")),
    "a newer volume format": ("FormatUnknown", lambda v: edit_state(v, "format_version", 2)),
    "another hash": (
        "HashMismatch",
        lambda v: edit_state(v, f"{MANIFEST}.slot_hash_algorithm", "crc16-xmodem"),
    ),
    "another hash version": (
        "HashMismatch",
        lambda v: edit_state(v, f"{MANIFEST}.slot_hash_version", 2),
    ),
    "another hash-tag rule": (
        "HashTagRuleMismatch",
        lambda v: edit_state(v, f"{MANIFEST}.hashtag_rule_version", 1),
    ),
    "no slot map": ("SlotMapMissing", lambda v: edit_state(v, SLOT_MAP, "")),
    "a short slot map": ("SlotMapCorrupt", lambda v: edit_state(v, SLOT_MAP, pack(bytes(9)))),
    "an altered slot map": (
        "SlotMapChecksumMismatch",
        lambda v: edit_state(v, SLOT_MAP, pack(bytes(65536))),
    ),
    "a slot map that is not Kiwi's": (
        "SlotMapCorrupt",
        lambda v: (
            edit_state(v, SLOT_MAP, pack(bytes(65536))),
            edit_state(v, f"{MANIFEST}.slot_to_instance_checksum", slot_map_checksum(bytes(65536))),
        ),
    ),
    "an undeclared instance": (
        "InstanceUndeclared",
        lambda v: shutil.copytree(instance(v), instance(v, 3)),
    ),
    "a file that Kiwi would refuse": ("EntryUnexpected", lambda v: (v / ROOT / ".keep").touch()),
    "an instance behind a link": (
        "EntryUnexpected",
        lambda v: instance(v).symlink_to(instance(v).rename(v.with_name("moved"))),
    ),
    "swapped instances": ("InstanceSwapped", lambda v: harm.swap(instance(v, 0), instance(v, 2))),
    "swapped RocksDB files": (
        "InstanceSwapped",
        lambda v: harm.swap(instance(v, 0), instance(v, 2), "[!_]*"),
    ),
    "another store's instance": ("InstanceForeign", harm.take_from_another_store),
    "no CURRENT": ("CurrentLost", lambda v: remove(instance(v) / "CURRENT")),
    "an empty CURRENT": ("CurrentLost", lambda v: os.truncate(instance(v) / "CURRENT", 0)),
    "an unknown column family": ("ColumnFamilyUnknown", harm.add_family),
    "a newer Kiwi": ("FormatUnknown", lambda v: resign(v / ROOT_MANIFEST, manifest_version=3)),
    "a newer slot mapping": (
        "FormatUnknown",
        lambda v: resign(v / ROOT_MANIFEST, slot_mapping_version=2),
    ),
    "an unknown RocksDB feature": ("FormatUnknown", harm.add_unknown_edit),
}
LOSSLESS = {
    "no root manifest": ("KiwiManifestMissing", lambda v: remove(v / ROOT_MANIFEST)),
    "no instance manifest": ("KiwiManifestMissing", lambda v: remove(v / INSTANCE_MANIFEST)),
    "an edited count": (
        "KiwiManifestDamaged",
        lambda v: harm.replace_bytes(v / ROOT_MANIFEST, b'num":3', b'num":4'),
    ),
    "a manifest saved by an editor": (
        "KiwiManifestDamaged",
        lambda v: harm.append(v / INSTANCE_MANIFEST, b"\n"),
    ),
    "an edited count with a fresh digest": (
        "KiwiManifestMismatch",
        lambda v: resign(v / ROOT_MANIFEST, db_instance_num=4),
    ),
    "another root manifest": (
        "KiwiManifestMismatch",
        lambda v: resign(v / ROOT_MANIFEST, manifest_id=str(uuid4())),
    ),
    "another incarnation": (
        "KiwiManifestMismatch",
        lambda v: resign(v / INSTANCE_MANIFEST, storage_incarnation=7),
    ),
    "swapped manifests": (
        "KiwiManifestMismatch",
        lambda v: harm.swap(instance(v, 0), instance(v, 2), "_*"),
    ),
    "older metadata": ("GenerationRetired", harm.restore_older_metadata),
    "older metadata and no fence": (
        "GenerationRetired",
        lambda v: (harm.restore_older_metadata(v), remove(v / "generations/lowest-epoch")),
    ),
    "garbage that would hang recovery": (
        "WalGarbled",
        lambda v: harm.append(wal(v, -1), b"\5" * 99),
    ),
    "a damaged fence": (
        "GenerationRetired",
        lambda v: (v / "generations/lowest-epoch").write_bytes(b"\0\0"),
    ),
    "an older copy of an instance": ("InstanceRolledBack", harm.restore_an_older_copy),
}
LOSSY = {
    "a missing instance": ("InstanceMissing", lambda v: remove(instance(v))),
    "an emptied instance": ("InstanceMissing", lambda v: remove(*instance(v).iterdir())),
    "no MANIFEST": ("InstanceDamaged", lambda v: remove(current_manifest(instance(v)))),
    "a damaged MANIFEST": (
        "InstanceDamaged",
        lambda v: harm.flip_byte(current_manifest(instance(v)), 20),
    ),
    "a dropped column family": ("ColumnFamilyMissing", harm.drop_family),
    "a missing table": ("TableMissing", lambda v: remove(harm.table(v))),
    "a short table": ("TableSizeMismatch", lambda v: harm.shorten(harm.table(v), 1)),
    "a long table": ("TableSizeMismatch", lambda v: harm.append(harm.table(v), b"\0")),
    "no WALs": ("WalMissing", lambda v: remove(*instance(v).glob("*.log"))),
    "no oldest WAL": ("WalMissing", lambda v: remove(wal(v, 0))),
    "an emptied oldest WAL": ("WalMissing", lambda v: os.truncate(wal(v, 0), 0)),
    "damage at the oldest WAL's start": ("WalMissing", lambda v: harm.flip_byte(wal(v, 0), 9)),
    "no middle WAL": ("WalMissing", lambda v: remove(wal(v, 3))),
    "no newest WAL": ("WalMissing", lambda v: remove(wal(v, -1))),
    "a synced WAL cut short": ("InstanceRolledBack", lambda v: harm.shorten(wal(v, -1), 11)),
}
ACCEPTABLE = LOSSLESS | LOSSY

HEALTHY = {
    "as Kiwi left it": lambda v: None,
    "lost+found": lambda v: (v / "lost+found").mkdir(),
    "no lock files": lambda v: remove(*v.rglob("LOCK"), *v.rglob("*.lock")),
    "no IDENTITY": lambda v: remove(instance(v) / "IDENTITY"),
    "no fence": lambda v: remove(v / "generations/lowest-epoch"),
    "scratch files": lambda v: (v / "work/reshard/0").mkdir(parents=True),
    "half-written manifests": lambda v: [
        (v / f"{name}.tmp").write_text("{") for name in (ROOT_MANIFEST, INSTANCE_MANIFEST)
    ],
    "a half-written table": lambda v: (instance(v) / "000900.sst").write_text("x"),
    "a flushed WAL not yet deleted": lambda v: shutil.copy(wal(v, 2), instance(v) / "000003.log"),
    "a start killed during recovery": lambda v: [
        (instance(v) / name).touch() for name in ("000900.log", "MANIFEST-000901", "000901.dbtmp")
    ],
    "another vector set created": lambda v: resign(v / INSTANCE_MANIFEST, next_generation=999),
}


@pytest.mark.parametrize("case", FINAL | ACCEPTABLE)
def test_refuses_and_changes_no_byte(volume, case):
    reason, damage = (FINAL | ACCEPTABLE)[case]
    damage(volume)
    before = fingerprint(volume)
    assert refusal_of(pass_gate, volume).reason == reason
    assert refusal_of(pass_gate, volume, serving=True).reason == reason
    if case in FINAL:
        assert refusal_of(accept, volume).reason == reason
    else:
        assert survey(volume)[0].reason == reason
    assert fingerprint(volume) == before


@pytest.mark.parametrize("case", ACCEPTABLE)
def test_accept_lets_it_start_and_gives_up_no_more_than_it_says(volume, lived_in, case):
    ACCEPTABLE[case][1](volume)
    announced = survey(volume)
    assert accept(volume) == announced
    assert pass_gate(volume) == ()
    assert survey(volume) == []
    if case in LOSSLESS:
        assert_holds(volume, lived_in.expected)
    else:
        assert announced[0].path == f"{ROOT}/1"

        def elsewhere(entries):
            return [one for one in entries if kiwi_slot(one["key"].encode("latin-1")) % 3 != 1]

        assert differences(elsewhere(lived_in.expected.values()), elsewhere(dumped(volume))) == []


def test_the_engine_starts_after_several_losses_are_accepted_at_once(volume):
    damaged = harm.table(volume)
    harm.shorten(damaged, 1)
    kept = damaged.read_bytes()
    remove(wal(volume, 0), instance(volume, 2), volume / ROOT_MANIFEST)
    reasons = [loss.reason for loss in accept(volume)]
    assert reasons == ["TableSizeMismatch", "WalMissing", "InstanceMissing", "KiwiManifestMissing"]
    assert next(volume.glob(f"set-aside/*/{ROOT}/1/{damaged.name}")).read_bytes() == kept
    with serve(data_dir(volume)):
        pass
    assert pass_gate(volume) == ()


def test_a_rewritten_manifest_never_reuses_a_vector_generation(volume):
    kiwis_own = InstanceManifest.read(instance(volume)).next_generation
    remove(volume / INSTANCE_MANIFEST)
    accept(volume)
    assert 1 < InstanceManifest.read(instance(volume)).next_generation == kiwis_own


def test_old_metadata_is_not_accepted_once_its_generation_is_gone(volume):
    harm.restore_older_metadata(volume)
    remove(volume / ROOT)
    assert refusal_of(accept, volume).reason == "MetadataDamaged"
    assert (volume / "generations/2/0/CURRENT").exists()


@pytest.mark.parametrize("index", range(3))
def test_the_loss_of_any_one_wal_is_seen(volume, index):
    for path in list_wals(instance(volume, index)).values():
        aside = path.rename(volume / "aside")
        assert refusal_of(pass_gate, volume).reason == "WalMissing", path
        aside.rename(path)


def test_the_loss_of_a_wal_is_seen_when_its_last_write_is_already_in_a_table(volume):
    with open_instance(instance(volume), Mode.READ_WRITE) as database:
        for family in (1, 2, 2):
            database.write([(3, meta_key(b"never flushed"), b""), (family, b"flushed", b"")])
            options = configured("flushoptions", wait=True)
            checked("flush_cf", database.handle, options, database.family_handles[family])
    harm.set_instances(volume, lambda record: describe_instance(volume, record.path))
    assert pass_gate(volume) == ()
    *written, empty = list_wals(instance(volume)).values()
    assert (len(written), empty.stat().st_size) == (3, 0)
    for path in written:
        aside = path.rename(volume / "aside")
        assert refusal_of(pass_gate, volume).reason == "WalMissing", path
        aside.rename(path)


@pytest.mark.parametrize("case", HEALTHY)
def test_passes_and_changes_no_byte(volume, case):
    HEALTHY[case](volume)
    before = fingerprint(volume)
    assert pass_gate(volume) == ()
    assert fingerprint(volume) == before


@pytest.mark.parametrize("case", POWER_CUTS)
def test_passes_after_a_power_cut_and_after_the_recovery_from_it(volume, case):
    harm.forget_unflushed(volume)
    POWER_CUTS[case](volume)
    assert pass_gate(volume) == ()
    durable = read_state(volume).layout.instances[1].durable_sequence
    predicted = last_sequence(instance(volume), durable_sequence=durable)
    with Store.open(volume) as store:
        harm.sync_and_record(volume, Recorder(store))  # must not claim what lies beyond a hole
    with open_instance(instance(volume), Mode.READ_WRITE) as database:
        assert database.latest_sequence == predicted
    assert last_sequence(instance(volume)) == predicted
    assert pass_gate(volume) == ()


@pytest.mark.parametrize("tool", [["cp", "-r"], ["cp", "-a"], ["rsync", "-r"]], ids=" ".join)
def test_passes_a_copy(volume, tool, tmp_path):
    if not shutil.which(tool[0]):
        pytest.skip(f"needs {tool[0]}")
    subprocess.run([*tool, f"{volume}/", tmp_path / "a copy"], check=True)
    remove(volume)
    assert pass_gate(tmp_path / "a copy") == ()


def test_a_served_volume_is_refused_but_its_snapshot_and_what_a_kill_leaves_pass(
    volume, lived_in, tmp_path
):
    with Server(data_dir(volume)) as server:
        assert refusal_of(pass_gate, volume).reason == "VolumeInUse"
        assert refusal_of(accept, volume).reason == "VolumeInUse"
        assert pass_gate(volume, serving=True) == ()
        assert_holds(volume, lived_in.expected)
        assert differences(lived_in.expected, read_server(server.address)) == []
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        assert pass_gate(shutil.copytree(volume, tmp_path / "snapshot")) == ()
    assert pass_gate(volume) == ()


def test_passes_a_generation_of_ingested_tables_and_writes_with_no_wal(tmp_path):
    volume = tmp_path / "volume"
    init(volume, Topology(db_instance_num=1))
    for number in range(2):
        with open_instance(instance(volume, 0), Mode.READ_WRITE) as database:
            database.write([(0, meta_key(b"k"), bytes(33))], wal=False)
            database.flush()
            writer = TableWriter(tmp_path / f"{number}.sst", FAMILY_OPTIONS[0])
            checked("sstfilewriter_put", writer.handle, meta_key(b"k"), 27, bytes(33), 33)
            writer.finish()
            writer.close()
            database.ingest(0, [writer.path])
            written = database.latest_sequence
        harm.set_instances(volume, lambda record: describe_instance(volume, record.path))
        assert read_state(volume).layout.instances[0].durable_sequence == written
        assert pass_gate(volume, 1) == ()
    with serve(data_dir(volume)) as address:
        assert list(read_server(address)) == ["k"]
    assert pass_gate(volume, 1) == ()


def test_refuses_another_topology_unless_the_store_has_left_it(volume):
    four = Topology(db_instance_num=4)
    finding = refusal_of(pass_gate, volume, 4, accept_former=True)
    assert finding.reason == "InstanceCountMismatch"
    assert "4 instances" in finding.expected
    assert "3 instances" in finding.found
    redis = [Topology(db_instance_num=3, routing=Routing.REDIS)]
    assert refusal_of(pass_gate, volume, topologies=redis).reason == "RoutingMismatch"
    assert pass_gate(volume, topologies=[four, Topology(db_instance_num=3)]) == ()
    harm.set_state(volume, former_topologies=(four,))
    assert pass_gate(volume, 4, accept_former=True) == ()
    assert refusal_of(pass_gate, volume, 4).reason == "InstanceCountMismatch"


def test_refuses_another_stores_volume(volume):
    assert pass_gate(volume, store_id=read_state(volume).store_id) == ()
    assert refusal_of(pass_gate, volume, store_id=uuid4()).reason == "StoreMismatch"


def test_an_undeclared_instance_is_named_and_logged(volume, caplog):
    instance(volume, 7).mkdir()
    assert refusal_of(pass_gate, volume).found == str(instance(volume, 7))
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert str(instance(volume, 7)) in record.getMessage()


def test_warns_of_an_unused_generation_and_of_a_lost_quarantine(volume):
    (volume / "generations/9").mkdir()
    harm.set_state(volume, hidden=("quarantine/1",))
    assert [one.reason for one in pass_gate(volume)] == ["GenerationUnused", "QuarantineMissing"]
    accept(volume)
    assert read_state(volume).hidden == ()


def test_the_next_step_for_a_lost_current_loses_nothing(volume, lived_in):
    remove(instance(volume) / "CURRENT")
    subprocess.run(refusal_of(pass_gate, volume).next_step.split("`")[1], shell=True, check=True)
    assert pass_gate(volume) == ()
    assert_holds(volume, lived_in.expected)


def test_accept_leaves_a_later_generation_that_is_being_served(volume):
    harm.restore_older_metadata(volume)
    with serve(volume / "generations/2"):
        assert refusal_of(accept, volume).reason == "VolumeInUse"


def test_a_permit_starts_each_engine_once_and_only_the_gate_makes_one(volume):
    state = read_state(volume)
    permit = gate.admit(volume, state, Declaration(topology=state.topology), [0])
    permit.spend(data_dir(volume))
    with pytest.raises(KeyError):
        permit.spend(data_dir(volume))
    with pytest.raises(AssertionError):
        gate.Permit(object(), permit.directories, (), {})
