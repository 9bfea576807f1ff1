"""Stores beside a direct connection to Kiwi, Kvrocks and Valkey, under the same loads.

    .venv/bin/python -m benchmarks.router [--target NAME]... [--load NAME]... [--command NAME]...

The servers run one after another, and share the machine with the load. Under Kiwi routing a store
has 3 instances. Kvrocks has its default settings, and Valkey keeps nothing on disk.

Values have 100 bytes, and 10kB is SETs and GETs of 10,000. The mix is GET, LPUSH, SADD and ZADD.
A pipeline interleaves the commands. Otherwise they take turns, since valkey-benchmark can only
interleave them by pipelining.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import loads
from benchmarks.loads import KEYS, Endpoint, Latency, LoadError, Throughput
from benchmarks.peers import Kvrocks, Peer, Valkey
from kiwi_model.topology.model import Routing
from kiwi_sandbox.tools import find_engine
from kiwi_sidecar.limits import allow_many_files
from tests.support.certificates import Issued
from tests.support.engines import HOST, Server, free_port
from tests.support.serving import is_listening, serving, wait_until
from tests.support.volumes import kiwi_store

SECONDS = 0.5  # with more, all cases together take over five minutes
DIRECT, DEFAULT, ARRIVALS = "direct", "default", "arrivals"
_INSTANCES = 3
_ARRIVAL_RATE = 500
_ARRIVALS_LONGER = 5  # so that a p99 rests on more than a few requests
_MOST_DIRECT = 990  # Kiwi serves 1,000, and may still count some that have just closed


class Load(NamedTuple):
    connections: int
    pipeline: int = 1

    def __str__(self) -> str:
        return f"{self.connections:,}" + (f", pipelines of {self.pipeline}" * (self.pipeline > 1))


class Workload(NamedTuple):
    commands: tuple[str, ...]
    value_bytes: int = 100
    keys: int = KEYS
    filling: str | None = None  # run for each key first, so that reads find values

    @property
    def options(self) -> str:
        return f"-r {self.keys} -d {self.value_bytes}"


class Running(NamedTuple):
    endpoint: Endpoint
    router_pid: int | None = None
    most_connections: int = sys.maxsize


LOADS = {str(count): Load(count) for count in (1, 10, 50, 200, 1000)} | {"pipeline": Load(1, 100)}
_GET, _SET = "GET key:__rand_int__", "SET key:__rand_int__ __data__"
_SET_LARGE = "SET large:__rand_int__ __data__"
_STRINGS = Workload((_GET,), filling=_SET)
_OTHER_TYPES = (
    "LPUSH list:__rand_int__ __data__",
    "SADD set:__rand_int__ __rand_int__",
    "ZADD zset:__rand_int__ __rand_int__ __rand_int__",
)
# The large values come last, since the compactions that they cause would slow the others.
WORKLOADS = {
    "GET": _STRINGS,
    "SET": Workload((_SET,)),
    "HSET": Workload(("HSET hash:__rand_int__ field __data__",)),
    "mix": Workload((_GET, *_OTHER_TYPES), filling=_SET),
    "10kB": Workload((_SET_LARGE, "GET large:__rand_int__"), 10_000, 2000, _SET_LARGE),
}


@contextmanager
def _direct(folder: Path) -> Iterator[Running]:
    with Server(folder / "data", instances=_INSTANCES) as kiwi:
        yield Running(Endpoint(kiwi.address, (kiwi.process.pid,)), most_connections=_MOST_DIRECT)


@contextmanager
def _store(routing: Routing, instances: int, *options: str, folder: Path) -> Iterator[Running]:
    volume = folder / "volume"
    kiwi_store("init", volume, "--instances", instances, "--routing", routing)
    with (
        redirect_stdout(sys.stderr),  # the store prints its log as it ends
        serving(volume, instances, routing=routing, options=options) as service,
    ):
        router = service.router_pid
        yield Running(Endpoint(service.address, (router, *service.engine_pids.values())), router)


@contextmanager
def _store_with_tls(folder: Path) -> Iterator[Running]:
    authority = Issued()
    chain, key = Issued(authority).write(folder)
    options = f"--tls-cert={chain}", f"--tls-key={key}"
    with _store(Routing.KIWI, _INSTANCES, *options, folder=folder) as store:
        trusted, _ = authority.write(folder, "authority")
        yield store._replace(endpoint=store.endpoint._replace(authority=trusted))


@contextmanager
def _peer(kind: type[Peer], *options: str, folder: Path) -> Iterator[Running]:
    address = HOST, free_port()
    command = [kind.path(), "--bind", HOST, "--port", str(address[1]), "--dir", folder, *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(address), kind.name)
            yield Running(Endpoint(address, (process.pid,)))
        finally:
            process.kill()


TARGETS = {
    DIRECT: _direct,
    DEFAULT: partial(_store, Routing.KIWI, _INSTANCES),
    "tls": _store_with_tls,
    "lifted": partial(_store, Routing.KIWI, _INSTANCES, "--latency-cpu=1000"),
    "zero": partial(_store, Routing.KIWI, _INSTANCES, "--latency-cpu=0"),
    "redis-3": partial(_store, Routing.REDIS, _INSTANCES),
    "redis-12": partial(_store, Routing.REDIS, 12),
    "kvrocks": partial(_peer, Kvrocks),
    "valkey": partial(_peer, Valkey, "--save", ""),
}


class Cell(NamedTuple):
    value: float | None  # None if the load failed
    text: str


@dataclass
class Table:
    title: str
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)  # by case, then by target

    def put(self, case: str, target: str, cell: Cell) -> None:
        self.rows.setdefault(case, {})[target] = cell

    def ratio(self, case: str, target: str) -> float | None:
        own, direct = (self.rows[case].get(one, Cell(None, "")).value for one in (target, DIRECT))
        return own / direct if own and direct else None

    def texts(self, case: str) -> dict[str, str]:
        def text(target: str, cell: Cell) -> str:
            ratio = self.ratio(case, target) if target != DIRECT else None
            return cell.text + (f", {ratio:,.{2 if ratio >= 0.1 else 3}f}x" if ratio else "")

        return {target: text(target, cell) for target, cell in self.rows[case].items()}

    def markdown(self) -> str:
        targets = list(next(iter(self.rows.values())))
        lines = [["Case", *targets], ["---"] * (1 + len(targets))]
        lines += [[case, *self.texts(case).values()] for case in self.rows]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Tables(NamedTuple):
    rates: Table
    latencies: Table
    memory: Table


def peak_mebibytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) >> 10


def _throughput(
    server: Running, workload: Workload, load: Load, seconds: float, rates: dict[str, float]
) -> Throughput:
    """`rates` has each command's under the load before, which saves trial runs."""
    connections, commands = min(load.connections, server.most_connections), workload.commands
    options = f"{workload.options} -c {connections}"
    if load.pipeline > 1:
        options += f" -P {load.pipeline // len(commands)}"
        commands = (" ; ".join(commands),)
        rates = {}
    send = partial(loads.send_for, server.endpoint, options, least=connections * load.pipeline)
    parts = {one: send(one, seconds / len(commands), guess=rates.get(one, 0)) for one in commands}
    rates.update((command, part.rate) for command, part in parts.items())
    return loads.in_equal_numbers(list(parts.values()))


