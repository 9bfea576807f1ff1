"""The behaviour that every medium shares, and then what is particular to S3.

All that needs the S3 server is in this file, so that a run split by file starts only one.
"""

import asyncio
import json
import logging
import queue
import struct
import threading
import uuid

import pytest

from kiwi_metadata import (
    Address,
    AsyncPersistence,
    DamagedError,
    Hints,
    HostedTransport,
    LockedError,
    NoValueError,
    ReaderGuard,
    Recovery,
    S3Medium,
    ScanLimitError,
    StorageError,
    SyncPersistence,
    TooLargeError,
    TransactionLog,
    TransportMeta,
    UsageError,
    VersionedValue,
    medium_at,
)
from kiwi_metadata.media import lease
from kiwi_sandbox.processes import wait_for
from tests.metadata.model import Run
from tests.metadata.policies import opened, stored
from tests.support.s3 import s3_server


@pytest.fixture(scope="module")
def running_s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    running_s3.use(monkeypatch)
    return running_s3


@pytest.fixture
def s3_url(s3):
    return f"s3://{s3.bucket}/{uuid.uuid4()}"


@pytest.fixture
def local_url(tmp_path):
    return f"local://{tmp_path}/meta"


@pytest.fixture(params=["memory", "local", "s3"])
def medium(request):
    return medium_at(request.getfixturevalue(f"{request.param}_url"))


def fill(value, count, size=1):
    for _ in range(count):
        value.write(bytes([(value.version + 1) % 256]) * size, persist=True)


def sizes(medium, name="value"):
    return medium.segments(name).sizes()


def test_versions_start_at_one_and_continue_after_a_restart(medium, policy):
    with opened(medium, policy) as value:
        assert (value.version, value.highest_address, value.lowest_address) == (0, None, None)
        with pytest.raises(NoValueError):
            value.read()
        assert value.write(b"", persist=True) == 1
        assert value.highest_address == value.lowest_address == Address(0, 0)
    with opened(medium, policy) as value:
        assert (value.version, value.read(), value.highest_address) == (1, b"", Address(0, 0))
        assert value.write(b"two", persist=True) == 2
        assert value.highest_address > value.lowest_address
    assert all(size % value.sector_size == 0 for size in sizes(medium).values())


def test_a_fixed_size_cuts_or_fills_and_a_variable_one_refuses(medium):
    with opened(medium, size=4) as value:
        value.write(b"abcdef", persist=True)
        value.write(b"a", persist=True)
    with opened(medium, max_size=2, keep=3) as value:
        assert value.payload_length == 4
        with pytest.raises(TooLargeError, match="3 bytes exceed the 2"):
            value.write(b"abc")
        value.write(b"z", persist=True)
        assert value.history() == [(1, b"abcd"), (2, b"a\0\0\0"), (3, b"z")]


def test_views_share_the_payload_and_outlive_it(medium):
    with opened(medium) as value:
        source = bytearray(struct.pack("=2Q", 7, 9))
        value.write(source)
        source[0] = 0
        view = value.view("Q")
        assert view.obj is value.read() and view.readonly
        value.write(b"odd")
        assert view.tolist() == [7, 9]
        with pytest.raises(UsageError):
            value.view("Q")


@pytest.mark.parametrize(("keep", "kept"), [(0, [4, 5]), (3, [3, 4, 5])])
def test_the_last_versions_stay_in_memory(medium, keep, kept):
    with opened(medium, keep=keep) as value:
        fill(value, 5)
        assert value.recent() == tuple((number, bytes([number])) for number in kept)
    with opened(medium, keep=keep) as value:
        assert [version.number for version in value.recent()] == kept


def test_reclaiming_frees_all_but_the_last_versions(medium, policy):
    with opened(medium, policy, keep=3) as value:
        fill(value, 12, size=40_000)
        value.reclaim()
        assert [version.number for version in value.history()] == [10, 11, 12]
    assert sum(sizes(medium).values()) < 4 * 40_000
    with opened(medium, policy) as value:
        assert value.history() == [(number, bytes([number]) * 40_000) for number in (10, 11, 12)]


