"""What the control process counts and times as it works. `metrics` exports it."""

from prometheus_client import Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5)


def _counter(name: str, meaning: str) -> Counter:
    return Counter(f"kiwistore_{name}", meaning, registry=None)


def _timer(name: str, meaning: str) -> Histogram:
    return Histogram(f"kiwistore_{name}_duration_seconds", meaning, buckets=_SECONDS, registry=None)


ENGINE_STARTS = _counter("engine_starts", "Engine starts that were ordered.")
ENGINE_FAILURES = _counter("engine_failures", "Engines that died or failed to start.")
PROBES = _timer("probe", "Time to connect, log in and read one key.")
PROBE_FAILURES = _counter("probe_failures", "Probes that got no right answer.")
WAL_SYNCS = _timer("wal_sync", "Time to sync the WALs of all instances.")
WAL_SYNC_FAILURES = _counter("wal_sync_failures", "Syncs of the WALs that failed.")

ALL = (ENGINE_STARTS, ENGINE_FAILURES, PROBES, PROBE_FAILURES, WAL_SYNCS, WAL_SYNC_FAILURES)
