"""A kill at any durable step leaves every listed backup restorable, and a retry resumes."""

import itertools
import tempfile
from pathlib import Path

import pytest

from kiwi_sidecar.volume.store import read_state
from tests.backup.places import kill_at, put_string, refused
from tests.support.failpoints import named_in_source
from tests.support.volumes import assert_holds, fingerprint, kiwi_store_json

OF_A_BACKUP = (
    "backup-state-read",
    "backup-database-held",
    "backup-snapshot-taken",
    "backup-claimed",
    "backup-piece-stored",
    "backup-pieces-flushed",
    "backup-entry-stored",
    "backup-committed",
    "prune-claimed",
    "prune-entry-removed",
    "prune-entries-flushed",
    "prune-piece-removed",
)
OF_A_RESTORE = (
    "restore-claimed",
    "restore-piece-written",
    "restore-fetched",
    "restore-staged",
    "create-built",
    "create-staged",
    "create-moved-generations",
    "create-moved-meta",
    "restore-committed",
)
OF_ITS_RESHARD = ("restore-drafted", "range-recorded", "commit-confirmed", "restore-resharded")
ALWAYS = {
    ("bucket", "backup-piece-stored"),
    ("bucket", "prune-entry-removed"),
    ("bucket", "restore-piece-written", 1),
}


def cases(*axes):
    product = itertools.product(("bucket", "folder"), *axes)
    return [pytest.param(*one, marks=() if one in ALWAYS else pytest.mark.slow) for one in product]


@pytest.mark.parametrize(("place", "moment"), cases(OF_A_BACKUP), indirect=["place"])
def test_a_killed_backup_or_pruning(place, moment, volume, original, failpoints, tmp_path, s3):
    holds, expected = {}, original.expected
    for value in ("one", "two"):
        holds[place.back_up(volume).backup.id] = expected
        expected = expected | put_string(volume, "changed", value)
    before = fingerprint(volume)
    kill_at(failpoints, moment, "backup", volume, "--to", place.url, "--keep-last", 1)

    assert fingerprint(volume) == before
    is_committed = OF_A_BACKUP.index(moment) >= OF_A_BACKUP.index("backup-entry-stored")
    assert len(set(place.listed()) - holds.keys()) == is_committed
    for backup_id in place.listed():
        place.restore(tmp_path / backup_id, backup_id)
        assert_holds(tmp_path / backup_id, holds.get(backup_id, expected))

    stored = {key: len(place.read(key)) for key in place.keys("pieces")}
    result = place.back_up(volume, last=1)
    lacking = place.needs(result.backup) - stored.keys()
    assert result.backup.sent_bytes == sum(len(place.read(key)) for key in lacking)
    assert (place.listed(), result.warnings) == ([result.backup.id], ())
    assert place.keys() - place.keys("backups") == place.needs(result.backup)
    assert not s3.client().list_multipart_uploads(Bucket=s3.bucket).get("Uploads")
    assert not list(Path(tempfile.gettempdir()).glob("kiwi-scratch-*/*"))
    place.restore(tmp_path / "last")
    assert_holds(tmp_path / "last", expected)


@pytest.mark.parametrize(
    ("place", "moment", "count"),
    cases(OF_A_RESTORE, [1]) + cases((*OF_ITS_RESHARD, "restore-staged", "restore-committed"), [2]),
    indirect=["place"],
)
def test_a_killed_restore(place, moment, count, volume, original, failpoints, target):
    backup = place.back_up(volume).backup
    kill_at(failpoints, moment, "restore", target, "--from", place.url, "--to", count)
    if moment in ("create-moved-meta", "restore-committed"):
        assert read_state(target).topology.db_instance_num == count
        with refused("VolumeNotEmpty"):
            place.restore(target, instances=7)
    else:
        with refused("VolumeEmpty"):
            read_state(target)

    failpoints.forget()
    result = place.restore(target, instances=count)
    if moment == "restore-piece-written":
        assert result.fetched_bytes < backup.size_bytes
    elif moment != "restore-claimed":
        assert "restore-piece-written" not in failpoints.passed
    if moment == "restore-resharded":
        assert "range-recorded" not in failpoints.passed
    assert {path.name for path in target.iterdir()} == {"generations", "meta"}
    kiwi_store_json("check", target, "--instances", count)
    assert_holds(target, original.expected)
    assert place.back_up(volume, last=1).removed == (backup.id,)


def test_a_resumed_restore_trusts_nothing_that_it_finds(
    folder, volume, original, failpoints, target
):
    folder.back_up(volume)
    kill_at(failpoints, "restore-fetched", "restore", target, "--from", folder.url)
    for table in target.rglob("*.sst"):  # as a power cut can leave them
        table.write_bytes(bytes(table.stat().st_size))
    expected = original.expected | put_string(volume, "newer", "backup")
    folder.back_up(volume)
    folder.restore(target)
    assert_holds(target, expected)


def test_clearing_up_spares_what_only_looks_like_a_leftover(folder, volume, target):
    mine = [Path(tempfile.gettempdir(), "kiwi-scratch-mine/notes"), target / "work/restore/notes"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.touch()
    folder.back_up(volume)
    folder.restore(target)
    assert all(path.exists() for path in mine)


def test_every_failpoint_of_backups_is_tried():
    ours = {one for one in named_in_source() if one.startswith(("backup-", "prune-", "restore-"))}
    assert ours <= {*OF_A_BACKUP, *OF_A_RESTORE, *OF_ITS_RESHARD}
