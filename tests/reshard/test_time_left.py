"""A reshard's estimate of its time left, against the time that it then takes."""

import time
from types import SimpleNamespace

import pytest

from kiwi_sidecar.reshard import resources, tracking
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.reshard.tracking import Step, Tracker, Workload
from kiwi_sidecar.volume.store import Store
from tests.support.resharding import request_for


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(tracking, "time", clock)
    return clock


def tracker_at(limit, workload):
    tracker = Tracker()
    tracker.workload = workload
    tracker.limit_rate(limit)
    tracker.begin(Step.COPYING)
    return tracker


@pytest.mark.parametrize("copying_seconds", [0, 10], ids=["unflushed", "flushed"])
def test_the_time_left_counts_down_at_the_rate_limit(clock, copying_seconds):
    tracker, total = tracker_at(100, Workload(100 * copying_seconds, 2000)), copying_seconds + 20
    shares = []
    for second in range(1, total):
        if clock.now == copying_seconds:
            tracker.begin(Step.VERIFYING)
        clock.now = second
        tracker.read(second, 100 * second)
        assert tracker.progress.seconds_left == total - second
        shares.append(tracker.progress.share)
    assert shares == sorted(set(shares))


def test_no_time_is_promised_once_the_estimate_is_used_up(clock):
    tracker = tracker_at(100, Workload(0, 200))
    tracker.begin(Step.VERIFYING)
    clock.now = 3
    tracker.read(3, 300)
    assert tracker.progress.seconds_left is None


def test_the_pace_under_a_limit_is_forgotten_when_it_is_lifted(clock):
    tracker = tracker_at(1, Workload(10_000, 20_000))
    clock.now = 1000
    tracker.read(1, 1000)
    tracker.limit_rate(None)
    for clock.now, size in (1001, 2000), (1002, 3000):
        tracker.read(1, size)
    assert 7 <= tracker.progress.seconds_left <= 27  # what the copy needs, and all that is left


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["store", "flushed_store"])
def test_a_limited_reshard_takes_about_as_long_as_it_says(rows, request):
    volume, seen = request.getfixturevalue(rows).volume, []
    with Store.open(volume) as store, Resharder(store, None) as resharder:
        size = resources.make_plan(volume, store.state, request_for(4)).copied_bytes
        resharder.submit(request_for(4, rate_limit_bytes=size // 5))
        while store.state.reshard:
            if (progress := resharder.progress).step in ("copying", "verifying"):
                seen.append((time.monotonic(), progress))
            time.sleep(0.1)
    began, ended = seen[0][0], seen[-1][0]
    for part in 0.3, 0.6:
        at, progress = seen[int(part * len(seen))]
        assert progress.seconds_left == pytest.approx(ended - at, abs=0.4 * (ended - began))
    assert len({one.share for _, one in seen if one.step == "verifying"}) > 10
