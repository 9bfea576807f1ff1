import socket

import psutil
import pytest

from tests.support.routing import until

OK = b"+OK\r\n"
MIB = 1 << 20


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"*2\r\n$3\r\nGET\r\n$83886081\r\n", b"at most 83886080 bytes"),
        (b"*4000000000\r\n", b"over 1048576 words"),
        (b"*2\r\n*4000000000\r\n", b"no nesting"),
        (b"*2\r\n$3\r\nGET\r\n:1\r\n", b"bulk strings"),
        (b'GET "k\r\n', b"unbalanced quotes"),
        (b"GET " + b"k" * 70_000, b"inline command is over 65536 bytes"),
    ],
    ids=["size", "words", "nesting", "type", "quotes", "inline"],
)
def test_a_request_past_a_limit_ends_its_connection_with_the_cause(wire, sent, cause):
    wire.send(("SET", "k", "v"), sent)
    assert wire.read() == OK
    assert cause in wire.read()
    assert wire.read() == b""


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
    store.route(password="p")
    stranger, member = connect(), connect()
    assert (stranger.ask("PING"), member.ask("AUTH", "p")) == (b"+PONG\r\n", OK)
    router = psutil.Process(store.router.process.pid)
    router.suspend()
    try:
        until(lambda: router.status() == psutil.STATUS_STOPPED)
        stranger.send(b"\n" * 1000, ("AUTH", "p"), ("GETSET", "bar", "stranger"))
        member.send(b"\n" * 2000, ("GETSET", "bar", "member"))
    finally:
        router.resume()
    assert (stranger.read(), stranger.read()) == (OK, b"$6\r\nmember\r\n")


def test_a_request_that_waits_too_long_is_not_run(store, wire):
    store.route(wait_seconds=0.2)
    store.control.hold([0])
    assert wire.ask("MSET", "foo", "1", "bar", "1") == (
        b"-TRYAGAIN an engine or a key was not free within 0.2 seconds; the command was not run\r\n"
    )
    store.route(release=True)
    assert wire.ask("EXISTS", "foo", "bar") == b":0\r\n"


def test_a_transaction_past_its_limit_is_aborted_and_let_go(store, wire):
    store.route(buffered_bytes=8 * MIB)
    wire.send(("MULTI",), *[("SET", "k", b"x" * MIB)] * 20, ("EXEC",))
    replies = [wire.read() for _ in range(22)]
    assert replies[4].startswith(b"-ERR a transaction may take at most 4194304 bytes")
    assert replies[-1].startswith(b"-EXECABORT")
    assert wire.ask("EXISTS", "k") == b":0\r\n"


def test_watched_keys_count_towards_the_memory_limit(store, wire):
    store.route(buffered_bytes=MIB)
    replies = (wire.ask("WATCH", b"%d" % number + b"k" * 100_000) for number in range(30))
    assert b"clients hold over" in next(reply for reply in replies if reply != OK)


def test_a_reply_past_its_limit_is_refused_and_nothing_is_removed(store, wire):
    value = b"x" * 100_000
    wire.ask("RPUSH", "list", *[value] * 20)
    wire.ask("SET", "k", value * 20)
    wire.ask("SET", "small", value)
    wire.ask("SADD", "set", *(b"%d" % number + value for number in range(15)))
    store.route(reply_bytes=MIB)
    for command in (
        ("SUNION", "set"),
        ("LRANGE", "list", 0, -1),
        ("LPOP", "list", 20),
        ("GET", "k"),
        ("GETDEL", "k"),
        ("SET", "k", "v", "GET"),
        ("MGET", *["small"] * 50_000),
    ):
        assert b"a reply may have at most 1048576 bytes" in wire.ask(*command)[:200]
    assert (wire.value("LLEN", "list"), wire.value("STRLEN", "k")) == (20, 2_000_000)


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("SUNIONSTORE new k absent", "SCARD"),
        ("SDIFFSTORE new k absent", "SCARD"),
        ("ZUNIONSTORE new 1 k", "ZCARD"),
        ("RENAME k new", "SCARD"),
    ],
)
def test_a_command_works_on_members_of_twice_a_replys_limit(store, wire, command, count):
    def run_on(members):
        wire.ask("DEL", "k", "new")
        wire.ask("SADD", "k", *(b"%01000d" % number for number in range(members)))
        return wire.ask(*command.split())

    store.route(reply_bytes=2 * MIB)
    run_on(3500)
    assert wire.value(count, "new") == 3500
    assert b"may have at most 2097152 bytes" in run_on(4000)
    assert (wire.value("SCARD", "k"), wire.value("EXISTS", "new")) == (4000, 0)


def test_pipelined_reads_that_do_not_fit_together_are_run_in_turn(store, wire):
    value = b"x" * 400_000
    wire.ask("SET", "k", value)
    store.route(reply_bytes=MIB)
    wire.send(("INCR", "n"), *[("GET", "k")] * 12, ("INCR", "n"))
    expected = [b":1\r\n", *[b"$400000\r\n%b\r\n" % value] * 12, b":2\r\n"]
    assert [wire.read() for _ in expected] == expected


def test_more_readers_than_kiwi_takes_connections_are_all_served(store, connect):
    wires = [connect() for _ in range(40)]
    for wire in wires:
        wire.send(*[("GET", "bar")] * 128)
    for wire in wires:
        assert [wire.read() for _ in range(128)] == [b"$-1\r\n"] * 128
    engine = psutil.Process(store.servers[0].process.pid)
    assert 40 < len([one for one in engine.net_connections() if one.raddr]) <= 480 + 99


def test_a_hung_engine_does_not_use_up_the_connections_of_another(store, connect, frozen):
    store.restart(0)
    store.restart(2)
    store.route(engine_connections=1)
    spanning, other = connect(), connect()
    spanning.ask("MGET", "bar", "foo")
    with frozen(2):
        spanning.send(("MGET", "bar", "foo"))
        until(lambda: store.control.status().requests_in_flight)
        assert other.ask("SET", "{bar}other", "1") == OK
    assert spanning.read() == b"*2\r\n$-1\r\n$-1\r\n"


def test_pipelined_writes_are_not_refused_for_the_replies_of_their_neighbours(store, wire):
    keys, value = [f"k{number}" for number in range(6)], b"x" * 400_000
    for key in keys:
        wire.ask("SET", key, value)
    store.route(reply_bytes=MIB)
    wire.send(*[("GETDEL", key) for key in keys])
    assert all(wire.read() == b"$400000\r\n%b\r\n" % value for _ in keys)


def test_a_client_can_be_dropped_for_the_command_that_it_is_queueing(store, connect):
    store.route(buffered_bytes=4 * MIB)
    for wire, count in ((connect(), 10), (connect(), 10), (last := connect(), 15)):
        wire.send(("MULTI",), *[("DEL", *"k" * 1000)] * count)
        replies = [wire.read() for _ in range(count + 1)]
    assert any(b"clients hold over" in reply for reply in replies)
    assert last.read() == b""
    assert "Traceback" not in store.router.output


@pytest.mark.parametrize(
    "command",
    [
        ("SSCAN", "k", 0, "MATCH", "?" * 1025),
        ("CONFIG", "GET", *"x" * 33),
        ("COMMAND", "INFO", *"x" * 1001),
    ],
    ids=lambda words: words[0],
)
def test_work_that_would_stop_all_clients_is_refused(wire, command):
    assert b"at most" in wire.ask(*command)
