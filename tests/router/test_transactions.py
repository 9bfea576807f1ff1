"""What the comparison with Valkey cannot show: other clients, time, switches and kills."""

import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
import redis

from kiwi_model.refusal import Refusal
from tests.support.engines import real_kiwi
from tests.support.routing import Wire, until

OK, QUEUED = b"+OK\r\n", b"+QUEUED\r\n"


def queue(wire, *commands):
    wire.send(("MULTI",), *commands)
    assert [wire.read() for _ in range(len(commands) + 1)] == [OK] + [QUEUED] * len(commands)


def test_nobody_sees_half_of_a_transaction(store, connect, frozen, settled):
    writer, reader, lister = connect(), connect(), connect()
    writer.ask("SET", "foo", "1")
    queue(writer, ("DEL", "foo"), ("SET", "bar", "2"), ("SET", "foo", "2"))
    with frozen(0):
        writer.send(("EXEC",))
        until(lambda: store.ask_engine(2, "EXISTS", "foo") == b":0\r\n")
        reader.send(("GET", "foo"))
        lister.send(("SCAN", 0))
        settled(requests_waiting=2)
    assert (writer.read(), reader.read()) == (b"*3\r\n:1\r\n+OK\r\n+OK\r\n", b"$1\r\n2\r\n")


def test_a_watch_is_broken_by_expiry_and_by_a_flush_of_its_key(wire, connect):
    other = connect()
    for prepare, disturb, is_broken in (
        (("SET", "k", "v", "PX", 300), lambda: time.sleep(0.35), True),
        (("SET", "k", "v"), lambda: other.ask("FLUSHALL"), True),
        (("DEL", "k"), lambda: other.ask("FLUSHALL"), False),
        (("SET", "k", "v"), lambda: other.ask("SETNX", "k", "w"), False),
    ):
        wire.ask(*prepare)
        wire.ask("WATCH", "k")
        if wire.ask("EXISTS", "k") == b":0\r\n" and "PX" in prepare:
            continue  # on a busy machine it expired before it was watched
        disturb()
        queue(wire, ("PING",))
        assert wire.ask("EXEC") == (b"*-1\r\n" if is_broken else b"*1\r\n+PONG\r\n")


@real_kiwi
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("ZADD k 0 m", "ZADD k CH 1.5 m 0 m"),
        ("SET k 1", "INCRBYFLOAT k 0"),
        ("HSET k f 1", "HINCRBYFLOAT k f 0"),
    ],
)
def test_a_write_that_ends_with_the_same_value_breaks_a_watch(wire, connect, first, then):
    wire.ask(*first.split())
    wire.ask("WATCH", "k")
    connect().ask(*then.split())
    queue(wire, ("PING",))
    assert wire.ask("EXEC") == b"*-1\r\n"


def test_a_counter_that_expires_meanwhile_is_never_left_without_its_expiry(store):
    with redis.Redis(*store.address) as client:
        windows = 0
        while windows < 6:
            limiter = client.pipeline().set("n", 0, px=700, nx=True).incr("n").pttl("n")
            is_new, _, left = limiter.execute()
            assert left != -1
            windows += bool(is_new)


def test_a_transaction_that_has_begun_outlives_its_client_and_a_switch(store, wire, connect):
    queue(wire, *[("APPEND", "foo", "x")] * 150)
    wire.send(("EXEC",))
    until(lambda: store.ask_engine(2, "STRLEN", "foo") != b":0\r\n")
    wire.close()
    store.control.hold([2])
    store.restart(2)
    store.route(release=True)
    assert connect().ask("STRLEN", "foo") == b":150\r\n"


