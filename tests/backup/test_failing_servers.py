"""A server that fails, stalls or refuses midway."""

import os

import pytest

from kiwi_sidecar.volume.store import read_state
from tests.backup.places import put_string, refused
from tests.support.volumes import assert_holds


@pytest.mark.parametrize(
    ("fault", "part", "after"),
    [("fail", "/pieces/", 1), ("stall", "/pieces/", 1), ("fail", "/backups/", 0)],
)
def test_a_backup_stops_cleanly_and_resumes(fault, part, after, bucket, proxy, volume, original):
    first = bucket.back_up(volume).backup
    expected = original.expected | put_string(volume, "new", "value")
    proxy.spoil(fault, "PUT", part, after=after)
    with refused("BackupLocationFailed"):
        bucket.back_up(volume, last=1, timeout=3 if fault == "stall" else 30)
    proxy.mend()
    assert bucket.listed() == [first.id]
    bucket.restore(volume.with_name("first"))
    assert_holds(volume.with_name("first"), original.expected)

    stored = {key.rpartition("/")[2] for key in bucket.keys("pieces")}
    assert len(stored) > len(bucket.needs(first))
    proxy.requests.clear()
    bucket.back_up(volume)
    assert not stored & {path[-64:] for method, path in proxy.requests if method == "PUT"}
    bucket.restore(volume.with_name("second"))
    assert_holds(volume.with_name("second"), expected)


@pytest.mark.parametrize("fault", ["fail", "stall", "cut"])
def test_a_restore_stops_cleanly_and_resumes(fault, bucket, proxy, volume, original, target):
    backup = bucket.back_up(volume).backup
    proxy.spoil(fault, "GET", "/pieces/", after=4)
    with refused("BackupLocationFailed"):
        bucket.restore(target, timeout=3 if fault == "stall" else 30)
    with refused("VolumeEmpty"):
        read_state(target)
    proxy.mend()
    assert 0 < bucket.restore(target).fetched_bytes < backup.size_bytes
    assert_holds(target, original.expected)


def test_passing_faults_are_ridden_out(bucket, proxy, volume, original, target, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    proxy.spoil("fail", "PUT", "/pieces/", times=3)
    bucket.back_up(volume)
    proxy.spoil("cut", "GET", "/pieces/", after=1, times=3)
    bucket.restore(target)
    assert_holds(target, original.expected)


def test_a_bit_flipped_on_the_way_is_never_kept(bucket, proxy, volume, original, target):
    proxy.spoil("flip", "PUT", "/pieces/")
    with refused("BackupLocationFailed"):
        bucket.back_up(volume)
    assert bucket.keys("pieces") == set()
    proxy.spoil("flip", "PUT", "/pieces/", times=2)
    bucket.back_up(volume)
    bucket.restore(target)
    assert_holds(target, original.expected)


@pytest.mark.parametrize("part", ["/backups/", "/pieces/"])
def test_a_failed_pruning_is_only_a_warning(part, bucket, proxy, volume, original, tmp_path):
    first = bucket.back_up(volume).backup
    expected = original.expected | put_string(volume, "new", "value")
    proxy.spoil("deny", "DELETE", part)
    result = bucket.back_up(volume, last=1)
    assert [one.reason for one in result.warnings] == ["BackupAccessDenied"]
    for backup_id in bucket.listed():
        bucket.restore(tmp_path / backup_id, backup_id)
        assert_holds(tmp_path / backup_id, original.expected if backup_id == first.id else expected)
    proxy.mend()
    last = bucket.back_up(volume, last=1).backup
    assert bucket.keys("pieces") == bucket.needs(last)


def test_a_restore_needs_no_right_to_write(bucket, proxy, volume, original, target):
    bucket.back_up(volume)
    proxy.spoil("deny", "PUT", "/")
    bucket.restore(target)
    assert_holds(target, original.expected)


def test_a_file_of_several_pieces_arrives_whole(bucket, volume, original, target):
    value = os.urandom(17 << 20).decode("latin-1")
    expected = original.expected | put_string(volume, "large", value)
    backup = bucket.back_up(volume).backup
    assert max(len(file["digests"]) for file in bucket.index(backup)["files"]) == 2
    bucket.restore(target)
    assert_holds(target, expected)


@pytest.mark.parametrize(("fault", "times"), [("lock", 1000), ("reject", 2)])
def test_a_server_that_checks_checksums(fault, times, bucket, proxy, volume):
    proxy.spoil(fault, "PUT", "/", times=times)
    assert [bucket.back_up(volume).backup.id] == bucket.listed()