def test_a_shared_guard_holds_space_only_for_earlier_readers(medium):
    guard = ReaderGuard()
    with opened(medium, guard=guard) as value, opened(medium, name="other", guard=guard) as other:
        fill(value, 6, size=40_000)
        with other.guard.reading():
            value.reclaim()
            assert 0 in sizes(medium)
        with other.guard.reading():
            value.reclaim()
            assert 0 not in sizes(medium)


def test_without_a_policy_only_persist_writes_and_only_a_change(medium):
    with opened(medium) as value:
        value.write(b"one")
        assert sizes(medium) == {}
        value.persist()
        before = sizes(medium)
        value.write(b"one")
        value.persist()
        value.write(b"never persisted")
    assert sizes(medium) == before
    assert stored(medium) == (1, b"one")


def test_the_sync_policy_persists_each_write(medium):
    with opened(medium, persistence=SyncPersistence()) as value:
        value.write(b"one")
        assert stored(medium) == (1, b"one")


def test_the_async_policy_batches_and_persists_on_close(medium):
    with opened(medium, persistence=AsyncPersistence(3600)) as value:
        for number in range(100):
            value.write(b"%d" % number)
        assert sizes(medium) == {}
    with opened(medium) as value:
        assert value.history() == [(100, b"99")]


def test_the_async_policy_persists_by_itself(medium):
    persisted = threading.Event()

    class Announcing(VersionedValue):
        def persist(self):
            super().persist()
            persisted.set()

    with Announcing(medium, max_size=9, persistence=AsyncPersistence(0)) as value:
        value.write(b"one")
        assert persisted.wait(60)
        assert stored(medium) == (1, b"one")


def test_a_prepare_is_seen_only_by_its_writer_until_confirmed(medium, policy):
    with opened(medium, policy) as value:
        value.write(b"old", persist=True)
        value.prepare(5, b"new")
        value.prepare(5)
        assert (value.read(), value.last_prepared, value.last_committed) == (b"new", 5, 0)
        assert stored(medium, policy) == (1, b"old")
        for call in (lambda: value.write(b"x"), lambda: value.prepare(6)):
            with pytest.raises(UsageError, match="5 is prepared"):
                call()
        with pytest.raises(UsageError, match="not prepared"):
            value.confirm_committed(6)
        value.confirm_committed(5)
        value.confirm_committed(3)
        assert (value.last_committed, stored(medium, policy)) == (5, (2, b"new"))
        for call in (value.prepare, value.abort):
            with pytest.raises(UsageError, match="committed"):
                call(5)


def test_preparing_a_durable_value_appends_no_version(medium):
    with opened(medium, "managed") as value:
        value.write(b"one", persist=True)
        before = sizes(medium)
        value.prepare(1)
        value.confirm_committed(1)
    assert sizes(medium) == before
    with opened(medium, "managed") as value:
        assert value.last_committed == 1


def test_an_abort_takes_back_the_record_and_its_number(medium, policy):
    with opened(medium, policy) as value:
        value.write(b"old", persist=True)
        before = sizes(medium), value.highest_address
        value.write(b"new")
        value.prepare(1)
        value.abort(1)
        value.abort(1)
        assert (value.read(), value.last_prepared) == (b"old", 0)
        assert (sizes(medium), value.highest_address) == before
        assert value.write(b"other", persist=True) == 2
    assert stored(medium, policy) == (2, b"other")


def test_a_restart_rolls_back_a_prepare_but_not_the_write_before_it(medium, policy):
    with opened(medium, policy) as value:
        value.prepare(1, b"committed")
        value.confirm_committed(1)
        fill(value, 4, size=40_000)
        value.write(b"written", persist=True)
        value.prepare(2, b"dangling")
        value.reclaim()
    with opened(medium, policy) as value:
        assert (value.version, value.read()) == (6, b"written")
        assert value.last_prepared == value.last_committed


