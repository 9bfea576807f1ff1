"""How much of the machine a process that reads rows may use."""

import resource

import loky

_MOST_THREADS = 8  # more would outgrow the memory that a plan states


def thread_count() -> int:
    """By the process's affinity, and its container's quota."""
    count: int = loky.cpu_count()
    return min(count, _MOST_THREADS)


def allow_many_files() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
