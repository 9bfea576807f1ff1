"""A server that fails, stalls or refuses midway."""

import os

import pytest

from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.volume.store import read_state
from tests.backup.places import put_string, refused
from tests.support.volumes import assert_holds

FOLDERS = ("claims", "pieces", "backups")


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


REQUESTS = [
    *((method, f"/{part}/") for method in ("PUT", "DELETE") for part in FOLDERS),
    *(("GET", f"{part}%2F") for part in FOLDERS),  # listings
    ("GET", "/backups/"),
    ("GET", "/pieces/"),
]
QUICK = [
    ("busy", "PUT", "/pieces/"),
    ("throttle", "DELETE", "/backups/"),
    ("cut", "GET", "backups%2F"),
    ("cut", "GET", "/pieces/"),
]
SLOW = [
    *((fault, *request) for fault in ("busy", "drop") for request in REQUESTS),
    *(("lose", method, part) for method, part in REQUESTS if method != "GET"),
    ("gateway", "GET", "/pieces/"),
    ("fail", "PUT", "/pieces/"),
]


@pytest.mark.parametrize(
    ("fault", "method", "part"),
    QUICK + [pytest.param(*one, marks=pytest.mark.slow) for one in SLOW if one not in QUICK],
)
def test_passing_faults_are_ridden_out(
    fault, method, part, bucket, proxy, volume, original, target, monkeypatch
):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    first = bucket.back_up(volume).backup
    expected = original.expected | put_string(volume, "new", "value")
    proxy.spoil_for(1.5, fault, method, part)
    result = bucket.back_up(volume, last=1)
    assert (result.removed, result.warnings, set(proxy.faults)) == ((first.id,), (), {fault})
    proxy.spoil_for(1.5, fault, method, part)
    bucket.restore(target)
    assert_holds(target, expected)


def test_a_fault_that_lasts_is_given_up_on_and_a_denial_at_once(bucket, proxy, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    for fault, reason in (("deny", "BackupAccessDenied"), ("busy", "BackupLocationFailed")):
        proxy.spoil(fault, "GET", "")
        with refused(reason):
            connect(bucket.url, timeout=1).folders()
    assert proxy.faults == ["deny"] + 5 * ["busy"]


def test_a_bit_flipped_on_the_way_is_never_kept(
    bucket, proxy, volume, original, target, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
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
def test_a_server_that_checks_checksums(fault, times, bucket, proxy, volume, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    proxy.spoil(fault, "PUT", "/", times=times)
    assert [bucket.back_up(volume).backup.id] == bucket.listed()
