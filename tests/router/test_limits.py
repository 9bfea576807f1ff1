import contextlib
import socket

import psutil
import pytest

from tests.support.engines import real_kiwi
from tests.support.routing import until

OK = b"+OK\r\n"
MIB = 1 << 20


def pairs(count, size, tag=b"bar"):
    return [word for number in range(count) for word in (b"{%b}%d" % (tag, number), b"x" * size)]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"*2\r\n$3\r\nGET\r\n$67108865\r\n", b"at most 67108864 bytes"),
        (b"*4000000000\r\n", b"over 65535 words"),
        (b"*2\r\n*4000000000\r\n", b"no nesting"),
        (b"*2\r\n$3\r\nGET\r\n:1\r\n", b"bulk strings"),
        (b"GET " + b"k" * 70_000, b"inline command is over 65536 bytes"),
    ],
    ids=["size", "words", "nesting", "type", "inline"],
)
def test_a_request_past_a_limit_ends_its_connection_with_the_cause(wire, sent, cause):
    wire.send(("SET", "k", "v"), sent)
    assert wire.read() == OK
    assert cause in wire.read()
    assert wire.read() == b""


@pytest.mark.parametrize("start", [("MSET", "foo", "half"), ("HSET", "foo")])
def test_a_command_that_kiwi_cannot_read_is_refused_whole(wire, start):
    assert b"so many words and bytes; it was not run" in wire.ask(*start, *pairs(12_000, 100))
    assert wire.ask("KEYS", "*") == b"*0\r\n"


@real_kiwi
@pytest.mark.parametrize(
    ("taken", "refused", "size"),
    [(5500, 6000, 100), pytest.param(600, 660, 10_000, marks=pytest.mark.slow)],
)
def test_the_limit_on_words_and_bytes_is_kiwis_for_each_engine(store, wire, taken, refused, size):
    assert wire.ask("MSET", *pairs(taken, size), *pairs(taken, size, b"foo")) == OK
    assert b"it was not run" in wire.ask("MSET", *pairs(refused, size))
    with contextlib.suppress(ConnectionError):
        assert store.ask_engine(0, "MSET", *pairs(refused, size)) == b""


def test_a_client_that_is_still_sending_gets_to_read_the_error(store, wire, connect):
    store.route(request_bytes=MIB)
    assert b"at most 1048576 bytes" in wire.ask("SET", "k", b"x" * (20 * MIB))
    assert connect().ask("EXISTS", "k") == b":0\r\n"


def test_requests_are_small_until_the_login(store, connect):
    store.route(password="p")
    large = ("SET", "k", b"x" * 20_000)
    assert connect().ask(*large).startswith(b"-NOAUTH a request before AUTH may have at most 16384")
    wire = connect()
    wire.send(("AUTH", "p"), large)
    assert (wire.read(), wire.read()) == (OK, OK)


def test_when_full_those_who_have_not_logged_in_make_room(store, connect):
    store.route(password="p", clients=2)
    member, stranger = connect(), connect()
    assert (member.ask("AUTH", "p"), stranger.ask("PING")) == (OK, b"+PONG\r\n")
    assert connect().ask("AUTH", "p") == OK
    full = b"-ERR max number of clients reached\r\n"
    assert (stranger.read(), stranger.read(), connect().read()) == (full, b"", full)
    assert member.ask("SET", "k", "v") == OK


