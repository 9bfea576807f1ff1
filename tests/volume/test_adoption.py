import os
import re
import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from fastcrc import crc16

from kiwi_model.refusal import Refusal
from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.maintenance.adoption import adopt
from kiwi_sidecar.maintenance.audit import deep_check
from kiwi_sidecar.maintenance.dump import dump_quarantine
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.entries import parse_entries
from kiwi_sidecar.native.kiwi.instance import FAMILY_OPTIONS, open_instance
from kiwi_sidecar.native.kiwi.rows import meta_key
from tests.support.engines import serve
from tests.support.fixtures import read_expected, unpack
from tests.support.volumes import assert_holds, data_dir, dumped, fingerprint
from tests.volume import harm
from tests.volume.harm import pass_gate, remove

FIXTURES = {
    "kiwi-3": ("current", 3, 2042),
    "kiwi-1-killed": ("current", 1, 516),
    "legacy-six-3": ("legacy", 3, 513),
    "legacy-seven-2": ("legacy", 2, 510),
    "upgraded-3": ("upgraded", 3, 634),
    "stuck-upgrade-3": ("unfinished upgrade", 3, 525),
    "misplaced-3-to-4": ("legacy", 4, 277),
}
ROOT_MANIFEST = "__kiwi_root_storage_manifest"


def source_of(name, directory):
    fixture = unpack(name, directory)
    return fixture / "data", read_expected(fixture / "expected.jsonl")


@pytest.mark.parametrize("name", FIXTURES)
def test_the_engine_serves_every_key_and_the_source_is_unchanged(name, tmp_path):
    kind, count, keys = FIXTURES[name]
    (source, expected), volume = source_of(name, tmp_path), tmp_path / "volume"
    before = fingerprint(source)
    adoption = adopt(volume, source)
    assert (adoption.kind, adoption.audit.reachable_keys) == (kind, keys)
    assert bool(adoption.state.warnings) == (name == "misplaced-3-to-4")
    assert_holds(volume, expected)
    with serve(data_dir(volume)) as address:
        assert differences(expected, read_server(address)) == []
    assert pass_gate(volume, count) == ()
    assert fingerprint(source) == before


def test_links_tables_and_nothing_else(tmp_path):
    source, _ = source_of("kiwi-1-killed", tmp_path)
    adopt(tmp_path / "volume", source)
    shared = {path for path in source.rglob("*") if path.is_file() and path.stat().st_nlink > 1}
    assert shared == set(source.rglob("*.sst"))


def test_copies_from_another_file_system(tmp_path):
    other = Path("/dev/shm")
    if not other.is_dir() or other.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second file system")
    with TemporaryDirectory(dir=other) as directory:
        source, expected = source_of("kiwi-1-killed", directory)
        adopt(tmp_path / "volume", source)
    assert_holds(tmp_path / "volume", expected)


def test_keeps_what_vector_sets_depend_on(tmp_path):
    source, _ = source_of("legacy-seven-2", tmp_path)
    adopt(tmp_path / "volume", source)
    manifest = InstanceManifest.read(harm.instance(tmp_path / "volume", 0))
    assert (manifest.storage_incarnation, manifest.next_generation) == (10603467986196886293, 46)


def test_takes_data_at_the_root_of_the_claim_that_holds_the_volume(tmp_path):
    claim, expected = source_of("legacy-six-3", tmp_path)
    (claim / "lost+found").mkdir(mode=0)
    adopt(claim / "kiwistore", claim)
    assert_holds(claim / "kiwistore", expected)


def test_takes_an_upgrade_that_stopped_between_two_renames(tmp_path):
    source, expected = source_of("stuck-upgrade-3", tmp_path)
    (backup,) = source.glob(".kiwi-backup-*")
    remove(source / "1", source / "2")
    (backup / "2").rename(source / "2")
    adopt(tmp_path / "volume", source)
    assert_holds(tmp_path / "volume", expected)


def test_takes_what_a_power_cut_left(tmp_path):
    source, _ = source_of("kiwi-1-killed", tmp_path)
    harm.shorten(source / "0/000015.log", 11)
    state = adopt(tmp_path / "volume", source).state
    assert deep_check(tmp_path / "volume", state).reachable_keys > 500


