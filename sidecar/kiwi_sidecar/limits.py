"""How much of the machine a process may use."""

import gc
import math
import os
import resource
from contextlib import suppress
from pathlib import Path

_MOST_THREADS = 8  # more would outgrow the memory that a plan states
CGROUP = Path("/sys/fs/cgroup")
_CPU_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # v2, and v1


def thread_count() -> int:
    """By the process's affinity, and its container's quota."""
    import loky  # slow to import, and most commands never ask

    count: int = loky.cpu_count()
    return min(count, _MOST_THREADS)


def cpu_limit() -> float:
    """That of this container, if it has one. loky's count would round it up."""
    for names in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # with no quota, v2 says "max" and v1 says -1
            words = " ".join((CGROUP / name).read_text() for name in names).split()
            quota, period = map(int, words)
            if quota > 0:
                return quota / period
    return math.inf


def allow_many_files() -> int:
    """Returns how many the process may now have open."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return most_files


def prepare_for_imports() -> None:
    """Saves a quarter of the time that numba and numpy take to load."""
    gc.set_threshold(20_000)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start one for each CPU
