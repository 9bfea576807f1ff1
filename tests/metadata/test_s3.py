"""What is particular to S3: the lease, and the server's refusals."""

import json
import uuid

import pytest

from kiwi_sandbox.waiting import wait_for
from kiwi_sidecar.metadata import LockedError, S3Medium, StorageError
from kiwi_sidecar.metadata.media import lease
from tests.metadata.policies import opened, stored


@pytest.fixture
def prefix():
    return str(uuid.uuid4())


def try_to_open(medium):
    try:
        return opened(medium)
    except LockedError:
        return None


def test_an_idle_writer_keeps_its_lease(s3, prefix):
    client = s3.client()

    def terms():
        reply = client.get_object(Bucket=s3.bucket, Key=f"{prefix}/value.lock")
        return json.load(reply["Body"])

    with opened(S3Medium(s3.bucket, prefix, lease_seconds=0.3)) as value:
        first = terms()
        assert wait_for("a renewal", lambda: terms() != first)
        assert terms()["owner"] == first["owner"]
        assert value.write(b"one", persist=True) == 1


def test_a_stalled_writer_loses_its_lease_and_can_change_nothing(s3, prefix, monkeypatch):
    monkeypatch.setattr(lease.Lease, "_keep", lambda _: None)
    medium = S3Medium(s3.bucket, prefix)
    with opened(S3Medium(s3.bucket, prefix, lease_seconds=0.1)) as stalled:
        stalled.write(b"one", persist=True)
        with wait_for("the lease to expire", lambda: try_to_open(medium)) as successor:
            successor.write(b"two", persist=True)
            with pytest.raises(LockedError, match="lease"):
                stalled.write(b"stale", persist=True)
            stalled.close()
            assert try_to_open(medium) is None
    assert stored(medium) == (2, b"two")


def test_a_segment_is_never_overwritten(s3, prefix):
    segments = S3Medium(s3.bucket, prefix).segments("value")
    segments.lock()
    segments.create(0, b"first")
    with pytest.raises(FileExistsError):
        segments.create(0, b"second")
    segments.close()
    assert segments.read(0, 0, 100) == b"first"


@pytest.mark.parametrize("read_only", [False, True])
def test_wrong_credentials_are_an_error_rather_than_no_value(s3_url, monkeypatch, read_only):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(StorageError, match="SignatureDoesNotMatch") as raised:
        opened(s3_url, read_only=read_only)
    assert "mistyped" not in str(raised.value)


def test_a_missing_bucket_is_an_error_rather_than_no_value(s3):
    with pytest.raises(StorageError, match="NoSuchBucket"):
        opened("s3://absent/prefix", read_only=True)