@pytest.mark.parametrize("is_committed", [False, True])
def test_the_coordinator_decides_a_prepare_after_a_restart(medium, policy, is_committed):
    with opened(medium, policy) as value:
        value.write(b"old", persist=True)
        hints = Hints(value.highest_address, 6)
        value.prepare(7, b"new")
        hints = Hints(value.highest_address, 7) if is_committed else hints
    expected = (2, b"new") if is_committed else (1, b"old")
    assert stored(medium, policy, hints=hints) == expected
    with opened(medium, policy, hints=hints) as value:
        assert value.last_committed == value.last_prepared == hints.last_committed
    assert stored(medium, policy, hints=Hints(last_committed=99)) == expected


def test_a_sequence_alone_decides_only_beside_a_meta_block(medium, policy):
    with opened(medium, policy) as value:
        value.prepare(7, b"new")
    assert stored(medium, policy) == (0, None)
    if policy == "disabled":
        with pytest.raises(UsageError, match="head address"):
            stored(medium, policy, hints=Hints(last_committed=7))
    else:
        assert stored(medium, policy, hints=Hints(last_committed=7)) == (1, b"new")


def test_callbacks_fire_on_commit_and_never_for_an_abort(medium, caplog):
    fired = []
    with opened(medium, logger=logging.getLogger("supplied")) as value:
        value.on_committed(1, lambda: fired.append("aborted"))
        value.on_committed(2, lambda: 1 / 0)
        value.on_committed(2, lambda: fired.append(value.last_committed))
        value.prepare(1, b"one")
        value.abort(1)
        value.prepare(2, b"two")
        assert fired == []
        value.confirm_committed(2)
        value.confirm_committed(2)
        value.on_committed(2, lambda: fired.append("at once"))
    assert fired == [2, "at once"]
    assert [record.name for record in caplog.records] == ["supplied"]


def test_a_transaction_commits_every_value_or_none(medium):
    def account(name):
        return opened(medium, name=name, max_size=3, hints=log.hints(name))

    with TransactionLog(medium) as log, account("a") as a, account("b") as b:
        assert log.commit({a: b"1", b: b"2"}) == 1
        with pytest.raises(TooLargeError):
            log.commit({a: b"3", b: b"too long"})
        with opened(medium) as stranger, pytest.raises(UsageError, match="hints"):
            log.commit({a: b"3", stranger: b"4"})
        assert (a.read(), a.last_prepared) == (b"1", 1)
    with TransactionLog(medium) as log, account("a") as a, account("b") as b:
        assert (log.last_committed, a.read(), b.read()) == (1, b"1", b"2")


def test_opaque_bytes_become_durable_with_the_next_commit(medium, policy):
    with opened(medium, policy, opaque_capacity=4) as value:
        with pytest.raises(UsageError):
            value.set_opaque(b"" if policy == "disabled" else b"12345")
        if policy == "disabled":
            return
        value.set_opaque(b"1234")
        assert (value.opaque, sizes(medium)) == (b"", {})
        value.write(b"one", persist=True)
        value.set_opaque(b"lost")
    with opened(medium, policy) as value:
        assert value.opaque == b"1234"


def test_a_hosted_block_keeps_its_exact_length_and_is_never_cut(medium):
    with opened(medium, size=16) as host:
        transport = HostedTransport(host)
        assert transport.read_block() is None
        for block in (b"first", b"second", b"12 bytes\0\0\0\0", b"a\0"):
            transport.write_block(block)
        with pytest.raises(TooLargeError):
            transport.write_block(bytes(13))
        assert len(host.history()) == 2
    with opened(medium, size=16) as host:
        assert HostedTransport(host).read_block() == b"a\0"