def test_the_gate_tells_two_adoptions_of_one_source_apart(tmp_path):
    source, _ = source_of("kiwi-1-killed", tmp_path)
    one, other = tmp_path / "one", tmp_path / "other"
    adopt(one, source)
    adopt(other, source)
    harm.swap(harm.instance(one, 0), harm.instance(other, 0), "[!_]*")
    with pytest.raises(Refusal, match="InstanceForeign"):
        pass_gate(one, 1)


def first_wal(directory):
    return next(iter(list_wals(directory).values()))


def first_meta_table(directory):
    return directory / next(iter(read_manifest(directory).families[0].tables.values())).file_name


BAD_SOURCES = {
    "absent": ("kiwi-1-killed", "SourceNotKiwi", remove),
    "empty": ("kiwi-1-killed", "SourceNotKiwi", lambda s: remove(*s.iterdir())),
    "a file": ("kiwi-1-killed", "SourceNotKiwi", lambda s: (remove(s), s.touch())),
    "no root manifest": ("kiwi-3", "SourceIncomplete", lambda s: remove(s / ROOT_MANIFEST)),
    "an edited root manifest": (
        "kiwi-3",
        "KiwiManifestMismatch",
        lambda s: harm.resign(s / ROOT_MANIFEST, db_instance_num=2),
    ),
    "a newer Kiwi": (
        "kiwi-3",
        "FormatUnknown",
        lambda s: harm.resign(s / ROOT_MANIFEST, storage_schema_version=3),
    ),
    "swapped instances": ("kiwi-3", "KiwiManifestMismatch", lambda s: harm.swap(s / "0", s / "1")),
    "an extra instance": ("kiwi-3", "SourceIncomplete", lambda s: (s / "3").mkdir()),
    "a gap among legacy instances": ("legacy-six-3", "InstanceMissing", lambda s: remove(s / "1")),
    "only a stale backup": ("upgraded-3", "InstanceMissing", lambda s: remove(s / "1")),
    "no legacy manifest": (
        "legacy-seven-2",
        "KiwiManifestMissing",
        lambda s: remove(s / "1/__kiwi_storage_manifest"),
    ),
    "copied without *.log": ("legacy-six-3", "WalMissing", lambda s: remove(*s.rglob("*.log"))),
    "a damaged WAL": (
        "kiwi-1-killed",
        "WalDamaged",
        lambda s: harm.flip_byte(first_wal(s / "0"), 32768 * 3),
    ),
    "a damaged start of the newest WAL": (
        "kiwi-3",
        "WalDamaged",
        lambda s: harm.flip_byte(max(s.glob("1/*.log")), 9),
    ),
    "a missing table": ("kiwi-1-killed", "TableMissing", lambda s: remove(s / "0/000020.sst")),
    "a damaged table": (
        "kiwi-1-killed",
        "SourceIncomplete",
        lambda s: harm.flip_byte(first_meta_table(s / "0"), -1),
    ),
    "a snapshot half installed": (
        "kiwi-1-killed",
        "SourceIncomplete",
        lambda s: s.with_name(".data.snapshot-install-in-progress.json").touch(),
    ),
}


@pytest.mark.parametrize("case", BAD_SOURCES)
def test_refuses_a_bad_source_and_leaves_nothing(case, tmp_path):
    name, reason, damage = BAD_SOURCES[case]
    source, _ = source_of(name, tmp_path)
    damage(source)
    before = fingerprint(tmp_path)
    with pytest.raises(Refusal) as caught:
        adopt(tmp_path / "new/volume", source)
    assert caught.value.reason == reason
    assert "kiwi-store accept" not in caught.value.finding.next_step
    assert ".unfinished" not in str(caught.value)
    assert fingerprint(tmp_path) == before


def test_starting_the_engine_once_gives_up_lost_wals_as_the_refusal_says(tmp_path):
    source, _ = source_of("kiwi-3", tmp_path)
    remove(*source.glob("0/*.log"), first_wal(source / "1"))
    with pytest.raises(Refusal, match="start and stop the Kiwi that wrote it"):
        adopt(tmp_path / "volume", source)
    with serve(source):
        pass
    assert adopt(tmp_path / "volume", source).audit.reachable_keys > 1000


def test_refuses_a_source_that_is_being_served(tmp_path):
    source, _ = source_of("kiwi-1-killed", tmp_path)
    with serve(source), pytest.raises(Refusal, match="SourceInUse"):
        adopt(tmp_path / "volume", source)
    assert not (tmp_path / "volume").exists()


