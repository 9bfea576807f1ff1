"""A pipeline's commands overlap, and give what they would give one at a time."""

import random

import pytest

from tests.compatibility.valkey import valkey_server
from tests.support.engines import real_kiwi
from tests.support.routing import Wire, until

OK = b"+OK\r\n"


def draw(rng, by_score):
    """Few keys and members, so that commands share them in every way."""
    key, member = f"{rng.choice('abcdef')}", f"m{rng.randrange(12)}"
    removal = ("ZREMRANGEBYSCORE", 0, rng.randrange(3)) if by_score else ("ZREM", member)
    return rng.choice(
        [
            *[("HSET", f"hash-{key}", member, rng.random())] * 3,
            *[(rng.choice(["LPUSH", "RPUSH", "RPUSH"]), f"list-{key}", member, "more")] * 3,
            *[("SADD", f"set-{key}", member)] * 2,
            ("ZADD", f"zset-{key}", rng.randrange(5), member),
            ("RPUSH", f"{rng.choice(['list', 'hash'])}-{key}", member),
            ("SET", member, rng.randrange(100)),
            ("INCR", member),
            ("GET", member),
            ("HGET", f"hash-{key}", member),
            ("LRANGE", f"list-{key}", 0, -1),
            ("LPOP", f"list-{key}"),
            ("LTRIM", f"list-{key}", rng.randrange(3), 5),
            (removal[0], f"zset-{key}", *removal[1:]),
            ("ZRANGE", f"zset-{key}", 0, -1, "WITHSCORES"),
            ("DEL", f"{rng.choice(['list', 'hash', 'set'])}-{key}"),
        ]
    )


@pytest.mark.parametrize(("seed", "by_score"), [(1, False), pytest.param(2, True, marks=real_kiwi)])
def test_a_pipeline_gives_valkeys_replies(wire, tmp_path, seed, by_score):
    rng = random.Random(seed)
    commands = [draw(rng, by_score) for _ in range(1000)]
    with valkey_server(tmp_path) as address, Wire(address) as judge:
        for one in (wire, judge):
            one.send(*commands)
        for command in commands:
            assert wire.read() == judge.read(), command


@pytest.mark.parametrize(
    ("command", "in_flight", "last"),
    [
        (lambda number: ("SET", f"{{bar}}{number}", number), 10, OK),
        pytest.param(
            lambda number: ("SETRANGE", f"{{bar}}{number}", 0, "x"), 10, b":1\r\n", marks=real_kiwi
        ),
        (lambda number: ("RPUSH", "bar", number), 1, b":10\r\n"),
    ],
)
def test_writes_reach_the_engine_together(store, wire, frozen, settled, command, in_flight, last):
    wire.send(*[("GET", f"{{bar}}{number}") for number in range(10)])  # opens ten connections
    assert [wire.read() for _ in range(10)] == [b"$-1\r\n"] * 10
    until(lambda: store.control.status().engine_connections[0] >= 10)
    with frozen(0):
        wire.send(*map(command, range(10)))
        settled(requests_in_flight=in_flight)
    assert [wire.read() for _ in range(10)][-1] == last


def test_nobody_sees_a_later_write_without_an_earlier_one(store, connect, frozen, settled):
    writer, reader = connect(), connect()
    with frozen(0):
        writer.send(("SET", "bar", "first"), ("SET", "foo", "second"))
        until(lambda: store.ask_engine(2, "GET", "foo") == b"$6\r\nsecond\r\n")
        reader.send(("GET", "foo"))
        settled(requests_waiting=1)
    assert (reader.value("PING"), reader.read()) == (b"second", b"+PONG\r\n")
    assert (writer.read(), writer.read(), reader.value("GET", "bar")) == (OK, OK, b"first")


def test_no_scan_sees_a_later_key_without_an_earlier_one(connect):
    writer, scanner = connect(), connect()
    for _ in range(5):
        writer.ask("FLUSHALL")
        first, second, busy = "{bar}first", "{bar}second", "{bar}busy"
        writer.send(*[("SET", busy, 1)] * 3, ("MSET", busy, 1, first, 1), ("SET", second, 1))
        found = []
        while first.encode() not in found:
            assert second.encode() not in found
            _, found = scanner.value("SCAN", 0, "COUNT", 100)
        assert [writer.read() for _ in range(5)] == [OK] * 5


def test_a_request_does_not_wait_for_the_engine_of_a_later_one(store, wire):
    store.route(wait_seconds=0.5)
    store.control.hold([1])
    wire.send(("SET", store.key_on(0), 1), ("SET", store.key_on(1), 1))
    assert wire.read() == OK
    assert wire.read().startswith(b"-TRYAGAIN")


def test_one_of_several_commands_waits_no_longer_than_a_lone_one(store, connect, frozen, settled):
    store.restart(0)  # which ends the connections that it has
    store.route(engine_connections=1, wait_seconds=0.5)
    stuck, wire = connect(), connect()
    keys = store.key_on(0), store.key_on(1)
    wire.ask("MGET", *keys)
    with frozen(0):
        stuck.send(("GET", store.key_on(0, "other")))
        settled(requests_in_flight=1)
        wire.send(*[("SET", key, 1) for key in keys])
        assert wire.read().startswith(b"-TRYAGAIN")
        assert wire.read() == OK


def test_a_job_that_is_getting_on_does_not_count_as_waiting(store, wire):
    for engine in range(3):
        store.restart(engine)
    store.route(engine_connections=4, wait_seconds=0.5)
    unions = [("SUNION", *(f"{union}:{key}" for key in range(250))) for union in range(8)]
    wire.send(*unions)
    assert [wire.read() for _ in unions] == [b"*0\r\n"] * len(unions)


def test_a_write_does_not_pass_a_read_that_must_be_asked_again(store, wire):
    value = b"x" * 400_000
    wire.ask("MSET", *(word for number in range(6) for word in (number, value)))
    store.route(reply_bytes=1 << 20)
    wire.send(*[one for number in range(6) for one in [("GET", number), ("APPEND", number, "!")]])
    for _ in range(6):
        assert (wire.read(), wire.read()) == (b"$400000\r\n%b\r\n" % value, b":400001\r\n")


def test_a_key_that_expires_among_its_fields_keeps_only_the_last_of_them(wire):
    for milliseconds in range(5, 125, 8):
        wire.send(("DEL", "bar"), ("HSET", "bar", -1, ""), ("PEXPIRE", "bar", milliseconds))
        assert [wire.read() for _ in range(3)][-1] == b":1\r\n"
        wire.send(*[("HSET", "bar", number, "") for number in range(15)])
        assert [wire.read() for _ in range(15)] == [b":1\r\n"] * 15
        kept = sorted(map(int, wire.value("HKEYS", "bar")))
        assert kept == list(range(15 - len(kept), 15))


@real_kiwi
def test_a_write_is_not_refused_for_the_size_of_an_earlier_read(store, wire):
    wire.ask("SET", "large", b"x" * 900_000)
    wire.ask("RPUSH", "list", b"x" * 300_000, "b")
    store.route(reply_bytes=1 << 20)
    wire.send(("GET", "large"), ("GET", "small"), ("LINSERT", "list", "AFTER", "b", "c"))
    assert [wire.read() for _ in range(3)][-1] == b":3\r\n"
