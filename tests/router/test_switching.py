import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Refusal
from tests.support.routing import Wire, until

OK = b"+OK\r\n"
NULL = b"$-1\r\n"
FOO_SLOT = 12182


def give_slot(store, slot, instance):
    store.slot_map = store.slot_map[:slot] + bytes([instance]) + store.slot_map[slot + 1 :]


def scan_on(wire, cursor, *, pages=None):
    keys = []
    for _ in itertools.islice(itertools.count(), pages):
        cursor, page = wire.value("SCAN", cursor, "COUNT", 5)
        keys += page
        if cursor == b"0":
            break
    return cursor, keys


@pytest.fixture
def keys(wire):
    names = [b"key:%d" % number for number in range(60)]
    wire.ask("MSET", *(word for name in names for word in (name, "v")))
    return set(names)


def test_a_hold_returns_only_when_the_replies_in_flight_are_in(store, wire, frozen, settled):
    with frozen(0):
        wire.send(("SET", "bar", "1"))
        settled(requests_in_flight=1)
        assert store.control.hold([1]).held == (1,)
        with pytest.raises(Refusal, match="1 still owed") as refusal:
            store.control.hold([0], timeout_seconds=0.05)
        assert refusal.value.reason == RouterReason.NOT_DRAINED
        assert store.control.status().held == (0, 1)
    store.control.hold([0])
    assert store.ask_engine(0, "GET", "bar") == b"$1\r\n1\r\n"
    assert wire.read() == OK


def test_held_requests_go_by_the_table_of_their_release(store, connect, settled):
    single, spanning, bystander = connect(), connect(), connect()
    store.control.hold([1, 2])
    single.send(("SET", "foo", "1"))
    spanning.send(("MSET", "{foo}2", "2", "bar", "3"))
    settled(requests_waiting=2)
    assert bystander.ask("GET", "bar") == NULL
    assert b"redis_version" in bystander.ask("INFO")
    give_slot(store, FOO_SLOT, 1)
    assert store.route().requests_waiting == 2
    store.route(release=True)
    assert (single.read(), spanning.read()) == (OK, OK)
    counts = [store.ask_engine(number, "EXISTS", "foo", "{foo}2", "bar") for number in range(3)]
    assert counts == [b":1\r\n", b":2\r\n", b":0\r\n"]


def test_a_hold_that_nobody_ends_lapses_only_for_engines_that_run(store, connect, settled):
    single, spanning = connect(), connect()
    store.route(hold_seconds=0.3)
    store.control.hold([0, 2])
    store.servers[2].stop()
    spanning.send(("MSET", "{bar}2", "2", "foo", "2"))
    assert single.ask("INCR", "bar") == b":1\r\n"
    settled(held=(), requests_waiting=1)
    assert store.ask_engine(0, "GET", "{bar}2") == NULL
    store.servers[2].start()
    assert spanning.read() == OK


def test_a_flushall_waits_whole_and_reaches_an_instance_that_arrives(store, wire, settled):
    store.slot_map = bytes(min(owner, 1) for owner in store.slot_map)
    store.route(down=[2])
    wire.ask("MSET", "foo", "1", "bar", "1")
    store.control.hold([1, 2])
    wire.send(("FLUSHALL",))
    settled(requests_waiting=1, requests_in_flight=0)
    assert store.ask_engine(0, "EXISTS", "bar") == b":1\r\n"
    store.ask_engine(1, "DEL", "foo")
    store.ask_engine(2, "SET", "foo", "1")
    give_slot(store, FOO_SLOT, 2)
    store.route(release=True)
    assert wire.read() == OK
    assert [store.ask_engine(number, "KEYS", "*") for number in range(3)] == [b"*0\r\n"] * 3


def test_requests_wait_for_an_engine_that_is_gone_and_for_its_password(store, wire, settled):
    store.restart(2)
    store.servers[2].stop()
    wire.send(("INCR", "foo"))
    settled(requests_waiting=1, down=(2,))
    store.servers[2].start()
    assert store.ask_engine(2, "GET", "foo") == NULL
    assert store.route(down=[2]).requests_waiting == 1
    store.route()
    assert wire.read() == b":1\r\n"


