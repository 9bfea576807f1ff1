"""A store's Prometheus metrics. Anybody may read them, so they hold no secret, URL or key.

All comes from the sidecar, the router and the files. What is unknown is left out.
"""

import asyncio
import logging
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from kiwi_model.protocol import Report
from kiwi_model.state import Phase
from kiwi_sidecar.control import api, sizes
from kiwi_sidecar.control.api import report_on
from kiwi_sidecar.control.metrics import measuring
from kiwi_sidecar.control.metrics.measuring import UsageMeter
from kiwi_sidecar.control.process import Server
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.processes import instruments
from kiwi_sidecar.router.control import LATENCY_BOUNDS_SECONDS, CommandStatistics

log = logging.getLogger(__name__)

_REBIND_SECONDS = 60
_FRESH_SECONDS = 1  # however many ask
_INSTANCE = "db_instance"  # Prometheus sets `instance` itself

# By name: the meaning, and then the labels.
_FAMILIES: dict[str, tuple[str, ...]] = {
    "info": ("Always 1.", "version", "routing", "store_id"),
    "serving": ("Whether the router and every engine answer.",),
    "stopped": ("Whether the store is declared stopped.",),
    "phase": ("1 for the present phase.", "phase"),
    "refused": ("1 while the store is refused.", "reason"),
    "warning": ("1 for each warning.", "reason"),
    "epoch": ("The number of the present layout.",),
    "instances": ("The number of RocksDB instances.",),
    "keys_in_tables": ("An estimate of the keys, without those that are only in the WALs.",),
    "instance_disk_bytes": ("The size of an instance's files.", _INSTANCE),
    "instance_wal_bytes": ("The size of an instance's WALs.", _INSTANCE),
    "instance_slots": ("The slots that an instance owns.", _INSTANCE),
    "instance_level0_files": ("Level-0 files of an instance's worst column family.", _INSTANCE),
    "level0_slowdown_files": ("The level-0 files at which RocksDB slows writes down.",),
    "level0_stop_files": ("The level-0 files at which RocksDB stops writes.",),
    "volume_capacity_bytes": ("The size of the volume's file system.",),
    "volume_free_bytes": ("The space on it that the store may still use.",),
    "engines": ("The engine processes that the store should have.",),
    "engines_serving": ("The engine processes that answer.",),
    "cpu_seconds_total": ("Processor time, as sampled at each scrape.", "process"),
    "memory_bytes": ("Resident memory.", "process"),
    "wal_sync_age_seconds": ("The age of the oldest write that a power cut could take.",),
    "reshard_in_progress": ("Whether a reshard is in progress.",),
    "reshard_started_timestamp_seconds": ("When it was asked for.",),
    "reshard_progress_ratio": ("How far it is, from 0 to 1.",),
    "reshard_bytes_per_second": ("The rate at which it reads rows.",),
    "reshard_remaining_seconds": ("An estimate of the time that it still needs.",),
    "reshard_lag_bytes": ("WAL that it has yet to replay.",),
    "reshard_waiting": ("1 while it waits.", "reason"),
    "reshard_last_result": ("1 for how the last reshard ended.", "result"),
    "reshard_last_ended_timestamp_seconds": ("When the last reshard ended.",),
    "reshard_last_pause_seconds": ("How long its switch kept clients waiting.",),
    "router_clients": ("Clients' connections to the router.",),
    "router_engine_connections": ("The router's connections to an engine.", _INSTANCE),
    "router_requests_total": ("Requests that the router has taken for the engines.",),
    "router_requests_waiting": ("Requests that wait in the router.",),
    "router_requests_in_flight": ("Commands that engines have yet to answer.",),
    "router_requests_turned_away_total": ("Requests that were not run, as they waited too long.",),
    "command_errors_total": ("Commands that were answered with an error.", "command"),
    "backup_configured": ("Whether backups are declared.",),
    "backup_due_timestamp_seconds": ("When the first backup after the last success was due.",),
    "backup_running": ("Whether a backup is under way.",),
    "backup_progress_ratio": ("How far it is, from 0 to 1.",),
    "backup_consecutive_failures": ("Failed backups since the last success.",),
    "backup_last_success_timestamp_seconds": ("When the last good backup began. 0 if never.",),
    "backup_last_failure_timestamp_seconds": ("When a backup last failed. 0 if never.",),
    "backup_last_duration_seconds": ("How long the last good backup took.",),
    "backup_last_size_bytes": ("The size of the last good backup.",),
    "backup_last_sent_bytes": ("How much of it had to be sent.",),
    "restore_progress_ratio": ("How far a restore is, from 0 to 1.",),
}

