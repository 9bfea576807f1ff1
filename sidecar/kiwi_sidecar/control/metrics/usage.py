"""The processor time and memory of a store's processes, by their role."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from kiwi_sidecar.processes.serving import ServingProcesses

_LAUNCHER_SECONDS = 0.5
_POLL_SECONDS = 0.005
_ASKING = threading.Lock()  # a question removes the former answer
# In /proc/PID/stat, counted from the field after the program's name.
_USER_TICKS, _SYSTEM_TICKS, _RESIDENT_PAGES = 11, 12, 21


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
            # A router's successor can have its process id, and starts from nothing.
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