def test_a_supplied_transport_carries_the_meta_block(medium):
    with opened(medium, name="host", size=80) as host:
        meta = TransportMeta(HostedTransport(host))
        with opened(medium, meta=meta) as value:
            value.prepare(4, b"one")
            value.confirm_committed(4)
            value.set_opaque(bytes(100))
            with pytest.raises(TooLargeError):
                value.write(b"two", persist=True)
        with opened(medium, meta=meta) as value:
            assert (value.read(), value.last_committed) == (b"one", 4)


def test_only_a_scan_is_limited(medium, policy):
    limited = {"recovery": Recovery(scan_limit=1000)}
    with opened(medium, policy) as value:
        fill(value, 3)
        stale = Hints(head=value.highest_address)
        fill(value, 2)
    with pytest.raises(ScanLimitError):
        stored(medium, "disabled", **limited)
    assert stored(medium, "disabled") == (5, b"\5")
    assert stored(medium, "disabled", hints=stale, **limited) == (5, b"\5")
    if policy != "disabled":
        assert stored(medium, policy, **limited) == (5, b"\5")


def test_a_hint_may_be_reclaimed_but_not_beyond_the_chain(medium):
    with opened(medium, "disabled") as value:
        fill(value, 6, size=40_000)
        value.reclaim()
    assert stored(medium, "disabled", hints=Hints(Address(0, 0)))[0] == 6
    with pytest.raises(DamagedError, match="missing"):
        stored(medium, "disabled", hints=Hints(Address(99, 0)))


def test_a_torn_tail_is_ignored_and_then_replaced(medium, policy):
    with opened(medium, policy) as value:
        fill(value, 2)
    segments = medium.segments("value")
    segments.lock()
    segments.append(*max(sizes(medium).items()), b"KVMR\1\0" + b"\xff" * 9000)
    segments.close()
    with opened(medium, policy) as value:
        fill(value, 1)
    assert stored(medium, policy) == (3, b"\3")


def test_a_second_writer_is_refused_and_readers_are_not(medium, policy):
    second = VersionedValue(medium, max_size=9)
    with opened(medium, policy) as first:
        first.write(b"one", persist=True)
        for _ in range(2):
            with pytest.raises(LockedError):
                second.open()
        with opened(medium, policy, read_only=True) as reader, pytest.raises(UsageError):
            reader.write(b"two")
    with second:
        assert second.read() == b"one"


def test_names_share_a_medium_and_are_deleted_apart(medium, policy):
    with opened(medium, policy, "a", delete_on_close=True) as a, opened(medium, policy, "ab") as ab:
        a.write(b"a", persist=True)
        ab.write(b"ab", persist=True)
    a.close()
    with pytest.raises(UsageError, match="closed"):
        a.read()
    with pytest.raises(NoValueError):
        opened(medium, policy, "a", create=False)
    assert stored(medium, policy, name="ab") == (1, b"ab")


def test_a_wait_for_recovery_can_time_out_or_be_cancelled(medium):
    go_on = queue.Queue()

    class Held(Recovery):
        def recover(self, *arguments):
            go_on.get()
            return super().recover(*arguments)

    async def use(value):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(value.wait_until_open_async(), 0.001)
        go_on.put(None)
        async with value:
            await value.prepare_async(1, b"two")
            assert value.read() == b"two"
            await value.abort_async(1)
            assert value.read() == b"one"
        await value.close_async()

    with opened(medium) as value:
        value.write(b"one", persist=True)
    value = VersionedValue(medium, max_size=9, recovery=Held()).open_in_background()
    with pytest.raises(TimeoutError):
        value.wait_until_open(0)
    with pytest.raises(UsageError, match="not open"):
        value.read()
    asyncio.run(use(value))
    opened(medium).close()


def test_a_background_recovery_reports_its_error(medium):
    value = VersionedValue(medium, max_size=9, create=False).open_in_background()
    with pytest.raises(NoValueError):
        value.wait_until_open()


def test_random_operations_match_the_reference(medium, policy):
    Run(medium, policy, seed=1).run(steps=40 if isinstance(medium, S3Medium) else 200)


# S3: the lease, and the server's refusals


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
