import random
from collections import Counter
from contextlib import nullcontext

import pytest
from fastcrc import crc16

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sandbox.readback import differences, parse_lines, read_server
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.maintenance.accept import accept
from kiwi_sidecar.maintenance.adoption import adopt
from kiwi_sidecar.maintenance.audit import audit, deep_check
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.maintenance.dump import dump, dump_quarantine
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.entries import parse_entries
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.native.kiwi.ranges import key_ranges
from kiwi_sidecar.native.kiwi.rows import meta_key
from kiwi_sidecar.volume.store import read_state
from tests.support.fixtures import read_expected
from tests.support.resharding import reshard
from tests.support.serving import serving
from tests.support.volumes import adopted, assert_holds, fingerprint, kiwi_store, kiwi_store_json
from tests.volume import harm

EMPTY_STRING = bytes(33)


@pytest.fixture
def misplaced(tmp_path):
    return adopted("misplaced-3-to-4", tmp_path)


def lines_of(store, name):
    return read_expected(store.fixture / f"{name}.jsonl")


def test_counts_misplaced_keys_by_instance_and_type_and_infers_the_earlier_count(misplaced):
    lost = [*lines_of(misplaced, "hidden").values(), *lines_of(misplaced, "superseded").values()]
    wanted = Counter((crc16.arc(one["key"].encode("latin-1")) % 3, one["type"]) for one in lost)
    before, state = fingerprint(misplaced.volume), read_state(misplaced.volume)
    report = audit(misplaced.volume, state)
    assert wanted == {
        (one.instance, kind): count
        for one in report.instances
        for kind, count in one.misplaced_by_type.items()
    }
    assert (report.reachable_keys, report.misplaced_keys) == (277, 348 + 39)
    assert report.earlier_counts == (3,)
    assert state.warnings == report.warnings
    with pytest.raises(Refusal, match="KeysMisplaced"):
        deep_check(misplaced.volume, state)
    assert fingerprint(misplaced.volume) == before


@pytest.mark.parametrize("earlier", [(1,), (2,), (3, 5), (4,)], ids=str)
def test_infers_any_earlier_counts(tmp_path, earlier):
    state = init(tmp_path, Topology(db_instance_num=6))
    keys = {f"{count}:{number}".encode(): count for count in earlier for number in range(200)}
    for index in range(6):
        here = [key for key, count in keys.items() if crc16.arc(key) % count == index]
        with open_instance(harm.instance(tmp_path, index), Mode.READ_WRITE) as database:
            database.write([(0, meta_key(key), EMPTY_STRING) for key in here])
    assert audit(tmp_path, state).earlier_counts == earlier


def test_counts_each_key_once_when_an_instance_is_read_in_several_ranges(tmp_path):
    state, chance = init(tmp_path, Topology(db_instance_num=1)), random.Random(1)
    with open_instance(harm.instance(tmp_path, 0), Mode.READ_WRITE) as database:
        values = (b"\0" + chance.randbytes(8000) + bytes(32) for _ in range(2000))
        database.write((0, meta_key(b"%d" % n), value) for n, value in enumerate(values))
        database.flush()
        assert sum(one.family == 0 for one in key_ranges([database], 1)) > 1
    assert audit(tmp_path, state).reachable_keys == 2000


def test_refuses_a_row_of_an_unknown_type(volume):
    with open_instance(harm.instance(volume), Mode.READ_WRITE) as database:
        database.write([(0, meta_key(b"stream"), b"\x09" + bytes(60))])
    with pytest.raises(Refusal, match="FormatUnknown"):
        audit(volume, read_state(volume))


