"""Starts a job only if its container has the memory for it, beside all else that runs there.

On cgroup v2 a container that reaches its limit is killed whole, with the process that syncs the
WALs. A job that has begun may not have grown yet, so it announces what it will take. It does so in
the name of an abstract socket, which commands run by `kubectl exec` see too, and which ends with
its process.
"""

import math
import os
import re
import secrets
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kiwi_model.environment import ENGINE_MEMORY_LIMIT
from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar import limits


class Need(NamedTuple):
    job: str
    size: int


# Measured as anonymous memory, with a margin. Mapped libraries do not count: Linux can drop them.
BACKUP = Need("a backup", 128 << 20)  # sending one piece at a time
RESTORE = Need("a restore", 80 << 20)
READING = Need("reading every key", 128 << 20)

# The file with the limit, and the lines of `memory.stat` that cannot be reclaimed: v2, and v1.
_VERSIONS = {
    "memory.max": ("anon", "shmem", "slab_unreclaimable", "kernel_stack", "pagetables", "sock"),
    "memory/memory.limit_in_bytes": ("total_rss", "total_shmem"),
}
_NO_LIMIT = 1 << 62  # v1 gives a number above this


class _Container(NamedTuple):
    limit: int
    used: int
    prefix: str  # of its announcements, since a pod's containers share their sockets' names


def _container() -> _Container | None:
    """None without a limit."""
    for name, kept in _VERSIONS.items():
        path = limits.CGROUP / name
        with suppress(OSError, ValueError):  # with no limit, v2 says "max"
            if (limit := int(path.read_text())) < _NO_LIMIT:
                stat = map(str.split, path.with_name("memory.stat").read_text().splitlines())
                used = sum(int(size) for kind, size in stat if kind in kept)
                return _Container(limit, used, f"kiwi-job-{path.parent.stat().st_ino}")
    return None


def limit_for_engines(*, in_this_container: bool) -> int | None:
    """Beside the router and the jobs, engines get half."""
    given = os.environ.get(ENGINE_MEMORY_LIMIT, "")
    if given.isdecimal():
        return int(given) or None
    container = _container() if in_this_container else None
    return container.limit // 2 if container else None


def _announced(container: _Container) -> Counter[int]:
    """By process."""
    sizes = Counter[int]()
    names = Path("/proc/net/unix").read_text(errors="replace")
    for pid, size in re.findall(rf"@{container.prefix}-(\d+)-(\d+)-", names):
        sizes[int(pid)] += int(size)
    return sizes


def _taken_by(pid: int) -> int:
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        if found := re.search(r"RssAnon:\s*(\d+) kB", status):
            return int(found[1]) << 10
    return 0


def _room(container: _Container) -> int:
    to_come = (max(size - _taken_by(pid), 0) for pid, size in _announced(container).items())
    return container.limit - container.used - sum(to_come)


def other_jobs_run() -> bool:
    container = _container()
    return bool(container and _announced(container).keys() - {os.getpid()})


def shortage(need: Need) -> Finding | None:
    """For a job in a process that is yet to start."""
    if container := _container():
        return _shortage(need, _room(container), container.limit)
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return _shortage(need, machine, machine)


def _shortage(need: Need, room: int, limit: int) -> Finding | None:
    if room >= need.size:
        return None
    return Finding(
        reason=ReshardReason.NOT_ENOUGH_MEMORY,
        expected=f"{math.ceil(need.size / 2**20):,} MiB of memory for {need.job}",
        found=f"{max(room, 0) >> 20:,} MiB of {limit >> 20:,} MiB, beside what already runs",
        next_step="Raise the limit (`spec.sidecar.resources`), or wait for other jobs to end.",
    )


@contextmanager
def announcing(size: int) -> Iterator[None]:
    """That this process will take so much, in addition to what it has announced already."""
    with socket.socket(socket.AF_UNIX) as announcement:
        if container := _container():
            announcement.bind(f"\0{container.prefix}-{os.getpid()}-{size}-{secrets.token_hex(4)}")
        yield


@contextmanager
def up_to(size: int) -> Iterator[int]:
    """Announces and yields as much of it as is free, for a job that can do with less."""
    if container := _container():
        size = min(size, max(_room(container), 0))
    with announcing(size):
        yield size


@contextmanager
def reserved(need: Need) -> Iterator[None]:
    """For a job in this process. It announces first, so two that start together see each other."""
    with announcing(need.size):
        container = _container()
        if container and (lack := _shortage(need, _room(container) + need.size, container.limit)):
            raise Refusal.of(lack)
        yield