@pytest.mark.slow
def test_requests_go_on_by_themselves_when_an_engine_accepts_again(store, wire, settled):
    store.servers[2].stop()
    until(lambda: store.control.status().engine_connections[2] == 0)
    wire.send(("INCR", "foo"))
    settled(requests_waiting=1, down=(2,))
    store.servers[2].start()
    assert wire.read() == b":1\r\n"


def test_when_an_engine_dies_a_read_is_asked_again_and_a_write_is_not(
    store, connect, frozen, settled
):
    writer, reader = connect(), connect()
    reader.send(*[("GET", "foo")] * 3)
    assert [reader.read() for _ in range(3)] == [NULL] * 3
    until(lambda: store.control.status().engine_connections[2] >= 2)
    with frozen(2):
        writer.send(("APPEND", "foo", "x"))
        reader.send(("GET", "foo"))
        settled(requests_in_flight=2)
        store.restart(2, signal.SIGKILL)
    store.route()
    assert b"the outcome is unknown: the connection to an engine was lost" in writer.read()
    assert (reader.read(), writer.ask("GET", "foo")) == (NULL, NULL)


def test_the_held_write_of_a_client_that_gave_up_is_not_run(store, wire, connect, settled):
    store.control.hold([2])
    wire.send(("SET", "foo", "stale"))
    settled(requests_waiting=1)
    time.sleep(0.15)
    wire.close()
    settled(requests_waiting=0)
    store.control.release()
    assert connect().ask("GET", "foo") == NULL


def test_a_scan_gives_each_key_once(wire, keys):
    assert sorted(scan_on(wire, 0)[1]) == sorted(keys) == sorted(wire.value("KEYS", "*"))


def test_a_scan_misses_no_key_that_moves_to_an_instance_behind_it(store, wire, keys):
    wire.ask("SET", "foo", "v")
    cursor, seen = scan_on(wire, 0, pages=7)
    store.ask_engine(2, "DEL", "foo")
    store.ask_engine(0, "SET", "foo", "v")
    give_slot(store, FOO_SLOT, 0)
    store.route()
    assert {*seen, *scan_on(wire, cursor)[1]} == keys | {b"foo"}


def test_a_cursor_is_not_taken_for_one_of_a_restarted_engine(store, wire, keys):
    store.restart(0)
    store.route()
    cursor, seen = scan_on(wire, 0, pages=1)
    store.restart(0)
    store.route()
    wire.ask("SCAN", 0, "COUNT", 15)  # the engine's cursor 1 now means a later place
    assert {*seen, *scan_on(wire, cursor)[1]} == keys


def test_a_scan_outlives_the_router(store, wire, connect, keys):
    cursor, seen = scan_on(wire, 0, pages=2)
    store.router.kill()
    store.router.start()
    store.route()
    assert {*seen, *scan_on(connect(), cursor)[1]} == keys


@pytest.mark.slow
def test_no_request_fails_or_repeats_while_engines_restart_under_load(store):
    has_ended = threading.Event()

    def work(number):
        keys = [store.key_on(instance, f"client{number}") for instance in range(3)]
        with Wire(store.address) as wire:
            wire.ask("HELLO", 2 + number % 2)
            for turn in itertools.count(1):
                wire.send(*[("INCR", key) for key in keys], ("MGET", *keys), ("EXISTS", *keys))
                values = b"*3\r\n" + b"$%d\r\n%d\r\n" % (len(str(turn)), turn) * 3
                expected = [b":%d\r\n" % turn] * 3 + [values, b":3\r\n"]
                assert [wire.read() for _ in expected] == expected
                if has_ended.is_set():
                    return

    with ThreadPoolExecutor(12) as pool:
        workers = [pool.submit(work, number) for number in range(12)]
        try:
            for affected in ([0], [1, 2], [0, 2]):
                until(lambda: store.control.status().requests_in_flight)
                store.control.hold(affected)
                for instance in affected:
                    store.restart(instance)
                store.route(release=True, engine_connections=4)
        finally:
            has_ended.set()
        for worker in workers:
            worker.result()


def test_a_write_of_unknown_outcome_cannot_land_on_a_later_one(store, wire, frozen, settled):
    store.route(reply_seconds=1)
    wire.ask("GET", "foo")
    with frozen(2):
        assert b"the outcome is unknown" in wire.ask("SET", "foo", b"old" * 100_000)
        store.route()
        wire.send(("SET", "foo", "new"))
        settled(requests_waiting=1)
    assert (wire.read(), wire.value("GET", "foo")) == (OK, b"new")
