from concurrent.futures import ThreadPoolExecutor

import hiredis
import pytest

from kiwi_model.command_names import ACCEPTED
from kiwi_sidecar.router.commands.table import COMMANDS
from tests.support.routing import Wire

OK = b"+OK\r\n"


def test_the_operator_and_the_router_know_the_same_commands():
    assert set(COMMANDS) == ACCEPTED


@pytest.mark.parametrize("spelling", ["FLUSHALL", "flushall", "FlushAll"])
def test_a_disabled_command_is_refused_and_aborts_its_transaction(store, wire, spelling):
    wire.ask("SET", "k", "v")
    store.route(disabled=[spelling, "GET"])
    refusal = b"-ERR FLUSHALL is disabled on this store\r\n"
    wire.send(("flushALL",), ("MULTI",), ("DEL", "k"), ("FLUSHALL",), ("EXEC",))
    assert [wire.read() for _ in range(4)] == [refusal, OK, b"+QUEUED\r\n", refusal]
    assert wire.read().startswith(b"-EXECABORT")
    wire.send(("STRLEN", "k"), ("GET", "k"))
    assert (wire.read(), wire.read()) == (b":1\r\n", b"-ERR GET is disabled on this store\r\n")
    assert wire.value("GETDEL", "k") == b"v"
    assert wire.value("COMMAND", "INFO", "flushall") == [None]


def test_a_key_that_an_error_quotes_gives_nobody_a_second_reply(store, wire, connect):
    key = b"{bar}" + b"\r\n+forged\r\n" * 30_000
    assert wire.ask("SCARD", key) == b":0\r\n"
    assert connect().ask("GET", "bar") == wire.ask("GET", "bar") == b"$-1\r\n"
    assert (
        wire.ask("no\r\nsuch") == b"-ERR unknown command 'no  such', with args beginning with: \r\n"
    )


def test_reads_see_the_writes_before_them_and_none_after(store, wire):
    keys = [store.key_on(number) for number in range(3)]
    rounds = range(1, 6)
    for number in rounds:
        wire.send(("INCR", keys[0]), ("MSET", keys[1], number, keys[2], number), ("PING",))
        wire.send(*[("GET", key) for key in keys * 3])
    for number in rounds:
        expected = [b":%d\r\n" % number, OK, b"+PONG\r\n"] + [b"$1\r\n%d\r\n" % number] * 9
        assert [wire.read() for _ in expected] == expected


def test_consecutive_reads_overlap_and_a_write_waits_for_them(store, wire, frozen, settled):
    wire.ask("GET", "bar")
    with frozen(0):
        wire.send(("GET", "bar"), ("GET", "foo"), ("SET", "foo", "1"), ("GET", "foo"))
        settled(requests_in_flight=1, requests_waiting=0)
        assert store.ask_engine(2, "GET", "foo") == b"$-1\r\n"
        store.ask_engine(2, "SET", "foo", "2")
    assert [wire.read() for _ in range(4)] == [b"$-1\r\n", b"$-1\r\n", OK, b"$1\r\n1\r\n"]


def test_half_of_an_mset_is_never_seen(store, connect, frozen, settled):
    writer, reader, other = connect(), connect(), connect()
    with frozen(0):
        writer.send(("MSET", "bar", "1", "foo", "1"))
        settled(requests_in_flight=1)
        reader.send(("GET", "foo"))
        settled(requests_waiting=1)
        store.route()
        assert other.ask("GET", "{foo}other") == b"$-1\r\n"
        settled(requests_waiting=1)
    assert (writer.read(), reader.read()) == (OK, b"$1\r\n1\r\n")


def test_concurrent_msets_never_mix(store):
    keys = [store.key_on(number) for number in range(3)]

    def write_and_read(number):
        with Wire(store.address) as wire:
            for _ in range(4):
                wire.ask("MSET", *(word for key in keys for word in (key, number)))
                yield len(set(wire.value("MGET", *keys)))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(list, map(write_and_read, range(8)))) == [[1] * 4] * 8


def test_the_parts_of_a_reply_keep_their_places_on_busy_connections(store, connect):
    store.restart(1)
    store.route(engine_connections=1)
    wires = [connect() for _ in range(3)]
    wires[0].ask("MSET", "bar", "bar", "c", "c", "foo", "foo")
    asked = [[b"c", b"foo"], [b"c", b"bar"], [b"foo", b"bar", b"c"]]
    for wire, keys in zip(wires, asked, strict=True):
        wire.send(*[("MGET", *keys)] * 4)
    for wire, keys in zip(wires, asked, strict=True):
        assert [wire.read() for _ in range(4)] == [hiredis.pack_command(tuple(keys))] * 4


def test_every_key_can_be_the_random_one(wire):
    keys = [b"c", b"foo", b"{foo}\xff"]
    wire.ask("MSET", *(word for key in keys for word in (key, 1)))
    assert {wire.value("RANDOMKEY") for _ in range(50)} == set(keys)