def test_a_client_that_does_not_read_costs_little_and_loses_nothing(store, wire, connect):
    value, count = b"x" * (MIB // 4), 400
    wire.ask("SET", "k", value)
    store.route(buffered_bytes=32 * MIB)
    wire.send(*[("GET", "k")] * count)
    other = connect()
    for _ in range(20):
        assert other.ask("STRLEN", "k") == b":262144\r\n"
    assert store.control.hold([0, 1, 2]).requests_in_flight == 0
    store.control.release()
    assert all(wire.read() == b"$262144\r\n%b\r\n" % value for _ in range(count))


def test_a_long_pipeline_may_be_sent_before_any_of_it_is_read(wire):
    word, count = b"x" * 50_000, 500
    wire.send(*[("ECHO", word)] * count)
    assert all(wire.read() == b"$50000\r\n%b\r\n" % word for _ in range(count))


def test_past_the_memory_limit_the_largest_holder_goes(store, connect):
    store.route(buffered_bytes=8 * MIB)
    modest, hoarder = connect(), connect()
    modest.send(b"*2\r\n$4\r\nECHO\r\n$1000\r\n" + b"x" * 500)
    hoarder.send(b"*2\r\n$4\r\nECHO\r\n$60000000\r\n" + b"x" * (20 * MIB))
    assert b"clients hold over 8388608 bytes" in hoarder.read()
    modest.send(b"x" * 500 + b"\r\n")
    assert modest.read() == b"$1000\r\n%b\r\n" % (b"x" * 1000)


def test_a_stranger_who_floods_and_never_reads_is_made_to_stop(store, connect):
    store.route(password="p")
    router = psutil.Process(store.router.process.pid)
    before, stranger = router.memory_info().rss, connect()
    stranger.socket.settimeout(0.5)
    with pytest.raises(socket.timeout):
        for _ in range(1000):
            stranger.send(*[("PING", b"x" * 10_000)] * 100)
    assert router.memory_info().rss < before + 16 * MIB
    assert connect().ask("AUTH", "p") == OK


def test_a_strangers_pipeline_gets_less_of_the_router_than_a_members(store, connect):
    """Only the first request to reach the held instance may wait, which shows who got there."""
    store.route(password="p", waiting_requests=1)
    store.control.hold([0])
    stranger, member = connect(), connect()
    assert (stranger.ask("PING"), member.ask("AUTH", "p")) == (b"+PONG\r\n", OK)
    router = psutil.Process(store.router.process.pid)
    router.suspend()
    try:
        until(lambda: router.status() == psutil.STATUS_STOPPED)
        stranger.send(b"\n" * 1000, ("AUTH", "p"), ("INCR", "bar"))
        member.send(b"\n" * 2000, ("INCR", "bar"))
    finally:
        router.resume()
    assert stranger.read() == OK
    assert stranger.read().startswith(b"-TRYAGAIN")
    store.control.release()
    assert member.read() == b":1\r\n"


def test_a_request_that_waits_too_long_is_not_run(store, wire):
    store.route(wait_seconds=0.2)
    store.control.hold([0])
    assert wire.ask("MSET", "foo", "1", "bar", "1") == (
        b"-TRYAGAIN an instance did not serve within 0.2 seconds; the command was not run\r\n"
    )
    store.route(release=True)
    assert wire.ask("EXISTS", "foo", "bar") == b":0\r\n"


def test_only_so_many_requests_wait(store, connect, settled):
    store.route(waiting_requests=2)
    store.control.hold([0])
    first, second, third = connect(), connect(), connect()
    for wire in (first, second):
        wire.send(("INCR", "bar"))
    settled(requests_waiting=2)
    assert third.ask("INCR", "bar").startswith(b"-TRYAGAIN 2 requests are waiting")
    assert third.ask("MSET", "foo", "1") == OK
    store.control.release()
    assert {first.read(), second.read()} == {b":1\r\n", b":2\r\n"}


def test_more_readers_than_kiwi_takes_connections_are_all_served(store, connect):
    wires = [connect() for _ in range(40)]
    for wire in wires:
        wire.send(*[("GET", "bar")] * 128)
    for wire in wires:
        assert [wire.read() for _ in range(128)] == [b"$-1\r\n"] * 128
    engine = psutil.Process(store.servers[0].process.pid)
    assert 40 < len([one for one in engine.net_connections() if one.raddr]) <= 480


def test_a_hung_engine_does_not_use_up_the_connections_of_another(store, connect, frozen, settled):
    store.restart(0)
    store.restart(2)
    store.route(engine_connections=1)
    spanning, other = connect(), connect()
    with frozen(2):
        spanning.send(("MGET", "bar", "foo"))
        settled(requests_waiting=1)
        assert other.ask("SET", "{bar}other", "1") == OK
        until(lambda: store.control.status().down == (2,))
    assert spanning.read() == b"*2\r\n$-1\r\n$-1\r\n"
