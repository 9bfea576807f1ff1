"""What only the sidecar can see: each process's time and memory, and the instances' files.

The metrics and the report show it.
The router is told the figures for INFO and DBSIZE, and of a full disk.
"""

import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from kiwi_model import protocol
from kiwi_sidecar.control import sizes
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.manifest import current_manifest, read_manifest
from kiwi_sidecar.formats.tables import estimate_keys
from kiwi_sidecar.processes.serving import ServingProcesses
from kiwi_sidecar.router.control import Measurements, Status

_EVERY_SECONDS = 2
_LOOK_SECONDS = 0.1
_COST_FACTOR = 100  # so that a long MANIFEST takes a hundredth of the time, at most
_LAUNCHER_SECONDS = 0.5
_POLL_SECONDS = 0.005
_ASKING = threading.Lock()  # a question removes the former answer
# In /proc/PID/stat, counted from the field after the program's name.
_USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 11, 12, 21
_KIWI_TRIGGERS = {"slowdown": 20, "stop": 36}
_LARGEST_MANIFEST_BYTES = 8 << 20  # it is read whole


def triggers(settings: Mapping[str, str]) -> dict[str, int]:
    return {
        name: int(settings.get(f"rocksdb-level0-{name}-writes-trigger", default))
        for name, default in _KIWI_TRIGGERS.items()
    }


class LevelZero:
    """How near each instance is to a write stall, which begins when level 0 has many files."""

    def __init__(self) -> None:
        self._counts: dict[Path, int | None] = {}
        self._stale_at = 0.0

    def read(self, directories: Sequence[Path]) -> list[int | None]:
        """The files of each instance's worst family, where that can be told."""
        if time.monotonic() >= self._stale_at or self._counts.keys() != set(directories):
            began = time.thread_time()
            self._counts = {directory: _count(directory) for directory in directories}
            self._stale_at = time.monotonic() + (time.thread_time() - began) * _COST_FACTOR
        return [self._counts[directory] for directory in directories]


def _count(directory: Path) -> int | None:
    with suppress(OSError, RocksError):  # the gate is what judges it
        if current_manifest(directory).stat().st_size <= _LARGEST_MANIFEST_BYTES:
            families = read_manifest(directory).families.values()
            return max(sum(table.level == 0 for table in one.tables.values()) for one in families)
    return None


class Usage(NamedTuple):
    cpu_seconds: float
    memory_bytes: int


class UsageMeter:
    """A process that has ended keeps the time that it was last seen with, so no total falls."""

    def __init__(self, processes: ServingProcesses) -> None:
        self._processes = processes
        self._seen: dict[str, Mapping[Hashable, Usage]] = defaultdict(dict)
        self._cpu_seconds: dict[str, float] = defaultdict(float)

    def read(self) -> dict[str, Usage]:
        router = self._processes.router.status
        workers = [
            process
            for child in psutil.Process().children()
            if _is_in_our_session(child)  # the router and `run`'s launcher have their own
            for process in _with_descendants(child)
        ]
        roles: dict[str, Mapping[Hashable, Usage] | None] = {
            "engine": engine_usages(self._processes),
            "control": _measure([os.getpid()]),
            "router": {router.pid: Usage(router.cpu_seconds, router.memory_bytes)}
            if router
            else {},
            "workers": _measure([worker.pid for worker in workers]),
        }
        return {role: self._total(role, now) for role, now in roles.items() if now is not None}

    def _total(self, role: str, now: Mapping[Hashable, Usage]) -> Usage:
        before, self._seen[role] = self._seen[role], now
        for key, usage in now.items():
            gain = usage.cpu_seconds - before.get(key, Usage(0, 0)).cpu_seconds
            # A restarted router can have the same process id, and starts from nothing.
            self._cpu_seconds[role] += gain if gain >= 0 else usage.cpu_seconds
        return Usage(self._cpu_seconds[role], sum(usage.memory_bytes for usage in now.values()))


