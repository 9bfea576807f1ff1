"""What clients of real Kiwi see during a reshard, and what the reshard costs.

    .venv/bin/python -m benchmarks.online [--routing Redis] [--keys N] [--hash-fields N]

Clients write at the pace that Kiwi's 10 ms batching sets. The pause is the longest that any of them
waited for a reply. Kiwi's own restart is timed in the same way, by the same clients connected
straight to it, on the new generation with empty memtables.
"""

from benchmarks.generated import add_hash, create_store  # isort: skip

import contextlib
import secrets
import shutil
import signal
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import click
import psutil

from benchmarks.clients import READ, WRITE, clients
from kiwi_sidecar.protocol import Intent
from kiwi_sidecar.reshard.mover.compiling import compile_loops
from kiwi_sidecar.service.client import ControlClient
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import Server
from tests.support.resharding import request_for, reshard
from tests.support.serving import Service, serving

_QUIET_SECONDS = 5
_RESTARTS = 3
_MEBIBYTE = 1 << 20


@dataclass
class Followed:
    phases: dict[str, float] = field(default_factory=dict)  # when each was first seen
    peak_bytes: int = 0  # of the worker
    written_bytes: int = 0
    moving_bytes: int = 0


def follow_reshard(service: Service, count: int, routing: str) -> Followed:
    client, seen = ControlClient(service.volume), Followed()
    request = request_for(count, routing=routing)
    report = client.intend(Intent(epoch=client.report().epoch, request=request))
    while report.reshard:
        seen.phases.setdefault(report.phase, time.monotonic())
        seen.moving_bytes = report.reshard.plan.moving_bytes
        for child in psutil.Process(service.sidecar_pid).children():
            with contextlib.suppress(OSError, IndexError, psutil.Error):
                if "worker_main" in " ".join(child.cmdline()):
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    seen.peak_bytes = int(status.split("VmHWM:")[1].split()[0]) * 1024
                    seen.written_bytes = child.io_counters().write_chars
        time.sleep(0.2)
        report = client.report()
    assert report.last_reshard.result == "Finished", report.last_reshard
    seen.phases["Stable"] = time.monotonic()
    return seen


def table_sizes(volume: Path) -> dict[Path, int]:
    sizes = {}
    for table in volume.glob("generations/*/*/*.sst"):
        with contextlib.suppress(FileNotFoundError):
            sizes[table] = table.stat().st_size
    return sizes


def await_compactions(volume: Path) -> tuple[float, int]:
    """How long Kiwi goes on changing its tables, and the bytes of those that it writes."""
    began = changed = time.monotonic()
    first = last = table_sizes(volume)
    every = dict(first)
    while time.monotonic() - changed < _QUIET_SECONDS:
        time.sleep(0.2)
        if (sizes := table_sizes(volume)) != last:
            changed, last = time.monotonic(), sizes
            every |= sizes
    return changed - began, sum(size for table, size in every.items() if table not in first)


def own_restart(volume: Path, count: int) -> float:
    """The first start flushes the memtables, and from then on the clients only read."""
    pauses = []
    with contextlib.ExitStack() as stack:
        roots = read_state(volume).layout.data_roots
        servers = [stack.enter_context(Server(volume / root)) for root in roots]
        for _ in range(_RESTARTS):
            with clients([server.address for server in servers], count, READ) as record:
                began = time.monotonic()
                for server in servers:
                    server.process.send_signal(signal.SIGINT)
                for server in servers:
                    server.process.wait()
                for server in servers:
                    server.launch()
                time.sleep(2)
            pauses.append(max(record.seconds_between(began)))
    return statistics.median(pauses)


def measure(volume: Path, count: int, routing: str, connections: int) -> dict[str, str]:
    tables_before = sum(table_sizes(volume).values())
    with contextlib.redirect_stdout(None), serving(volume, 3, routing=routing) as service:
        with clients([service.address], connections, WRITE) as record:
            began = time.monotonic()
            time.sleep(_QUIET_SECONDS)
            seen = follow_reshard(service, count, routing)
            time.sleep(0.5)
        seconds, compacted = await_compactions(volume)
    phases, tables = seen.phases, sum(table_sizes(volume).values())
    before = record.rate_and_p99(began, phases["Preparing"])
    during = record.rate_and_p99(phases["Copying"], phases["CatchingUp"])
    return {
        "To instances": str(count),
        "Whole reshard, s": f"{phases['Stable'] - phases['Preparing']:.1f}",
        "Pause, ms": f"{max(record.seconds_between(phases['CatchingUp'])) * 1000:.0f}",
        "Kiwi's own restart, ms": f"{own_restart(volume, connections) * 1000:.0f}",
        "Failed requests and lost connections": str(record.failures),
        "Throughput during the copy": f"{during[0] / before[0]:.0%} of {before[0]:,.0f}/s",
        "p99 before and during, ms": f"{before[1] * 1000:.1f}, {during[1] * 1000:.1f}",
        "Worker's peak memory, MiB": str(seen.peak_bytes // _MEBIBYTE),
        "Moving and written, MiB": f"{seen.moving_bytes >> 20}, {seen.written_bytes >> 20}",
        "Kiwi's compaction afterwards": f"{compacted >> 20} MiB in {seconds:.0f} s",
        "Tables before and after that, MiB": f"{tables_before >> 20}, {tables >> 20}",
    }


@click.command()
@click.option("--routing", type=click.Choice(["Kiwi", "Redis"]), default="Kiwi", show_default=True)
@click.option("--keys", default=8_000_000, show_default=True)
@click.option("--hash-fields", default=0, help="Add one hash with this many fields.")
@click.option("--connections", default=50, show_default=True)
@click.option("--rounds", default=2, show_default=True, help="From 3 instances to 4, and back.")
def main(routing: str, keys: int, hash_fields: int, connections: int, rounds: int) -> None:
    if not shutil.which("kiwi"):
        raise click.ClickException("This measures real Kiwi. Put `kiwi` on PATH.")
    compile_loops()
    seed = secrets.randbits(32)
    with tempfile.TemporaryDirectory() as directory:
        volume = Path(directory, "volume")
        create_store(volume, instances=3, keys=keys, value_bytes=100, seed=seed)
        add_hash(volume, hash_fields)
        if routing == "Redis":
            reshard(volume, 3, routing=routing)
        counts = islice(cycle((4, 3)), rounds)
        columns = [measure(volume, count, routing, connections) for count in counts]
    print(f"{keys:,} keys, a hash of {hash_fields:,}, {connections} connections, seed {seed}\n")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
