"""What the router's own work costs an application, in a store and in Valkey.

    .venv/bin/python -m benchmarks.corrections [--rounds N] [--only TEXT]...

All is on one connection, under Kiwi routing with three instances. A figure of redis-py is the
rounds' median. One of valkey-benchmark, which parses no reply into objects, is the mean of a run.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import click
import redis

from benchmarks.loads import Endpoint, send_for
from benchmarks.router import peak_mebibytes
from kiwi_sandbox.tools import find_engine
from tests.compatibility.valkey import valkey_server
from tests.support.routing import RoutedStore

Step = Callable[[redis.Redis], object]

_MIB = 1 << 20
_RUN_SECONDS = 0.2
_luck = random.Random(1)
_STRING = _luck.randbytes(64 * _MIB)
_FIELDS = {_luck.randbytes(16): _luck.randbytes(180) for _ in range(100_000)}
_HOURS = [f"hour:{number}" for number in range(24)]
_SCORES = {member: _luck.random() * 1e9 for member in _FIELDS}


def _nothing(client: redis.Redis) -> None:
    pass


class Case(NamedTuple):
    name: str
    timed: Step
    repeated: str | None  # the same for valkey-benchmark, which sends it many times
    before: Step = _nothing


def _transaction(client: redis.Redis) -> object:
    pipeline = client.pipeline()
    for number in range(5):
        pipeline.hset(f"user:{number}", "seen", 1).expire(f"user:{number}", 60)
    return pipeline.execute()


def _hash(client: redis.Redis) -> object:
    return client.hset("k", mapping=_FIELDS)


def _sets(client: redis.Redis) -> object:
    return client.sadd("a", *_FIELDS), client.sadd("b", *list(_FIELDS)[::2])


def _small(client: redis.Redis) -> object:
    client.set("string", 1)
    client.rpush("list", *range(10))
    client.sadd("set", *range(10))
    return client.zadd("zset", {str(number): number for number in range(10)})


def _hours(client: redis.Redis) -> object:
    return [client.zadd(key, {str(number): number for number in range(10)}) for key in _HOURS]


def _plain(command: str) -> Case:
    """On small keys. It must do the same work each time that it is repeated."""
    return Case(
        f"`{command.replace('__rand_int__', 'k')}`",
        lambda client: client.execute_command(*command.split()),
        command,
        _small,
    )


_TRANSACTION = " ; ".join(
    ["MULTI", *(f"HSET user:{one} seen 1 ; EXPIRE user:{one} 60" for one in range(5)), "EXEC"]
)
_CASES = [
    _plain("SET k 1"),  # needs no correction, for comparison
    _plain("SET k 1 EX 60"),
    _plain("SET __rand_int__ 1 NX EX 60"),
    _plain("GETEX string EX 60"),
    _plain("LRANGE list 0 4"),
    _plain("LTRIM list 0 99"),
    _plain("LMOVE list list LEFT RIGHT"),
    _plain("SREM set a a"),
    _plain("SCARD absent"),
    _plain("ZINCRBY zset 1 m"),
    _plain("ZRANGE zset 0 4 WITHSCORES"),
    _plain("ZREMRANGEBYRANK zset 0 -11"),
    _plain("ZUNIONSTORE union 2 zset set"),
    Case(
        "`ZUNIONSTORE` of 24 sorted sets of 10",
        lambda client: client.zunionstore("day", _HOURS),
        f"ZUNIONSTORE day 24 {' '.join(_HOURS)}",
        _hours,
    ),
    Case("A transaction of 10 commands on 5 keys", _transaction, _TRANSACTION),
    Case("`SET` of 64 MiB", lambda client: client.set("k", _STRING), None),
    Case(
        "`GET` of 64 MiB",
        lambda client: client.get("k"),
        "GET k",
        lambda client: client.set("k", _STRING),
    ),
    Case("`HSET` of 100,000 fields, 20 MB", _hash, None),
    Case(
        "`HGETALL` of 100,000 fields, 20 MB", lambda client: client.hgetall("k"), "HGETALL k", _hash
    ),
    Case(
        "`ZRANGE` of 100,000 with scores",
        lambda client: client.zrange("k", 0, -1, withscores=True),
        "ZRANGE k 0 -1 WITHSCORES",
        lambda client: client.zadd("k", _SCORES),
    ),
    Case(
        "`SINTER` of 100,000 and 50,000",
        lambda client: client.sinter("a", "b"),
        "SINTER a b",
        _sets,
    ),
]


def _milliseconds(case: Case, client: redis.Redis) -> float:
    began = time.perf_counter()
    case.timed(client)
    return 1000 * (time.perf_counter() - began)


def _cells(case: Case, address: tuple[str, int], rounds: int) -> tuple[str, str]:
    """Through redis-py, and through valkey-benchmark."""
    with redis.Redis(*address, socket_timeout=120) as client:
        runs = []
        for number in range(rounds):
            if number == 0 or case.before in (_small, _nothing):  # large keys are only read
                client.flushall()
                case.before(client)
            runs.append(_milliseconds(case, client))
    median = f"{statistics.median(runs):,.2f}"
    if case.repeated is None:
        return median, ""
    commands = 1 + case.repeated.count(" ; ")
    options = "-c 1 -r 1000000000"
    run = send_for(Endpoint(address), options, case.repeated, _RUN_SECONDS, least=commands)
    return median, f"{1000 * commands / run.rate:,.2f}"


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--only", multiple=True, metavar="TEXT", help="Cases with this in their names.")
def main(rounds: int, only: tuple[str, ...]) -> None:
    cases = [case for case in _CASES if any(text in case.name for text in only or [""])]
    if not cases:
        raise click.BadParameter("no case has that in its name.", param_hint="--only")
    if not find_engine().is_real:
        raise click.UsageError("Put real Kiwi on PATH as `kiwi`.")
    with (
        tempfile.TemporaryDirectory() as folder,
        RoutedStore(folder, routing="Kiwi") as store,
        valkey_server(folder) as valkey,
    ):
        click.echo(
            "| Milliseconds | A store, redis-py | A store, valkey-benchmark "
            "| Valkey, redis-py | Valkey, valkey-benchmark |\n" + "|---" * 5 + "|"
        )
        for case in cases:
            cells = [cell for one in (store.address, valkey) for cell in _cells(case, one, rounds)]
            click.echo(f"| {' | '.join([case.name, *cells])} |")
        peak = peak_mebibytes(store.router.process.pid)
        click.echo(f"\nThe router's resident memory peaked at {peak} MiB")


if __name__ == "__main__":
    main()
