import json
from concurrent.futures import ThreadPoolExecutor

import hiredis
import pytest

from kiwi_sidecar.router.commands import COMMANDS
from tests.support.engines import Server, real_kiwi
from tests.support.fixtures import FIXTURES
from tests.support.routing import Wire

OK = b"+OK\r\n"
CROSS_SLOT = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"

# The groups share no key.
EVERY_COMMAND = [
    """SET s 10, GET s, INCR s, INCRBY s 5, DECR s, DECRBY s 2, INCRBYFLOAT s 0.5, APPEND s 1,
    STRLEN s, GETRANGE s 0 1, SUBSTR s 1 2, SETRANGE s 1 x, GETSET s abc, SETNX s no, SETBIT s 1 0,
    GETBIT s 1, BITCOUNT s, BITPOS s 1, TYPE s, gEt s, GET, INCR s, GET absent""",
    """SETEX e 1000 v, PSETEX e 1000000 v, EXPIRE e 1000, PEXPIRE e 1000000, EXPIREAT e 9999999999,
    PEXPIREAT e 9999999999000, PERSIST e, TTL e, PTTL e, INFO cluster, CONFIG GET *, CONFIG""",
    """MSET a 1 b 2 c 3 d 4 a 5, MGET d nope a b a c, EXISTS a b a nope c, DEL a b a nope c,
    MGET a b c d, MSET a 1 b, MSETNX a 1 b, MGET, DEL, MSETNX {m}a 1 {m}b 2, MSETNX {m}c 1 {m}b 2,
    BITOP OR {m}d {m}a {m}b, BITOP NOT {m}e {m}d, MGET {m}c {m}d {m}e, BITOP AND, KEYS {m}*""",
    """HSET h a 1 b 2, HMSET h c 3, HSETNX h a 9, HGET h a, HMGET h a z, HGETALL h, HKEYS h,
    HVALS h, HLEN h, HEXISTS h a, HSTRLEN h a, HINCRBY h a 2, HINCRBYFLOAT h b 0.5, HSCAN h 0,
    HDEL h a, LLEN h""",
    """RPUSH {l}1 a b c d e, LPUSH {l}1 z, LPUSHX {l}1 y, RPUSHX {l}1 f, LLEN {l}1, LINDEX {l}1 1,
    LSET {l}1 0 x, LINSERT {l}1 BEFORE b q, LREM {l}1 1 c, LPOP {l}1, RPOP {l}1, LTRIM {l}1 0 3,
    RPOPLPUSH {l}1 {l}2, LRANGE {l}1 0 -1, LRANGE {l}2 0 -1, LPOP none 2""",
    """SADD t a b, SCARD t, SISMEMBER t a, SMISMEMBER t a z, SMEMBERS t, SSCAN t 0, SREM t b,
    SRANDMEMBER t, SUNION t t, SINTER t t, SDIFF t t, SMOVE t t a, SUNIONSTORE t t, SINTERSTORE t t,
    SPOP t, SDIFFSTORE t t t, SUNION {t}1 {t}2, SMOVE {t}1 {t}2 a""",
    """ZADD z 1 a 2 b 3 c 4 d 5 e, ZCARD z, ZCOUNT z 1 2, ZLEXCOUNT z - +, ZSCORE z a,
    ZMSCORE z a q, ZRANK z b, ZREVRANK z b, ZSCAN z 0, ZRANGE z 0 -1 WITHSCORES,
    ZRANGEBYLEX z - +, ZRANGEBYSCORE z 1 2, ZREVRANGE z 0 1, ZREVRANGEBYSCORE z 3 1, ZREM z b,
    ZINCRBY z 0.5 a, ZREMRANGEBYLEX z [c [c, ZREMRANGEBYRANK z 0 0, ZREMRANGEBYSCORE z 4 4""",
    """ZADD {y}1 1 a 2 b, ZADD {y}2 3 b, ZUNIONSTORE {y}3 2 {y}1 {y}2 WEIGHTS 1 2 AGGREGATE MAX,
    ZINTERSTORE {y}4 2 {y}1 {y}2 AGGREGATE MIN, ZRANGE {y}3 0 -1 WITHSCORES, ZRANGE {y}4 0 -1,
    ZUNIONSTORE {y}3 x {y}1, ZUNIONSTORE {y}3 0 {y}1, ZINTERSTORE {y}3 9 {y}1, ZUNIONSTORE {y}3""",
    """VADD v VALUES 2 1 0 a NOQUANT, VADD v VALUES 2 0 1 b NOQUANT, VCARD v, VDIM v, VEMB v a,
    VISMEMBER v a, VSIM v ELE a WITHSCORES, VINFO nothing, VREM v b, VADD v""",
]
LAST = "KEYS *, KEYS, SCAN, SCAN x, SCAN 7, SCAN 0 COUNT 0, FLUSHDB, RANDOMKEY, KEYS *, FLUSHALL"


