"""A pipeline's commands overlap, and give what they would give one at a time."""

import random

import pytest

from tests.compatibility.valkey import valkey_server
from tests.support.engines import real_kiwi
from tests.support.routing import Wire, until

OK = b"+OK\r\n"


def draw(rng):
    """Few keys and members, so that commands share them in every way."""
    key, member = f"{rng.choice('abcdef')}", f"m{rng.randrange(12)}"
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
            ("ZRANGE", f"zset-{key}", 0, -1, "WITHSCORES"),
            ("DEL", f"{rng.choice(['list', 'hash', 'set'])}-{key}"),
        ]
    )


@pytest.mark.parametrize("seed", [1, 2])
def test_a_pipeline_gives_valkeys_replies(wire, tmp_path, seed):
    rng = random.Random(seed)
    commands = [draw(rng) for _ in range(1000)]
    with valkey_server(tmp_path) as address, Wire(address) as judge:
        for one in (wire, judge):
            one.send(*commands)
        for command in commands:
            assert wire.read() == judge.read(), command


@pytest.mark.parametrize(
    ("command", "in_flight", "last"),
    [
        (lambda number: ("SET", f"{{bar}}{number}", number), 10, OK),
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
