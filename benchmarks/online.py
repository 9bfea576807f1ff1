"""What clients of Kiwi see during a reshard.

They write at the pace that Kiwi's 10 ms batching sets. The pause is the longest that any of them
waited for a reply. Kiwi's own restart is timed in the same way, by the same clients connected
straight to it, on the new generation with empty memtables.
"""

import contextlib
import signal
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import commands
from benchmarks.clients import READ, WRITE, clients
from benchmarks.shapes import Dataset
from benchmarks.timing import Timing
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import Server

CONNECTIONS = 50
_RESTARTS = 3


@dataclass(frozen=True)
class UnderWrites:
    reshard: Timing
    pause_seconds: float
    restart_seconds: float
    failures: int  # error replies and lost connections
    rate_before: float
    p99_before: float
    rate_during: float  # from the command's start until the pause
    p99_during: float
    table_bytes_before: int
    table_bytes_after: int


def under_writes(volume: Path, dataset: Dataset, to: int, quiet_seconds: float) -> UnderWrites:
    tables_before = table_bytes(volume)
    with commands.served(volume) as service:
        with clients([service.address], CONNECTIONS, WRITE) as record:
            began = time.monotonic()
            time.sleep(quiet_seconds)
            asked = time.monotonic()
            timing = commands.run_reshard(service, to)
            time.sleep(0.5)
        commands.check_sample(service.address, dataset)
    pause = max((one for one in record.replies if one.at > asked), key=lambda one: one.seconds)
    return UnderWrites(
        timing,
        pause.seconds,
        _own_restart(volume),
        record.failures,
        *record.rate_and_p99(began, asked),
        *record.rate_and_p99(asked, pause.at - pause.seconds),
        tables_before,
        table_bytes(volume),
    )


def table_bytes(volume: Path) -> int:
    return sum(table.stat().st_size for table in volume.glob("generations/*/*/*.sst"))


def _own_restart(volume: Path) -> float:
    """The first start flushes the memtables, and from then on the clients only read."""
    pauses = []
    with contextlib.ExitStack() as stack:
        roots = read_state(volume).layout.data_roots
        servers = [stack.enter_context(Server(volume / root)) for root in roots]
        with clients([server.address for server in servers], CONNECTIONS, READ) as record:
            for _ in range(_RESTARTS):
                began = time.monotonic()
                for server in servers:
                    server.process.send_signal(signal.SIGINT)
                for server in servers:
                    server.process.wait()
                for server in servers:
                    server.launch()
                time.sleep(2)
                pauses.append((began, time.monotonic()))
    return statistics.median(max(record.seconds_between(*span)) for span in pauses)