def commands_in(text):
    return [command.split() for command in text.split(",")]


def replies_to(address, protocol, text):
    with Wire(address) as wire:
        commands = [["HELLO", str(protocol)], *commands_in(text)]
        wire.send(*commands)
        return [(command, wire.read()) for command in commands]


def test_the_comparison_covers_every_routed_command():
    tried = {one[0].lower() for text in [*EVERY_COMMAND, LAST] for one in commands_in(text)}
    assert tried == {command.name for command in COMMANDS.values()}


@real_kiwi
@pytest.mark.parametrize("protocol", [2, 3])
def test_every_command_gets_the_bytes_that_one_instance_of_kiwi_gives(store, tmp_path, protocol):
    def transcript(address):
        with ThreadPoolExecutor(len(EVERY_COMMAND)) as pool:
            groups = list(pool.map(lambda text: replies_to(address, protocol, text), EVERY_COMMAND))
        return [line for group in [*groups, replies_to(address, protocol, LAST)] for line in group]

    with Server(tmp_path, instances=1) as direct:
        expected = transcript(direct.address)
    assert not [command for command, reply in expected if b"unknown command" in reply]
    assert transcript(store.address) == expected


def test_the_recorded_replies_of_kiwi_differ_only_where_documented(store, connect):
    store.route(password="s3=cret")
    wire, differing = connect(), []
    for line in map(json.loads, (FIXTURES / "kiwi-replies.jsonl").read_text().splitlines()):
        reply = wire.ask(*(word.encode("latin-1") for word in line["command"]))
        if reply != line["reply"].encode("latin-1"):
            differing.append(" ".join(line["command"][:2]))
    assert differing == ["AUTH default", "SUNION s", "SCAN 0", "SCAN 0", "CLUSTER KEYSLOT"]


@pytest.mark.parametrize(
    "command",
    commands_in(
        """MSETNX b 1 bar 2, BITOP OR b bar, BITOP AND b b bar, RPOPLPUSH b bar, SMOVE b bar m,
        ZUNIONSTORE b 1 bar, ZUNIONSTORE b 2 b bar, ZINTERSTORE b +002 b bar WEIGHTS 1 1,
        SUNION b bar, SINTER b bar, SDIFF b bar, SUNIONSTORE b bar, SINTERSTORE b bar,
        SDIFFSTORE b b bar"""
    ),
    ids=" ".join,
)
def test_keys_of_different_slots_are_refused_even_in_one_instance(store, wire, command):
    assert store.slot_map[3300] == store.slot_map[5061]  # the slots of b and bar
    assert wire.ask(*command) == CROSS_SLOT


def test_a_key_that_an_error_quotes_gives_nobody_a_second_reply(store, wire, connect):
    key = b"{bar}" + b"\r\n+forged\r\n" * 30_000
    assert wire.ask("SCARD", key).startswith(b"-ERR Key not found: {bar}")
    assert connect().ask("GET", "bar") == wire.ask("GET", "bar") == b"$-1\r\n"
    assert wire.ask("no\r\nsuch") == b"-ERR unknown command `no  such`\r\n"


def test_large_binary_values_come_back(wire):
    value = bytes(range(256)) * 1024 + b"\r\n"
    assert wire.ask("MSET", "foo", value, "bar", value[::-1]) == OK
    assert wire.value("GET", "foo") == value
    assert wire.value("MGET", "bar", "foo") == [value[::-1], value]


@real_kiwi
def test_a_reply_that_kiwi_cuts_short_is_an_error_and_leaves_nothing_in_flight(store, wire):
    wire.ask("SET", "foo", b"x" * (1 << 20))
    assert b"sent only part of its large reply" in wire.ask("MGET", *["foo"] * 40)
    assert store.control.hold([2]).requests_in_flight == 0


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


@real_kiwi
def test_a_random_key_comes_from_whichever_instance_has_one(wire):
    wire.ask("MSET", "c", "1", "foo", "1")
    wire.send(*[("RANDOMKEY",)] * 40)
    assert {wire.read() for _ in range(40)} == {b"$1\r\nc\r\n", b"$3\r\nfoo\r\n"}


@real_kiwi
def test_info_adds_up_the_engines_counters(wire):
    def queries():
        return int(wire.value("INFO").split(b"vector_flat_queries_total:")[1].split()[0])

    before = queries()
    for key in ("foo", "bar"):
        wire.ask("VADD", key, "VALUES", 2, 1, 0, "a", "NOQUANT")
        wire.ask("VSIM", key, "ELE", "a")
    assert queries() == before + 2
