"""What clients of real Kiwi see during a reshard, and the memory that its worker takes.

    .venv/bin/python -m benchmarks.online [--keys N] [--hash-fields N]

Clients write at the pace that Kiwi's 10 ms batching sets. The pause is the longest time in which
none of them got a reply. Kiwi's own restart is timed in the same way, by the same clients, on the
new generation with empty memtables.
"""

from benchmarks.generated import add_hash, create_store  # isort: skip

import asyncio
import contextlib
import multiprocessing
import secrets
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice, pairwise
from multiprocessing.connection import Connection
from pathlib import Path

import click
import psutil

from kiwi_sidecar.protocol import Intent
from kiwi_sidecar.reshard.mover.compiling import compile_loops
from kiwi_sidecar.service.client import ControlClient
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import Server
from tests.support.resharding import request_for
from tests.support.serving import Service, serving

Reply = tuple[float, float]  # when it came, and how long it took
_QUIET_SECONDS = 5
_RESTARTS = 3
_WRITE, _READ = b"SET load:%08x " + b"x" * 100 + b"\r\n", b"EXISTS load:%08x\r\n"


async def _ask_forever(address: tuple[str, int], command: bytes, replies: list[Reply]) -> None:
    while True:
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(*address)
            with contextlib.closing(writer):
                while True:
                    sent = time.monotonic()
                    writer.write(command % secrets.randbits(24))
                    if not (await reader.readline()).startswith((b"+", b":")):
                        break
                    replies.append((now := time.monotonic(), now - sent))
        await asyncio.sleep(0.01)


def _run_clients(address: tuple[str, int], count: int, command: bytes, parent: Connection) -> None:
    async def run() -> None:
        replies: list[Reply] = []
        tasks = [asyncio.create_task(_ask_forever(address, command, replies)) for _ in range(count)]
        await asyncio.to_thread(parent.recv)
        parent.send(replies)
        for task in tasks:
            task.cancel()

    asyncio.run(run())


@contextlib.contextmanager
def clients(address: tuple[str, int], count: int, command: bytes) -> Iterator[list[Reply]]:
    """The list is filled on leaving."""
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(
        target=_run_clients, args=(address, count, command, theirs), daemon=True
    )
    process.start()
    replies: list[Reply] = []
    time.sleep(2)
    yield replies
    ours.send(None)
    replies += ours.recv()
    process.join()


def between(replies: list[Reply], start: float, end: float) -> list[Reply]:
    return [reply for reply in replies if start <= reply[0] <= end]


def longest_silence(replies: list[Reply]) -> float:
    return max(later[0] - earlier[0] for earlier, later in pairwise(replies))


def rate_and_p99(replies: list[Reply]) -> tuple[float, float]:
    rate = len(replies) / (replies[-1][0] - replies[0][0])
    return rate, statistics.quantiles([reply[1] for reply in replies], n=100)[-1]


def follow_reshard(service: Service, count: int) -> tuple[dict[str, float], int]:
    """When each phase was first seen, and the worker's peak memory in MiB."""
    client, phases, peak = ControlClient(service.volume), {}, 0
    report = client.intend(Intent(epoch=client.report().epoch, request=request_for(count)))
    while report.reshard:
        phases.setdefault(report.phase, time.monotonic())
        for child in psutil.Process(service.sidecar_pid).children():
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = max(peak, int(status.split("VmHWM:")[1].split()[0]) // 1024)
        time.sleep(0.2)
        report = client.report()
    assert report.last_reshard.result == "Finished", report.last_reshard
    return phases | {"Stable": time.monotonic()}, peak


def own_restart(volume: Path, count: int) -> float:
    """The first start flushes the memtables, and from then on the clients only read."""
    (root,) = read_state(volume).layout.data_roots
    pauses = []
    with Server(volume / root) as server:
        for _ in range(_RESTARTS):
            with clients(server.address, count, _READ) as replies:
                server.stop()
                server.launch()
                time.sleep(2)
            pauses.append(longest_silence(replies))
    return statistics.median(pauses)


@click.command()
@click.option("--keys", default=8_000_000, show_default=True)
@click.option("--hash-fields", default=0, help="Add one hash with this many fields.")
@click.option("--connections", default=50, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(keys: int, hash_fields: int, connections: int, rounds: int) -> None:
    if not shutil.which("kiwi"):
        raise click.ClickException("This measures real Kiwi. Put `kiwi` on PATH.")
    compile_loops()
    seed = secrets.randbits(32)
    print(f"{keys:,} keys, a hash of {hash_fields:,}, {connections} connections, seed {seed}\n")
    print("| To | Seconds | Pause, ms | Kiwi's restart, ms | Throughput | p99 | Worker, MiB |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        volume = Path(directory, "volume")
        create_store(volume, instances=3, keys=keys, value_bytes=100, seed=seed)
        add_hash(volume, hash_fields)
        for count in islice(cycle((4, 3)), rounds):
            with (
                contextlib.redirect_stdout(None),  # the sidecar's log
                serving(volume, 3) as service,
                clients(service.address, connections, _WRITE) as replies,
            ):
                began = time.monotonic()
                time.sleep(_QUIET_SECONDS)
                phases, peak = follow_reshard(service, count)
                time.sleep(0.5)
            before = rate_and_p99(between(replies, began, phases["Preparing"]))
            during = rate_and_p99(between(replies, phases["Copying"], phases["CatchingUp"]))
            pause = longest_silence(between(replies, phases["CatchingUp"], float("inf")))
            restart = own_restart(volume, connections)
            print(
                f"| {count} | {phases['Stable'] - phases['Preparing']:.1f} | {pause * 1000:.0f} "
                f"| {restart * 1000:.0f} | {during[0] / before[0]:.0%} of {before[0]:,.0f}/s "
                f"| {during[1] * 1000:.1f} ms, from {before[1] * 1000:.1f} | {peak} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
