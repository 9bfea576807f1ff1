"""What the router's own work costs an application: redis-py against a store, and against Valkey.

    .venv/bin/python -m benchmarks.corrections [--rounds N]

Each figure is the rounds' median, on one connection, under Kiwi routing with three instances.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import redis

from kiwi_sandbox.tools import find_engine
from tests.compatibility.valkey import valkey_server
from tests.support.routing import RoutedStore

Step = Callable[[redis.Redis], object]

_MIB = 1 << 20
_luck = random.Random(1)
_STRING = _luck.randbytes(64 * _MIB)
_FIELDS = {_luck.randbytes(16): _luck.randbytes(180) for _ in range(100_000)}
_SCORES = {member: _luck.random() * 1e9 for member in _FIELDS}


class Case(NamedTuple):
    name: str
    timed: Step
    before: Step = lambda client: None


def _transaction(client: redis.Redis) -> object:
    pipeline = client.pipeline()
    for number in range(5):
        pipeline.hset(f"user:{number}", "seen", 1).expire(f"user:{number}", 60)
    return pipeline.execute()


def _hash(client: redis.Redis) -> object:
    return client.hset("k", mapping=_FIELDS)


def _sets(client: redis.Redis) -> object:
    return client.sadd("a", *_FIELDS), client.sadd("b", *list(_FIELDS)[::2])


_CASES = [
    Case("`SET` with `EX`", lambda client: client.set("k", 1, ex=60)),
    Case("`SET` with `NX` and `EX`", lambda client: client.set("k", 1, nx=True, ex=60)),
    Case("`ZINCRBY`", lambda client: client.zincrby("k", 1, "m")),
    Case("`LMOVE`", lambda client: client.lmove("a", "b"), lambda client: client.rpush("a", 1)),
    Case("A transaction of 10 commands on 5 keys", _transaction),
    Case("`SET` of 64 MiB", lambda client: client.set("k", _STRING)),
    Case(
        "`GET` of 64 MiB", lambda client: client.get("k"), lambda client: client.set("k", _STRING)
    ),
    Case("`HSET` of 100,000 fields, 20 MB", _hash),
    Case("`HGETALL` of those", lambda client: client.hgetall("k"), _hash),
    Case(
        "`ZRANGE` of 100,000 with scores",
        lambda client: client.zrange("k", 0, -1, withscores=True),
        lambda client: client.zadd("k", _SCORES),
    ),
    Case("`SINTER` of 100,000 and 50,000", lambda client: client.sinter("a", "b"), _sets),
]


def _milliseconds(case: Case, client: redis.Redis) -> float:
    client.flushall()
    case.before(client)
    began = time.perf_counter()
    case.timed(client)
    return 1000 * (time.perf_counter() - began)


@click.command()
@click.option("--rounds", default=3, show_default=True)
def main(rounds: int) -> None:
    if not find_engine().is_real:
        raise click.UsageError("Put real Kiwi on PATH as `kiwi`.")
    with (
        tempfile.TemporaryDirectory() as folder,
        RoutedStore(folder, routing="Kiwi") as store,
        valkey_server(folder) as valkey,
    ):
        clients = [redis.Redis(*one, socket_timeout=120) for one in (store.address, valkey)]
        click.echo("| Call | A store, ms | Valkey, ms |\n|---|---|---|")
        for case in _CASES:
            runs = [[_milliseconds(case, client) for client in clients] for _ in range(rounds)]
            ours, theirs = map(statistics.median, zip(*runs, strict=True))
            click.echo(f"| {case.name} | {ours:,.0f} | {theirs:,.1f} |")
        status = Path(f"/proc/{store.router.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
        click.echo(f"\nThe router's resident memory peaked at {peak} MiB")


if __name__ == "__main__":
    main()