def engine_usages(processes: ServingProcesses) -> dict[Hashable, Usage] | None:
    """They are in another container, so the launcher is asked. None if it does not say."""
    launches = [
        one for engine in processes.engines.values() if engine.probe and (one := engine.launch)
    ]
    usages: dict[Hashable, Usage] = {}
    with _ASKING:
        for launch in launches:
            launch.ask_for_stat()
        give_up_at = time.monotonic() + _LAUNCHER_SECONDS
        for launch in launches:
            while not (line := launch.stat()).endswith("\n"):
                if time.monotonic() > give_up_at:
                    return None
                time.sleep(_POLL_SECONDS)
            usages[launch] = _usage_in(line)
    return usages


def _is_in_our_session(process: psutil.Process) -> bool:
    with suppress(ProcessLookupError):
        return os.getsid(process.pid) == os.getsid(0)
    return False


def _with_descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _measure(pids: list[int]) -> dict[Hashable, Usage]:
    usages: dict[Hashable, Usage] = {}
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            usages[process] = Usage(times.user + times.system, process.memory_info().rss)
    return usages


def _usage_in(stat: str) -> Usage:
    fields = stat.rpartition(")")[2].split()
    ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
    pages = int(fields[_RESIDENT_PAGES])
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))


class _RequestRate:
    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None

    def read(self, router: Status | None) -> float | None:
        """Since the last reading. None at the first, and if a new router has begun to count."""
        last, now = self._last, time.monotonic()
        self._last = (now, router.requests) if router else None
        if last is None or router is None or router.requests < last[1]:
            return None
        return round((router.requests - last[1]) / (now - last[0]), 1)


def keep_measuring(supervisor: Supervisor) -> None:
    """Until the supervisor is closed."""
    processes, volume = supervisor.processes, supervisor.options.volume
    router = processes.router
    keys: dict[Path, int] = {}
    rate = _RequestRate()
    memory_bytes, due_at, is_full = 0, 0.0, False
    while not supervisor.closing.is_set():
        is_due = router.has_new_table.wait(_LOOK_SECONDS) or time.monotonic() >= due_at
        router.has_new_table.clear()
        is_due = is_due or is_full != supervisor.space.is_full
        if not (is_due and processes.running and (state := supervisor.known_state)):
            continue
        began = time.thread_time()
        keys = _count_keys([volume / one.path for one in state.layout.instances], keys)
        if (usages := engine_usages(processes)) is not None:
            memory_bytes = sum(usage.memory_bytes for usage in usages.values())
        is_full = supervisor.space.is_full
        router.measure(
            Measurements(
                routing=state.topology.routing,
                db_instance_num=state.topology.db_instance_num,
                keys_in_tables=sum(keys.values()),
                memory_bytes=memory_bytes,
                disk_bytes=sum(sizes.measure(volume, state.layout)),
                is_disk_full=is_full,
            )
        )
        with suppress(OSError):  # the gate and the syncer report a volume that has failed
            disk, status = shutil.disk_usage(volume), router.status
            supervisor.usage = protocol.Usage(
                volume_used_bytes=disk.used,
                volume_free_bytes=disk.free,
                keys_in_tables=sum(keys.values()),
                engine_memory_bytes=memory_bytes,
                clients=status.clients if status else None,
                requests_per_second=rate.read(status),
            )
        cost_seconds = time.thread_time() - began
        due_at = time.monotonic() + max(_EVERY_SECONDS, cost_seconds * _COST_FACTOR)


def _count_keys(directories: list[Path], former: dict[Path, int]) -> dict[Path, int]:
    """An instance whose files are changing keeps its former count. The gate judges damage."""
    counts = {directory: former.get(directory, 0) for directory in directories}
    for directory in directories:
        with suppress(OSError, RocksError):
            counts[directory] = estimate_keys(directory)
    return counts
