"""What cannot be restored or backed up is refused, and leaves nothing half done."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kiwi_sandbox.readback import Client
from kiwi_sidecar.files import pins
from kiwi_sidecar.volume.store import read_state
from tests.backup.places import Place, entry_key, flipped, held_at, put_string, refused
from tests.support.disks import Disk, needs_a_disk
from tests.support.serving import serving, wait_until
from tests.support.volumes import assert_holds, fingerprint, kiwi_store


def index_key(place, backup):
    return f"{backup.store_id}/pieces/{place.entry(backup)['index']['digests'][0]}"


def test_a_flipped_bit(bucket, volume, target):
    backup = bucket.back_up(volume).backup
    for key in (*sorted(bucket.needs(backup))[::3], bucket.table_key(backup), entry_key(backup)):
        content = bucket.read(key)
        bucket.flip(key)
        with refused("BackupDamaged") as caught:
            bucket.restore(target)
        assert key in caught.value.finding.expected
        assert not target.exists()
        bucket.write(key, content)


@pytest.mark.parametrize("key_of", [Place.table_key, index_key])
def test_a_missing_or_shortened_object(key_of, place, volume, target):
    key = key_of(place, place.back_up(volume).backup)
    place.write(key, place.read(key)[:-1])
    with refused("BackupDamaged"):
        place.restore(target)
    place.remove(key)
    with refused("BackupIncomplete") as caught:
        place.restore(target)
    assert key in caught.value.finding.found
    assert not target.exists()


def test_a_path_that_is_not_the_stores_own(bucket, volume, target, tmp_path):
    backup = bucket.back_up(volume).backup
    index, before = bucket.index(backup), fingerprint(tmp_path)
    table = next(one for one in index["files"] if one["path"].endswith(".sst"))
    paths = (
        "../outside.sst",
        f"{tmp_path}/000001.sst",
        "generations/1/0/../../../../../../000001.sst",
        "generations/1/0/CURRENT\n",
        "generations/9/0/000001.sst",
        "meta/state.lock",
        "",
        table["path"],
    )
    indexes = [index | {"files": [*index["files"], table | {"path": path}]} for path in paths]
    indexes.append(index | {"state": index["state"] | {"hidden": ["../quarantine"]}})
    for changed in indexes:
        bucket.rewrite(backup, index=changed)
        with refused("BackupPathUnsafe"):
            bucket.restore(target)
    assert fingerprint(tmp_path) == before


def test_a_later_format(folder, volume, target):
    backup = folder.back_up(volume).backup
    index = folder.index(backup)
    folder.rewrite(backup, index=index | {"state": index["state"] | {"format_version": 2}})
    with refused("BackupFormatUnknown"):
        folder.restore(target)
    folder.rewrite(backup, format_version=2)
    with refused("BackupFormatUnknown") as caught:
        folder.restore(target)
    assert caught.value.finding.found == "format 2"
    assert not target.exists()


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(name, bucket, volume, target, monkeypatch):
    bucket.back_up(volume)
    before = bucket.keys()
    monkeypatch.setenv(name, "mistaken")
    for action in (lambda: bucket.back_up(volume), lambda: bucket.restore(target), bucket.listed):
        with refused("BackupAccessDenied") as caught:
            action()
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(caught.value)
    assert (bucket.keys(), target.exists()) == (before, False)


def test_a_place_that_is_not_there(volume, target, bucket, folder):
    for missing in (Place("s3://no-such-bucket/x"), folder):
        with refused("BackupLocationMissing"):
            missing.restore(target)
    with refused("BackupNotFound"):
        bucket.restore(target)
    bucket.back_up(volume)
    with refused("BackupNotFound"):
        bucket.restore(target, "20200101T000000Z-00000000")
    with refused("BackupUrlInvalid"):
        Place(f"local://{volume}/work/backups").back_up(volume)
    assert not target.exists()


def test_a_target_that_is_not_empty(bucket, volume, original, target):
    bucket.back_up(volume)
    (target / "lost+found").mkdir(parents=True)
    (target / ".profile").write_text("mine")
    for occupied in (target, volume):
        before = fingerprint(occupied)
        with refused("VolumeNotEmpty"):
            bucket.restore(occupied)
        assert fingerprint(occupied) == before
    (target / ".profile").unlink()
    bucket.restore(target)
    assert_holds(target, original.expected)


def test_a_damaged_table_makes_no_backup_and_expires_none(folder, volume):
    first = folder.back_up(volume).backup
    tables = set(volume.rglob("*.sst"))
    put_string(volume, "new", os.urandom(30_000).decode("latin-1"))
    (table,) = set(volume.rglob("*.sst")) - tables
    content = table.read_bytes()
    for position in (5, len(content) // 2, len(content) - 600, len(content) - 100):
        table.write_bytes(
            content[:position] + flipped(content[position:][:1]) + content[position + 1 :]
        )
        with refused("TableDamaged") as caught:
            folder.back_up(volume, last=1)
        assert str(table) in caught.value.finding.expected
    assert folder.listed() == [first.id]


def test_a_damaged_wal_makes_no_backup(folder, tmp_path):
    volume = tmp_path / "volume"
    kiwi_store("init", volume, "--instances", 1)
    with serving(volume, 1) as service:
        client = Client(service.address)
        client.connect()
        for number in range(9):
            client.ask("SET", number, "x" * 20_000)
        client.close()
        service.stop()
    wal = max(volume.rglob("*.log"), key=lambda one: one.stat().st_size)
    wal.write_bytes(flipped(wal.read_bytes()))
    with refused("WalDamaged") as caught:
        folder.back_up(volume)
    assert str(wal) in caught.value.finding.expected
    assert folder.listed() == []


def test_a_store_that_the_gate_refuses_makes_no_backup(bucket, volume):
    next(volume.rglob("*.sst")).unlink()
    with refused("TableMissing"):
        bucket.back_up(volume)
    assert bucket.keys() == set()


@pytest.mark.slow
def test_a_failed_reshard_leaves_no_store_in_the_wrong_topology(folder, volume, target, failpoints):
    folder.back_up(volume)
    with held_at(failpoints, "restore-drafted", lambda: folder.restore(target, instances=2)) as run:
        table = max(target.rglob("*.sst"), key=lambda one: one.stat().st_size)
        table.write_bytes(flipped(table.read_bytes()))
    assert run.exception()
    with refused("VolumeEmpty"):
        read_state(target)


def test_a_piece_lost_during_a_backup_stops_its_commit(folder, volume, failpoints):
    with held_at(failpoints, "backup-pieces-flushed", lambda: folder.back_up(volume)) as backup:
        folder.remove(min(folder.keys("pieces")))
    assert (backup.exception().reason, folder.listed()) == ("BackupIncomplete", [])


@pytest.mark.slow
@needs_a_disk
def test_too_little_disk(bucket, volume, original, tmp_path):
    expected = original.expected | put_string(volume, "large", os.urandom(8 << 20).hex())
    size = bucket.back_up(volume).backup.size_bytes
    with Disk(tmp_path, 64) as disk:
        disk.fill(leaving=size)
        with refused("RestoreTooLarge"):
            bucket.restore(disk.path / "store")
        assert not (disk.path / "store").exists()
        disk.free_up()
        bucket.restore(disk.path / "store")
        disk.cut_power()
        assert_holds(disk.path / "store", expected)


@pytest.mark.slow
@needs_a_disk
def test_a_backup_in_a_directory_survives_a_power_cut(volume, original, tmp_path, target):
    with Disk(tmp_path, 64) as disk:
        place = Place(f"local://{disk.path}/backups")
        place.back_up(volume)
        expected = original.expected | put_string(volume, "new", "value")
        place.back_up(volume, last=1)
        disk.cut_power()
        place.restore(target)
    assert_holds(target, expected)


@pytest.mark.slow
@needs_a_disk
def test_a_stalled_backup_lets_go_before_the_disk_fills(bucket, proxy, volume, tmp_path):
    put_string(volume, "large", os.urandom(8 << 20).decode("latin-1"))
    with Disk(tmp_path, 64) as disk, ThreadPoolExecutor(1) as pool:
        store = shutil.copytree(volume, disk.path / "store")
        proxy.spoil("stall", "PUT", "/claims/")
        backup = pool.submit(bucket.back_up, store, timeout=200)
        try:
            assert proxy.stalling.wait(60)
            os.sync()
            max(store.rglob("*.sst"), key=lambda one: one.stat().st_size).unlink()
            disk.fill(leaving=pins.BACKUP_FLOOR.bytes_on(store) // 2)
            wait_until(lambda: shutil.disk_usage(store).free > 7 << 20, "the space to come back")
        finally:
            proxy.mend()
        assert backup.exception().reason == "BackupVolumeFilling"
    assert bucket.listed() == []