def _attempt(case: str, take: Callable[[], Throughput | Latency]) -> Throughput | Latency | None:
    try:
        return take()
    except (LoadError, OSError) as error:
        click.echo(f"{case} failed: {error}", err=True)
        return None


def _measure_one(
    target: str,
    server: Running,
    load_names: Sequence[str],
    commands: Sequence[str],
    seconds: float,
    tables: Tables,
) -> None:
    failed, filled = Cell(None, "failed"), set()

    def fill(workload: Workload) -> None:
        if workload.filling and workload.filling not in filled:
            options = f"{workload.options} --sequential -c 200"
            loads.send(server.endpoint, options, workload.filling, workload.keys)
            filled.add(workload.filling)

    if ARRIVALS in load_names:
        fill(_STRINGS)
        length = seconds * _ARRIVALS_LONGER
        take = partial(loads.random_arrivals, server.endpoint, _ARRIVAL_RATE, length)
        seen = _attempt(f"{target}, {ARRIVALS}", take)
        for index, case in enumerate(("p50", "p99")):
            cell = seen and Cell(seen[index], f"{seen[index]:.2f} ({seen.cores:.2f})")
            tables.latencies.put(case, target, cell or failed)
    for name in commands:
        workload, rates = WORKLOADS[name], {}
        for load in (LOADS[one] for one in load_names if one != ARRIVALS):
            fill(workload)
            case = f"{name}, {load}"
            take = partial(_throughput, server, workload, load, seconds, rates)
            seen = _attempt(f"{target}, {case}", take)
            cell = seen and Cell(seen.rate, f"{seen.rate:,.0f} ({seen.cores:.2f})")
            tables.rates.put(case, target, cell or failed)
            if server.router_pid and load == LOADS["1000"]:
                peak = peak_mebibytes(server.router_pid)
                tables.memory.put(case, target, Cell(peak, f"{peak} MiB"))


def measure(
    targets: Sequence[str], load_names: Sequence[str], commands: Sequence[str], seconds: float
) -> Tables:
    allow_many_files()
    legend = "(cores that the server used), and the ratio to direct"
    tables = Tables(
        Table(f"Commands a second by connections {legend}, which has at most {_MOST_DIRECT}"),
        Table(f"Milliseconds at {_ARRIVAL_RATE} random GETs a second {legend}"),
        Table("The router's peak resident memory, from its start to the end of each case"),
    )
    for target in targets:
        with (
            tempfile.TemporaryDirectory(prefix="bench-") as folder,
            TARGETS[target](folder=Path(folder)) as server,
        ):
            _measure_one(target, server, load_names, commands, seconds, tables)
    return tables


def _some_of(flag: str, name: str, choices: Sequence[str], meaning: str) -> Callable:
    return click.option(
        flag,
        name,
        type=click.Choice(choices, case_sensitive=False),
        multiple=True,
        callback=lambda _, __, given: [one for one in choices if one in (given or choices)],
        help=f"{meaning} May be repeated. [default: all]",
    )


@click.command(help=__doc__)
@_some_of(
    "--target", "targets", [*TARGETS], "default, lifted and zero are values of --latency-cpu."
)
@_some_of("--load", "load_names", [*LOADS, ARRIVALS], "A number is that of the connections.")
@_some_of("--command", "commands", [*WORKLOADS], "Random arrivals are always GETs.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0.01),
    default=SECONDS,
    show_default=True,
    help=f"Of each case. Random arrivals take {_ARRIVALS_LONGER} times as long.",
)
def main(targets: list[str], load_names: list[str], commands: list[str], seconds: float) -> None:
    if not find_engine().is_real:
        raise click.UsageError("Put real Kiwi on PATH as `kiwi`.")
    tables = measure(targets, load_names, commands, seconds)
    click.echo("\n".join(table.markdown() for table in tables if table.rows), nl=False)


if __name__ == "__main__":
    main()