def test_a_kill_leaves_each_key_with_its_first_commands_and_says_so(store, wire, frozen):
    queue(wire, *[("RPUSH", key, number) for number in range(2000) for key in ("foo", "bar")])
    wire.send(("EXEC",))
    until(lambda: store.ask_engine(2, "LLEN", "foo") != b":0\r\n")
    with frozen(2):
        time.sleep(0.3)  # so that a write is in flight
        store.restart(2, signal.SIGKILL)
    store.route()
    assert wire.read().startswith(b"-ERR the outcome is unknown")
    for key in ("foo", "bar"):
        elements = wire.value("LRANGE", key, 0, -1)
        assert 0 < len(elements) < 2000
        assert elements == [b"%d" % number for number in range(len(elements))]


@pytest.mark.parametrize(
    ("command", "read"),
    [
        (("ZINCRBY", "k", "0.25", "m"), ("ZSCORE", "k", "m")),
        (("HINCRBYFLOAT", "k", "f", "0.25"), ("HGET", "k", "f")),
        pytest.param(("INCRBYFLOAT", "k", "0.25"), ("GET", "k"), marks=real_kiwi),
    ],
    ids=lambda words: words[0],
)
def test_changes_that_are_made_together_each_get_their_own_result(store, wire, command, read):
    def add(_):
        with Wire(store.address) as own:
            return [Fraction(own.value(*command).decode()) for _ in range(5)]

    with ThreadPoolExecutor(40) as pool:
        results = sorted(result for some in pool.map(add, range(40)) for result in some)
    assert results == [Fraction(number, 4) for number in range(1, 201)]
    assert wire.value(*read) == b"50"


@pytest.mark.parametrize(
    ("setting_up", "commands", "reply"),
    [
        (("HSET", "foo", "f", 100), [("HINCRBYFLOAT", "foo", "f", 1)], b"$1\r\n1\r\n"),
        (("ZADD", "foo", 100, "m"), [("ZADD", "foo", "XX", "CH", 5, "m", 6, "n")], b":0\r\n"),
        (("SET", "foo", 100), [("GETEX", "foo", "EX", 1000)], b"$-1\r\n"),
        (
            ("SET", "foo", 100),
            [("MULTI",), ("GET", "foo"), ("INCR", "foo"), ("EXEC",)],
            b"*2\r\n$-1\r\n:1\r\n",
        ),
    ],
    ids=["field", "score", "string", "transaction"],
)
def test_what_was_read_before_a_hold_is_not_trusted_once_its_key_has_expired(
    store, wire, frozen, setting_up, commands, reply
):
    wire.ask(*setting_up)
    wire.ask("PEXPIRE", "foo", 1000)
    with frozen(2):
        wire.send(*commands)
        until(lambda: store.control.status().requests_in_flight)
        with pytest.raises(Refusal):
            store.control.hold([2], timeout_seconds=0)
    until(lambda: store.ask_engine(2, "EXISTS", "foo") == b":0\r\n")
    store.control.release()
    assert [wire.read() for _ in commands][-1] == reply


def test_a_client_that_leaves_does_not_take_the_changes_of_others_with_it(
    store, connect, frozen, settled
):
    leaver, *others = (connect() for _ in range(3))
    with frozen(2):
        leaver.send(("ZINCRBY", "foo", 100, "m"))
        until(lambda: store.control.status().requests_in_flight)
        for wire in others:
            wire.send(("ZINCRBY", "foo", 1, "m"))
        until(lambda: store.control.status().requests_waiting >= 2)
        leaver.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        leaver.close()
        time.sleep(0.3)
    assert {wire.read() for wire in others} == {b"$1\r\n1\r\n", b"$1\r\n2\r\n"}


def test_a_scan_that_waits_for_an_engine_holds_up_no_transaction(store, connect, settled):
    scanner, writer = connect(), connect()
    store.control.hold([0])
    scanner.send(("SCAN", 0))
    settled(requests_waiting=1)
    queue(writer, ("DEL", "foo"), ("SET", "foo", "1"))
    assert writer.ask("EXEC") == b"*2\r\n:0\r\n+OK\r\n"
    assert store.control.status().held == (0,)
