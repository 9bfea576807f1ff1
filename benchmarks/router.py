"""The router over three engines, beside a direct connection to one Kiwi with three instances.

    .venv/bin/python -m benchmarks.router [--rounds N]

valkey-benchmark runs each case against the two in turn, and each figure is the rounds' median.
All processes share the machine, so the router's CPU time is taken from what Kiwi could have had.
"""

import csv
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from kiwi_sandbox.engine import find_engine
from tests.support.engines import Server
from tests.support.routing import RoutedStore, valkey

_INSTANCES = 3
_KEYS = 10_000


class Case(NamedTuple):
    command: str
    connections: int
    pipeline: int
    requests: int


class Run(NamedTuple):
    rate: float
    median_ms: float
    cpu_microseconds: float  # of the router, for each request


_WARM_UP = Case("set", 200, 1, 20_000)
_CASES = [
    Case("get", 1, 1, 80),
    Case("get", 50, 1, 4000),
    Case("set", 50, 1, 4000),
    Case("get", 200, 1, 20_000),
    Case("set", 200, 1, 20_000),
    Case("get", 1, 100, 200),
]


def _run(case: Case, address: tuple[str, int], router: psutil.Process) -> Run:
    options = (
        f"-h {address[0]} -p {address[1]} -t {case.command} -c {case.connections} "
        f"-P {case.pipeline} -n {case.requests} -r {_KEYS} -d 100 --csv"
    )
    before = _cpu_seconds(router)
    output = subprocess.run(
        [valkey("valkey-benchmark"), *options.split()], capture_output=True, text=True, check=True
    ).stdout
    (row,) = csv.DictReader(output.splitlines())
    spent = _cpu_seconds(router) - before
    return Run(float(row["rps"]), float(row["p50_latency_ms"]), spent / case.requests * 1e6)


def _cpu_seconds(process: psutil.Process) -> float:
    """From the scheduler, since `cpu_times` counts in steps of 10 ms."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def _median(runs: list[Run]) -> Run:
    return Run(*map(statistics.median, zip(*runs, strict=True)))


@click.command()
@click.option("--rounds", default=3, show_default=True)
def main(rounds: int) -> None:
    if not find_engine().is_real:
        raise click.UsageError("Put real Kiwi on PATH as `kiwi`.")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "direct"), instances=_INSTANCES) as direct,
        RoutedStore(folder, _INSTANCES) as routed,
    ):
        router = psutil.Process(routed.router.process.pid)
        addresses = (direct.address, routed.address)
        for address in addresses:
            _run(_WARM_UP, address, router)
        click.echo(
            "| Command | Connections | Pipeline | Direct, per s | Routed, per s | Ratio "
            "| Median added, ms | Router CPU per request, µs |\n" + "|---" * 8 + "|"
        )
        for case in _CASES:
            pairs = [[_run(case, one, router) for one in addresses] for _ in range(rounds)]
            plain, through = (_median(list(runs)) for runs in zip(*pairs, strict=True))
            added = f"{through.median_ms - plain.median_ms:+.2f}" if case.pipeline == 1 else ""
            click.echo(
                f"| {case.command.upper()} | {case.connections} | {case.pipeline} "
                f"| {plain.rate:,.0f} | {through.rate:,.0f} | {through.rate / plain.rate:.2f} "
                f"| {added} | {through.cpu_microseconds:.0f} |"
            )
        click.echo(f"\nThe router's resident memory: {router.memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
