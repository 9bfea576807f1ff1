"""A store of three instances in each routing, beside a direct connection to a Kiwi with three.

    .venv/bin/python -m benchmarks.router [--rounds N]

valkey-benchmark runs each case against each in turn, and each figure is the rounds' median.
All processes share the machine, so the router's CPU time is taken from what Kiwi could have had.
"""

import csv
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from kiwi_model.topology.model import Routing
from kiwi_sandbox.tools import find_engine
from tests.support.engines import Server
from tests.support.routing import valkey
from tests.support.serving import serving
from tests.support.volumes import kiwi_store

_INSTANCES = 3
_KEYS = 10_000


class Case(NamedTuple):
    command: str
    connections: int
    pipeline: int
    requests: int


class Target(NamedTuple):
    address: tuple[str, int]
    router: psutil.Process | None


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


def _run(case: Case, target: Target) -> Run:
    address, router = target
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


def _cpu_seconds(process: psutil.Process | None) -> float:
    """From the scheduler, since `cpu_times` counts in steps of 10 ms."""
    if process is None:
        return 0
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def _median(runs: list[Run]) -> Run:
    return Run(*map(statistics.median, zip(*runs, strict=True)))


@contextmanager
def _store(folder: str, routing: Routing) -> Iterator[Target]:
    volume = Path(folder, routing)
    kiwi_store("init", volume, "--instances", _INSTANCES, "--routing", routing)
    with serving(volume, _INSTANCES, routing=routing) as service:
        yield Target(service.address, psutil.Process(service.router_pid))


def _rows(case: Case, direct: Target, stores: dict[Routing, Target], rounds: int) -> Iterator[str]:
    runs = [[_run(case, one) for one in (direct, *stores.values())] for _ in range(rounds)]
    plain, *routed = (_median(list(own)) for own in zip(*runs, strict=True))
    for routing, through in zip(stores, routed, strict=True):
        added = f"{through.median_ms - plain.median_ms:+.2f}" if case.pipeline == 1 else ""
        yield (
            f"| {case.command.upper()} | {case.connections} | {case.pipeline} | {routing} "
            f"| {plain.rate:,.0f} | {through.rate:,.0f} | {through.rate / plain.rate:.2f} "
            f"| {added} | {through.cpu_microseconds:.0f} |"
        )


@click.command()
@click.option("--rounds", default=3, show_default=True)
def main(rounds: int) -> None:
    if not find_engine().is_real:
        raise click.UsageError("Put real Kiwi on PATH as `kiwi`.")
    with ExitStack() as stack:
        # The stores print their logs as they end.
        table = sys.stdout
        stack.enter_context(redirect_stdout(sys.stderr))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        kiwi = stack.enter_context(Server(Path(folder, "direct"), instances=_INSTANCES))
        direct = Target(kiwi.address, None)
        stores = {routing: stack.enter_context(_store(folder, routing)) for routing in Routing}
        for target in (direct, *stores.values()):
            _run(_WARM_UP, target)
        click.echo(
            "| Command | Connections | Pipeline | Routing | Direct, per s | Routed, per s | Ratio "
            "| Median added, ms | Router CPU per request, µs |\n" + "|---" * 9 + "|",
            table,
        )
        for case in _CASES:
            click.echo("\n".join(_rows(case, direct, stores, rounds)), table)
        resident = max(store.router.memory_info().rss for store in stores.values())
        click.echo(f"\nThe larger router's resident memory: {resident / 2**20:.0f} MiB", table)


if __name__ == "__main__":
    main()
