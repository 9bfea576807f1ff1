"""Buckets that forbid overwrites, or keep what is deleted."""

import uuid

import pytest

from kiwi_sidecar.backup import locks
from kiwi_sidecar.backup.storage.connecting import connect
from tests.backup.places import Place, held_at, put_string
from tests.support.serving import wait_until
from tests.support.volumes import assert_holds, kiwi_store

EXPIRY = "<NoncurrentVersionExpiration><NoncurrentDays>7</NoncurrentDays>{}"
EXPIRY += "</NoncurrentVersionExpiration>"


@pytest.mark.parametrize("guard", ["deny", "conflict", "policy"])
def test_a_bucket_that_forbids_overwrites(
    guard, bucket, proxy, volume, original, target, monkeypatch
):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    proxy.forbid_overwrites(guard)
    proxy.spoil("lose", "PUT", "/backups/", times=1)  # so it is repeated, as an overwrite
    first = bucket.back_up(volume).backup
    assert proxy.faults == ["lose"]
    bucket.flip(bucket.table_key(first))
    result = bucket.back_up(volume, last=1, resend=True)
    assert (result.removed, result.warnings, bucket.keys("claims")) == ((first.id,), (), set())
    bucket.restore(target)
    assert_holds(target, original.expected)


def test_a_long_backup_keeps_its_claim_there(bucket, proxy, volume, failpoints, monkeypatch):
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.05)
    proxy.forbid_overwrites("deny")
    with held_at(failpoints, "backup-pieces-flushed", lambda: bucket.back_up(volume)) as slow:
        first = bucket.keys("claims")
        wait_until(lambda: not first & bucket.keys("claims"), "the claim to be renewed")
        assert [one.reason for one in bucket.back_up(volume).warnings] == ["BackupLocationBusy"]
    assert (slow.result().warnings, bucket.keys("claims")) == ((), set())


@pytest.fixture(scope="module")
def versioned_name(s3):
    name, client = uuid.uuid4().hex, s3.client()
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    return name


def test_a_versioned_bucket_is_said_to_free_nothing(s3, versioned_name, volume, original, target):
    place = Place(f"s3://{versioned_name}/retention")
    first = place.back_up(volume)
    assert first.warnings == ()  # with no retention, nothing was meant to be freed
    expected = original.expected | put_string(volume, "new", "value")
    result = place.back_up(volume, last=1)
    (warning,) = result.warnings
    assert (warning.reason, result.removed) == ("BackupBucketVersioned", (first.backup.id,))
    assert "no lifecycle rule" in warning.found
    assert "NoncurrentVersionExpiration" in warning.next_step
    versions = s3.client().list_object_versions(Bucket=versioned_name, Prefix="retention/")
    assert any(first.backup.id in one["Key"] for one in versions["Versions"])
    place.restore(target)
    assert_holds(target, expected)
    deleted = kiwi_store("backups", place.url, "--delete", result.backup.id)
    assert "BackupBucketVersioned" in deleted.stderr


@pytest.mark.parametrize(
    ("status", "scope", "action", "frees"),
    [
        ("Enabled", "<Filter/>", EXPIRY.format(""), True),
        ("Enabled", "<Filter><Prefix>rules/</Prefix></Filter>", EXPIRY.format(""), True),
        ("Enabled", "<Prefix>other/</Prefix>", EXPIRY.format(""), False),
        ("Disabled", "<Filter/>", EXPIRY.format(""), False),
        ("Enabled", "<Filter><Tag><Key>a</Key></Tag></Filter>", EXPIRY.format(""), False),
        ("Enabled", "<Filter/>", "<Expiration><Days>9</Days></Expiration>", False),
        (
            "Enabled",
            "<Filter/>",
            EXPIRY.format("<NewerNoncurrentVersions>1</NewerNoncurrentVersions>"),
            False,
        ),
    ],
)
def test_a_rule_that_expires_old_versions_ends_the_warning(
    status, scope, action, frees, versioned_name, proxy
):
    proxy.lifecycle = f"<Rule><Status>{status}</Status>{scope}{action}</Rule>"
    objects = connect(f"s3://{versioned_name}/rules")
    objects.put("key", b"content")
    objects.delete("key")
    assert (objects.space_warning() is None) == frees


def test_rules_that_may_not_be_read_fail_no_backup(versioned_name, proxy, volume):
    proxy.spoil("deny", "GET", "?lifecycle")
    (warning,) = Place(f"s3://{versioned_name}/denied").back_up(volume, last=1).warnings
    assert "could not be read" in warning.found
