"""How much of the machine a process that reads rows may use."""

import gc
import os
import resource

_MOST_THREADS = 8  # more would outgrow the memory that a plan states


def thread_count() -> int:
    """By the process's affinity, and its container's quota."""
    import loky  # slow to import, and most commands never ask

    count: int = loky.cpu_count()
    return min(count, _MOST_THREADS)


def allow_many_files() -> int:
    """Returns how many the process may now have open."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return most_files


def prepare_for_imports() -> None:
    """Saves a quarter of the time that numba and numpy take to load."""
    gc.set_threshold(20_000)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start one for each CPU
