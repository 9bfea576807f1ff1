"""The model's sequences on a disk that loses power before every write and every flush."""

import errno
import os
import random
from dataclasses import replace

import pytest

from kiwi_metadata import DamagedError, InDoubtError, StorageError, TransactionLog
from tests.metadata.disk import Disk, simulate
from tests.metadata.model import Run
from tests.metadata.policies import POLICIES, opened, stored

SEGMENT_SIZES = [0, 20_000, 4 << 20]


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    simulate(monkeypatch)


class CrashingRun(Run):
    """Checks what a power loss would leave at each step, and sometimes goes on from there."""

    checks_order = True

    def __init__(self, policy, seed, skips_flush=None):
        super().__init__(None, policy, seed)
        disk = Disk(SEGMENT_SIZES[seed % len(SEGMENT_SIZES)])
        disk.skips_flush = skips_flush or disk.skips_flush
        self.checks_order &= skips_flush is None
        self.use(disk)

    def use(self, disk):
        self.disk, self.medium = disk, disk.medium

    def apply(self, operation, arguments):
        before = replace(self.reference)
        getattr(self.reference, operation)(*arguments)
        old, new = before.on_restart, self.reference.on_restart
        allowed = [old, new, (*new[:2], old[2])]  # Opaque bytes follow the value, in the block.
        survivors = []

        def on_step(step):
            if step == "write" and self.checks_order:
                assert not self.disk.has_unflushed_records()
            survivors.extend([*self.check_power_loss(allowed), self.disk.after_kill()])
            self.maybe_fail(step)

        self.disk.on_step = on_step
        try:
            getattr(self.value, operation)(*arguments)
        except StorageError as error:
            self.after_failure(error, operation, before, allowed)
        if survivors and self.rng.random() < 0.15:
            self.use(self.rng.choice(survivors))
            self.restart(allowed)
        self.disk.on_step = lambda step: None
        self.check_power_loss([self.reference.on_restart])

    def check_power_loss(self, allowed):
        survivors = [self.disk.after_power_loss(), self.disk.after_power_loss(self.rng)]
        for survivor in survivors:
            assert self.found_on(survivor.medium) in allowed
        return survivors

    def maybe_fail(self, step):
        """This disk never reports an error."""

    def after_failure(self, error, operation, before, allowed):
        raise error


class FailingRun(CrashingRun):
    """One step in twenty also fails, and so may the steps that undo it."""

    checks_order = False
    failures = doubts = 0

    def apply(self, operation, arguments):
        if operation == "prepare" and len(arguments) == 2:
            # It would persist earlier writes itself, and could fail between the two.
            super().apply("persist", [])
            if self.reference.abort_to != self.reference.current:
                return
        super().apply(operation, arguments)

    def maybe_fail(self, step):
        if self.rng.random() < 0.05:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def after_failure(self, error, operation, before, allowed):
        assert error.errno == errno.EIO
        self.failures += 1
        self.doubts += isinstance(error, InDoubtError)
        self.disk.on_step = lambda step: None
        if operation != "abort":
            self.reference = before
        if isinstance(error, InDoubtError) or operation == "abort":
            self.check_power_loss(allowed)
            self.value.abort(2**63)  # Settles the medium, and is otherwise idle.


@pytest.mark.parametrize("seed", range(6))
def test_recovery_gives_the_last_durable_value_or_a_later_whole_one(policy, seed):
    CrashingRun(policy, seed).run(steps=150)


def test_a_failed_step_has_no_effect_and_the_value_goes_on(policy):
    runs = [FailingRun(policy, seed) for seed in range(6)]
    for run in runs:
        run.run(steps=150)
    assert sum(run.failures for run in runs) > 30
    assert sum(run.doubts for run in runs) > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", [CrashingRun, FailingRun])
def test_many_more_seeds(policy, kind):
    for seed in range(6, 42):
        kind(policy, seed).run(steps=200)


