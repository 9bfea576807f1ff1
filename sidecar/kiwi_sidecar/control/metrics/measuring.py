"""Tells the router what only the sidecar can see: figures for INFO and DBSIZE, and a full disk."""

import time
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar.control import sizes
from kiwi_sidecar.control.metrics.usage import engine_usages
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.tables import estimate_keys
from kiwi_sidecar.router.control import Measurements

_EVERY_SECONDS = 2
_LOOK_SECONDS = 0.1
_COST_FACTOR = 100  # so that a long MANIFEST takes a hundredth of the time, at most


def keep_measuring(supervisor: Supervisor) -> None:
    """Until the supervisor is closed."""
    processes, volume, router = (
        supervisor.processes,
        supervisor.options.volume,
        supervisor.processes.router,
    )
    keys: dict[Path, int] = {}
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
        cost_seconds = time.thread_time() - began
        due_at = time.monotonic() + max(_EVERY_SECONDS, cost_seconds * _COST_FACTOR)


def _count_keys(directories: list[Path], former: dict[Path, int]) -> dict[Path, int]:
    """An instance whose files are changing keeps its former count. The gate judges damage."""
    counts = {directory: former.get(directory, 0) for directory in directories}
    for directory in directories:
        with suppress(OSError, RocksError):
            counts[directory] = estimate_keys(directory)
    return counts
