"""Space and recovery work stay bounded, however long the chain has been in use."""

import pytest

from tests.metadata.disk import Disk, simulate
from tests.metadata.policies import opened, stored

CYCLE = 40  # More persists than reclaiming ever lets gather.


def recovery_work(disk, policy):
    disk.reads = disk.bytes_read = 0
    stored(disk.medium, policy)
    return disk.reads, disk.bytes_read


@pytest.mark.parametrize("persists", [1000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_space_and_recovery_do_not_grow_with_age(monkeypatch, policy, persists):
    simulate(monkeypatch)
    disk = Disk()
    young, old = [], []
    with opened(disk.medium, policy) as value:
        for number in range(1, persists + 1):
            value.write(b"%64d" % number, persist=True)
            value.reclaim()
            assert disk.used_bytes <= 160 << 10 and len(disk.names) <= 4
            if 10 <= number < 10 + CYCLE:
                young.append(recovery_work(disk, policy))
            elif number > persists - CYCLE:
                old.append(recovery_work(disk, policy))
    for measure in (0, 1):
        assert max(work[measure] for work in old) <= max(work[measure] for work in young)
    assert stored(disk.after_power_loss().medium, policy) == (persists, b"%64d" % persists)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_real_files_stay_small_through_100_000_persists(tmp_path):
    with opened(tmp_path) as value:
        for number in range(100_000):
            value.write(b"%64d" % number, persist=True)
            value.reclaim()
    assert sum(path.stat().st_blocks * 512 for path in tmp_path.iterdir()) <= 80 << 10
    assert stored(tmp_path) == (100_000, b"%64d" % 99_999)


@pytest.mark.parametrize("ending", ["abort", "confirm_committed"])
def test_transactions_that_change_nothing_do_not_pile_up(monkeypatch, policy, ending):
    simulate(monkeypatch)
    disk = Disk()
    with opened(disk.medium, policy) as value:
        value.write(b"same", persist=True)
        for sequence in range(1, 100):
            value.prepare(sequence, b"other" if ending == "abort" else None)
            getattr(value, ending)(sequence)
            value.reclaim()
    assert disk.used_bytes <= 160 << 10


@pytest.mark.parametrize("policy", ["managed", "in-chain"])
def test_a_meta_block_spares_recovery_an_unreclaimed_chain(monkeypatch, policy):
    simulate(monkeypatch)
    disk = Disk(segment_size=40_000)
    with opened(disk.medium, policy) as value:
        for number in range(500):
            value.write(b"%d" % number, persist=True)
    assert recovery_work(disk, policy)[1] < 160 << 10 < disk.used_bytes / 10