@pytest.mark.parametrize(
    ("target", "caller"),
    [
        ("file", "LocalSegments.append"),
        ("file", "LocalSegments.create"),
        ("directory", "LocalSegments.create"),
        ("file", "Chain.cut"),
        ("directory", "Chain.cut"),
        ("file", "Source.open"),
        ("directory", "Source.open"),
        ("parent", "VersionedValue._recover|LocalSegments.create"),
    ],
)
def test_the_simulation_notices_a_missing_flush(target, caller):
    def skips_flush(flushed, callers):
        return flushed == target and not set(caller.split("|")).isdisjoint(callers())

    with pytest.raises((AssertionError, DamagedError)):
        for seed in range(60):
            CrashingRun(list(POLICIES)[seed // 3 % 3], seed, skips_flush).run(steps=150)


@pytest.mark.parametrize("free_bytes", [0, 1, 4096, 5000, 8192])
def test_a_full_disk_leaves_the_last_durable_value(policy, free_bytes):
    disk = Disk()
    with opened(disk.medium, policy) as value:
        value.write(b"kept", persist=True)
        used, disk.free_bytes = disk.used_bytes, free_bytes
        with pytest.raises(StorageError, match="No space left") as raised:
            value.write(bytes(9000), persist=True)
        assert raised.value.errno == errno.ENOSPC
        assert not isinstance(raised.value, InDoubtError)
        assert (value.version, value.read(), disk.used_bytes) == (1, b"kept", used)
        assert stored(disk.after_power_loss().medium, policy) == (1, b"kept")
        disk.free_bytes = None
        assert value.write(b"next", persist=True) == 2
    assert stored(disk.after_power_loss().medium, policy) == (2, b"next")


def test_a_new_writer_does_not_build_on_a_record_whose_flush_failed(policy):
    disk, killed = Disk(), []

    def fail_the_flush_and_die(step):
        if step == "flush" and not killed:
            killed.append(None)
            raise OSError(errno.EIO, "failed")
        if step == "truncate":
            killed.append(disk.after_kill())

    with opened(disk.medium, policy) as value:
        value.write(b"durable", persist=True)
        disk.on_step = fail_the_flush_and_die
        with pytest.raises(StorageError):
            value.write(b"only ever in the cache", persist=True)
    with opened(killed[1].medium, policy) as value:
        assert value.read() == b"durable"
        value.write(b"next", persist=True)
    assert stored(killed[1].after_power_loss().medium, policy) == (2, b"next")


def test_repeating_a_failed_abort_never_opens_a_gap_between_segments():
    disk, rng = Disk(segment_size=0), random.Random(0)

    def fail_flushes_after_a_deletion(step):
        if step == "flush" and disk.unflushed_names:
            raise OSError(errno.EIO, "failed")

    with opened(disk.medium) as value:
        value.write(b"old", persist=True)
        value.prepare(1, b"new")
        disk.on_step = fail_flushes_after_a_deletion
        for _ in range(2):
            with pytest.raises(StorageError):
                value.abort(1)
    assert {stored(disk.after_power_loss(rng).medium) for _ in range(20)} == {(1, b"old")}


def test_an_abort_needs_no_space_and_reads_nothing():
    disk = Disk()
    with opened(disk.medium) as value:
        value.write(b"old", persist=True)
        value.prepare(1, b"new")
        disk.free_bytes, disk.reads = 0, 0
        with pytest.raises(StorageError):
            value.confirm_committed(1)
        assert (value.last_committed, value.last_prepared) == (0, 1)
        value.abort(1)
        assert (value.read(), disk.reads) == (b"old", 0)
    assert stored(disk.after_power_loss().medium) == (1, b"old")


def test_a_commit_takes_four_flushes_and_an_unchanged_persist_none():
    disk = Disk()
    with opened(disk.medium) as value:
        value.write(b"old", persist=True)
        disk.flushes = 0
        value.write(b"old", persist=True)
        assert disk.flushes == 0
        value.prepare(1, b"new")
        value.confirm_committed(1)
        assert disk.flushes == 4


def open_accounts(disk, policy, **options):
    log = TransactionLog(disk.medium).open()
    return log, [opened(disk.medium, policy, n, hints=log.hints(n), **options) for n in "abc"]


def balances(disk, policy, **options):
    return [value.read() for value in open_accounts(disk, policy, **options)[1]]


@pytest.mark.parametrize("segment_size", SEGMENT_SIZES)
def test_a_transaction_is_all_or_nothing_whenever_power_is_lost(policy, segment_size):
    disk, rng = Disk(segment_size), random.Random(0)
    log, (a, b, c) = open_accounts(disk, policy)
    log.commit({a: b"0", b: b"0", c: b"0"})
    survivors = []
    disk.on_step = lambda _: survivors.extend([disk.after_power_loss(rng), disk.after_kill()])
    log.commit({a: b"1", b: b"1"})
    outcomes = set()
    for survivor in survivors:
        seen = balances(survivor.after_kill(), policy, read_only=True)
        # The log moves on without the others, which must not revive what they left dangling.
        log = TransactionLog(survivor.medium).open()
        log.commit({opened(survivor.medium, policy, "c", hints=log.hints("c")): b"2"})
        assert balances(survivor, policy) == [*seen[:2], b"2"]
        # Recovery has settled them, so they no longer need the log.
        settled = survivor.after_power_loss().medium
        assert [stored(settled, policy, name=name)[1] for name in "ab"] == seen[:2]
        outcomes.add(tuple(seen))
    assert outcomes == {(b"0", b"0", b"0"), (b"1", b"1", b"0")}


@pytest.mark.parametrize("failing_steps", [1, 100])
def test_a_transaction_is_all_or_nothing_whichever_step_fails(policy, failing_steps):
    outcomes = set()
    for first_failure in range(24):
        disk = Disk()
        log, (a, b, c) = open_accounts(disk, policy)
        log.commit({a: b"0", b: b"0", c: b"0"})
        steps = iter(range(-first_failure, 1000))

        def fail(_, steps=steps):
            if 0 <= next(steps) < failing_steps:
                raise OSError(errno.EIO, "failed")

        disk.on_step = fail
        try:
            log.commit({a: b"1", b: b"1"})
            allowed = [b"1"]
        except InDoubtError:
            allowed = [b"0", b"1"]
        except StorageError:
            allowed = [b"0"]
        for survivor in (disk.after_kill(), disk.after_power_loss()):
            first, second, _ = balances(survivor, policy)
            assert first == second and first in allowed
            outcomes.add(first)
    assert outcomes == {b"0", b"1"}