@pytest.mark.parametrize("volume", ["data", "data/0/inner", "data/7", "."])
def test_refuses_a_volume_that_overlaps_the_source(tmp_path, volume):
    source, _ = source_of("kiwi-1-killed", tmp_path)
    with pytest.raises(Refusal, match="SourceOverlaps"):
        adopt(source.parent / volume, source)


@pytest.mark.parametrize("name", ["kiwi-3", "legacy-six-3"])
@pytest.mark.parametrize("stated", [2, 4])
def test_refuses_a_stated_count_that_the_data_contradicts(tmp_path, name, stated):
    source, _ = source_of(name, tmp_path)
    with pytest.raises(Refusal, match="InstanceCountMismatch"):
        adopt(tmp_path / "volume", source, instances=stated)
    assert not (tmp_path / "volume").exists()


def test_a_legacy_count_that_was_cut_must_be_stated_and_its_leftovers_are_quarantined(tmp_path):
    source, expected = source_of("legacy-seven-2", tmp_path)
    later = [f"later:{number}".encode() for number in range(8)]
    value = b"\0new" + bytes(16) + struct.pack("<QQ", 4_000_000_000_000_000, 0)
    with open_instance(source / "0", Mode.READ_WRITE) as database:  # as Kiwi with one instance
        database.write([(0, meta_key(key), value) for key in later])
    volume = tmp_path / "volume"
    with pytest.raises(Refusal, match=r"InstanceCountMismatch.*last written with 1"):
        adopt(volume, source)
    adoption = adopt(volume, source, instances=1)

    def written_to(index):
        live = [one for one in expected.values() if one["type"] != "none"]
        return [one for one in live if crc16.arc(one["key"].encode("latin-1")) % 2 == index]

    new = [{"key": k.decode(), "type": "string", "expire_at": None, "value": "new"} for k in later]
    assert differences(written_to(0) + new, dumped(volume)) == []
    hidden = parse_entries(dump_quarantine(volume, adoption.state.hidden))
    assert differences(written_to(1), list(hidden)) == []
    assert any(one["type"] == "vectorset" for one in written_to(1))
    assert adoption.audit.quarantined_keys == len(written_to(1))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as another user")
def test_takes_data_that_belongs_to_root_if_it_may_read_it():
    def adopt_as_nobody():
        os.seteuid(65534)
        try:
            return adopt(claim / "kiwistore", source)
        finally:
            os.seteuid(0)

    with TemporaryDirectory() as directory:
        claim = Path(directory)
        source, expected = source_of("legacy-six-3", claim)
        adopt(claim / "first", source)  # nobody may be unable to read modules not yet imported
        claim.chmod(0o777)
        table = next(source.rglob("*.sst"))
        table.chmod(0o600)
        with pytest.raises(Refusal, match="SourceUnreadable"):
            adopt_as_nobody()
        table.chmod(0o644)
        before = fingerprint(source)
        adopt_as_nobody()
        assert fingerprint(source) == before
        assert_holds(claim / "kiwistore", expected)


def test_a_legacy_count_that_was_raised_with_no_write_since_may_be_either(tmp_path):
    source, expected = source_of("legacy-six-3", tmp_path)
    Database(source / "3", FAMILY_OPTIONS[:6], Mode.CREATE).close()
    with pytest.raises(Refusal, match=r"InstanceCountMismatch.*last written with 3"):
        adopt(tmp_path / "three", source)
    adopt(tmp_path / "three", source, instances=3)
    assert_holds(tmp_path / "three", expected)
    assert adopt(tmp_path / "four", source, instances=4).audit.earlier_counts == (3,)


def test_truncating_a_damaged_wal_gives_up_its_writes_as_the_refusal_says(tmp_path):
    source, _ = source_of("kiwi-1-killed", tmp_path)
    harm.flip_byte(first_wal(source / "0"), 32768 * 3)
    found = harm.refusal_of(adopt, tmp_path / "volume", source).found
    os.truncate(first_wal(source / "0"), int(re.search(r"byte (\d+)", found)[1]))
    with serve(source) as address:
        served = read_server(address)
    assert adopt(tmp_path / "volume", source).audit.reachable_keys == len(served)