@pytest.mark.slow
@pytest.mark.parametrize("online", [False, True], ids=["offline", "online"])
def test_a_repair_serves_the_hidden_keys_and_exports_the_superseded_values(misplaced, online):
    volume, repaired = misplaced.volume, misplaced.expected | lines_of(misplaced, "hidden")
    with serving(volume, 4) if online else nullcontext() as service:
        assert kiwi_store_json("audit", volume, "--repair")["result"] == "Finished"
        if online:
            assert differences(repaired, read_server(service.address)) == []
        exported = kiwi_store("quarantine", "export", volume, "--only=superseded").stdout
    assert len(exported.splitlines()) == 39
    assert differences(lines_of(misplaced, "superseded"), parse_lines(exported)) == []
    assert_holds(volume, repaired)
    if not online:
        harm.remove(volume / "meta")
        state = adopt(volume.with_name("rescued"), volume).state
        kept = parse_entries(dump_quarantine(volume.with_name("rescued"), state.superseded))
        assert (differences(lines_of(misplaced, "superseded"), list(kept)), state.hidden) == (
            [],
            (),
        )


def test_accept_mends_a_hurt_quarantine_and_adoption_takes_it_along(misplaced):
    volume = misplaced.volume
    reshard(volume, 2)
    gone, hurt, whole = sorted(read_state(volume).hidden)
    harm.remove(volume / gone / "CURRENT", *(volume / gone).glob("MANIFEST-*"))
    assert harm.refusal_of(audit, volume, read_state(volume)).reason == "QuarantineMissing"
    harm.remove(*(volume / hurt).glob("*.sst"))
    assert {loss.reason for loss in accept(volume)} == {"QuarantineMissing", "TableMissing"}
    assert sorted(read_state(volume).hidden) == [hurt, whole]
    assert deep_check(volume, read_state(volume)).quarantined_keys == 117
    harm.remove(volume / "meta")
    assert adopt(volume.with_name("rescued"), volume).audit.quarantined_keys == 117


@pytest.mark.slow
def test_a_reshard_quarantines_misplaced_keys_and_a_repair_brings_them_back(misplaced):
    volume, hidden = misplaced.volume, lines_of(misplaced, "hidden")
    reshard(volume, 2)
    report = audit(volume, read_state(volume))
    assert (report.misplaced_keys, report.quarantined_keys) == (0, 348 + 39)
    listed = kiwi_store_json("quarantine", "list", volume)["keys"]
    assert {one["status"] for one in listed} == {"hidden"}
    assert {one["key"] for one in listed} == {*hidden, *lines_of(misplaced, "superseded")}

    assert "deleted while it was hidden" in kiwi_store("audit", volume, "--repair").stderr
    assert_holds(volume, misplaced.expected | hidden)
    exported = parse_lines(kiwi_store("quarantine", "export", volume).stdout)
    assert differences(lines_of(misplaced, "superseded"), exported) == []
    state = read_state(volume)
    assert (deep_check(volume, state).hidden_keys, state.warnings) == (0, ())


@pytest.mark.parametrize("family", range(7))
def test_only_the_deep_check_sees_a_flipped_byte_in_a_table(volume, family):
    table, *_ = read_manifest(harm.instance(volume)).families[family].tables.values()
    path = harm.instance(volume) / table.file_name
    harm.flip_byte(path, 50)
    assert harm.pass_gate(volume) == ()
    with pytest.raises(Refusal, match="TableDamaged") as caught:
        deep_check(volume, read_state(volume))
    assert str(path) in caught.value.finding.found
    path.unlink()  # its next step
    accept(volume)
    assert deep_check(volume, read_state(volume)).misplaced_keys == 0


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize("damage", [harm.flip_byte, harm.zero_a_page])
def test_the_deep_check_sees_damage_inside_a_wal_and_accept_keeps_what_follows(
    volume, position, damage
):
    path = harm.wal(volume, position)
    damage(path)
    before = read_state(volume)
    with pytest.raises(Refusal, match=f"WalDamaged.*{path}"):
        deep_check(volume, before)
    assert harm.refusal_of(list, dump(volume, before)).reason == "WalDamaged"
    assert [loss.reason for loss in accept(volume)] == ["WalDamaged"]
    assert deep_check(volume, read_state(volume)).misplaced_keys == 0
    assert read_state(volume).layout == before.layout


def test_a_dump_outlives_the_files_that_it_reads(volume, lived_in):
    entries = parse_entries(dump(volume, read_state(volume)))
    first = next(entries)
    harm.remove(volume / "generations")
    assert differences(lived_in.expected, [first, *entries]) == []