_COMMAND_SECONDS = "kiwistore_command_duration_seconds"
_HISTOGRAM_SUFFIXES = ("_bucket", "_count", "_sum")

NAMES = (
    *(_COMMAND_SECONDS + suffix for suffix in _HISTOGRAM_SUFFIXES),
    *(f"kiwistore_{name}" for name in _FAMILIES),
    *(
        family.name + suffix
        for instrument in instruments.ALL
        for family in instrument.describe()
        for suffix in (_HISTOGRAM_SUFFIXES if isinstance(instrument, Histogram) else ("_total",))
    ),
)


class _Sample(NamedTuple):
    name: str
    value: float | None
    labels: tuple[object, ...] = ()


def exporters(supervisor: Supervisor, address: str, port: int | None) -> list[Server]:
    """None without a port."""
    return [] if port is None else [partial(_serve, supervisor, address, port)]


async def _serve(supervisor: Supervisor, address: str, port: int) -> None:
    collector, turn = _StoreCollector(supervisor), asyncio.Lock()
    page, stale_at = b"", 0.0

    async def scrape(_: web.Request) -> web.Response:
        nonlocal page, stale_at
        async with turn:
            if time.monotonic() >= stale_at:
                page = await asyncio.to_thread(generate_latest, collector)
                stale_at = time.monotonic() + _FRESH_SECONDS
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    application = web.Application()
    application.router.add_get("/metrics", scrape)
    while True:
        try:
            await api.serve_port(application, address, port)
        except OSError as error:  # no reason to leave the store without its control process
            log.warning("Cannot serve the metrics: %s", error)
            await asyncio.sleep(_REBIND_SECONDS)


class _StoreCollector(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._usage = UsageMeter(supervisor.processes)
        self._level_zero = measuring.LevelZero()

    def collect(self) -> Iterator[Metric]:
        report = report_on(self._supervisor)
        sources = (_store, _reshard, _backups)
        samples = [sample for source in sources for sample in source(report)]
        yield from _families([*samples, *self._files(), *self._processes(), *self._router()])
        yield from _commands(self._supervisor.processes.router.statistics())
        for instrument in instruments.ALL:
            yield from instrument.collect()

    def _files(self) -> Iterator[_Sample]:
        volume, state = self._supervisor.options.volume, self._supervisor.known_state
        with suppress(OSError):
            disk = shutil.disk_usage(volume if volume.exists() else volume.parent)
            yield _Sample("volume_capacity_bytes", disk.total)
            yield _Sample("volume_free_bytes", disk.free)
        if state:
            directories = [volume / one.path for one in state.layout.instances]
            yield from _each("instance_disk_bytes", sizes.measure(volume, state.layout))
            yield from _each("instance_wal_bytes", sizes.measure(volume, state.layout, ".log"))
            yield from _each("instance_level0_files", self._level_zero.read(directories))
        if measured := self._supervisor.processes.router.measurements:
            yield _Sample("keys_in_tables", measured.keys_in_tables)
        if served := self._supervisor.processes.last_served:
            for name, count in measuring.triggers(served.settings).items():
                yield _Sample(f"level0_{name}_files", count)

    def _processes(self) -> Iterator[_Sample]:
        processes = self._supervisor.processes
        engines = processes.engines.values()
        yield _Sample("engines", len(engines))
        yield _Sample("engines_serving", sum(engine.is_serving for engine in engines))
        for role, usage in self._usage.read().items():
            yield _Sample("cpu_seconds_total", usage.cpu_seconds, (role,))
            yield _Sample("memory_bytes", usage.memory_bytes, (role,))
        yield _Sample("wal_sync_age_seconds", self._supervisor.syncer.age_seconds)

    def _router(self) -> Iterator[_Sample]:
        if status := self._supervisor.processes.router.status:
            yield _Sample("router_clients", status.clients)
            yield from _each("router_engine_connections", status.engine_connections)
            yield _Sample("router_requests_total", status.requests)
            yield _Sample("router_requests_waiting", status.requests_waiting)
            yield _Sample("router_requests_in_flight", status.requests_in_flight)
            yield _Sample("router_requests_turned_away_total", status.requests_turned_away)


def _commands(statistics: Mapping[str, CommandStatistics]) -> Iterator[Metric]:
    """The router counts only the commands that it knows, so no client can add a label's value."""
    meaning = "Time from a command's arrival at the router until its reply is ready."
    durations = HistogramMetricFamily(_COMMAND_SECONDS, meaning, labels=["command"])
    bounds = [*map(str, LATENCY_BOUNDS_SECONDS), "+Inf"]
    for name, one in statistics.items():
        buckets = list(zip(bounds, accumulate(one.calls_by_latency), strict=True))
        durations.add_metric([name], buckets, one.seconds)
    yield durations
    yield from _families(
        _Sample("command_errors_total", one.errors, (name,)) for name, one in statistics.items()
    )


def _store(report: Report) -> Iterator[_Sample]:
    topology, declaration = report.topology, report.declaration
    routing = topology.routing if topology else ""
    yield _Sample("info", 1, (report.version, routing, report.store_id or ""))
    yield _Sample("serving", report.serving)
    yield _Sample("stopped", declaration is not None and declaration.stopped)
    yield from (_Sample("phase", phase is report.phase, (phase,)) for phase in Phase)
    if report.refusal:
        yield _Sample("refused", 1, (report.refusal.reason,))
    for reason in sorted({warning.reason for warning in report.warnings}):
        yield _Sample("warning", 1, (reason,))
    yield _Sample("epoch", report.epoch)
    yield _Sample("instances", topology.db_instance_num if topology else None)
    yield from _each("instance_slots", (one.slots for one in report.instances))


def _reshard(report: Report) -> Iterator[_Sample]:
    yield _Sample("reshard_in_progress", report.reshard is not None)
    if reshard := report.reshard:
        progress = reshard.progress
        yield _Sample("reshard_started_timestamp_seconds", _seconds(reshard.started_at))
        yield _Sample("reshard_progress_ratio", progress.share)
        yield _Sample("reshard_bytes_per_second", progress.bytes_per_second)
        yield _Sample("reshard_remaining_seconds", progress.seconds_left)
        yield _Sample("reshard_lag_bytes", progress.lag_bytes)
        if progress.waiting_for:
            yield _Sample("reshard_waiting", 1, (progress.waiting_for.reason,))
    if last := report.last_reshard:
        yield _Sample("reshard_last_result", 1, (last.result,))
        yield _Sample("reshard_last_ended_timestamp_seconds", _seconds(last.ended_at))
        yield _Sample("reshard_last_pause_seconds", last.pause_seconds)


def _backups(report: Report) -> Iterator[_Sample]:
    yield _Sample("backup_configured", bool(report.declaration and report.declaration.backup))
    yield _Sample("restore_progress_ratio", report.restore.share if report.restore else None)
    if (backup := report.backup) is None:
        return
    success, failure = backup.last_success, backup.last_failure
    yield _Sample("backup_due_timestamp_seconds", _seconds(backup.due_at))
    yield _Sample("backup_running", backup.running is not None)
    yield _Sample("backup_progress_ratio", backup.running.share if backup.running else None)
    in_a_row = failure.in_a_row if failure and backup.is_failing else 0
    yield _Sample("backup_consecutive_failures", in_a_row)
    succeeded_at = _seconds(success.started_at) if success else 0
    yield _Sample("backup_last_success_timestamp_seconds", succeeded_at)
    failed_at = _seconds(failure.ended_at) if failure else 0
    yield _Sample("backup_last_failure_timestamp_seconds", failed_at)
    if success:
        duration = success.ended_at - success.started_at
        yield _Sample("backup_last_duration_seconds", duration.total_seconds())
        yield _Sample("backup_last_size_bytes", success.size_bytes)
        yield _Sample("backup_last_sent_bytes", success.sent_bytes)


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _each(name: str, values: Iterable[float | None]) -> Iterator[_Sample]:
    return (_Sample(name, value, (number,)) for number, value in enumerate(values))


def _families(samples: Iterable[_Sample]) -> Iterable[Metric]:
    families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
    for name, value, labels in samples:
        if value is None:
            continue
        if name not in families:
            meaning, *label_names = _FAMILIES[name]
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            families[name] = kind(f"kiwistore_{name}", meaning, labels=label_names)
        families[name].add_metric(list(map(str, labels)), value)
    return families.values()
