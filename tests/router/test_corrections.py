"""For each corrected command, a script whose last reply Kiwi gets wrong and a store gets right.

`LARGE` stands for a megabyte, and `MANY` for more words than Kiwi reads in one command.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hiredis
import pytest

from kiwi_sidecar.router.commands.table import COMMANDS
from kiwi_sidecar.router.execution.request import Origin
from tests.compatibility.valkey import valkey_server
from tests.support.engines import Server, real_kiwi
from tests.support.routing import Wire

LONG = "SETRANGE a 12000000 x"
ZSET, BYTES = "ZADD a 1 x 2 y 3 z", "HSET a f \xff"
SCRIPTS = {
    "auth": "AUTH default anything",
    "hello": "HELLO 4",
    "client": "CLIENT SETINFO LIB-NAME x",
    "config": "CONFIG GET maxmemory-policy",
    "info": "SET a 1; INFO keyspace",
    "del": "DEL MANY",
    "keys": f"{'; '.join(f'SET {number}LARGE 1' for number in range(12))}; KEYS *x",
    "scan": "SCAN 0 TYPE nonsense",
    "randomkey": "SET \xff 1; RANDOMKEY",
    "flushall": "FLUSHALL ASYNC",
    "flushdb": "FLUSHDB SYNC",
    "expire": "SET a 1; EXPIRE a 0; EXISTS a",
    "pexpire": "SET a 1; PEXPIRE a -1; EXISTS a",
    "expireat": "SET a 1; EXPIREAT a 0; EXISTS a",
    "pexpireat": "SET a 1; PEXPIREAT a 0; EXISTS a",
    "ttl": "PSETEX a 100999 1; TTL a",
    "get": f"{LONG}; GET a",
    "mget": f"{LONG}; MGET a",
    "getrange": f"{LONG}; GETRANGE a 1 -1",
    "substr": f"{LONG}; SUBSTR a 1 -1",
    "set": "SET a 1 NX EX 100",
    "getset": "SET a \xff; GETSET a 1",
    "mset": "MSET MANY",
    "msetnx": "SET 0 1; MSETNX MANY",
    "setrange": "SETRANGE a 5 EMPTY",
    "incr": "SET a 007; INCR a",
    "decr": "SET a +7; DECR a",
    "incrby": "INCRBY a +1",
    "decrby": "DECRBY a -9223372036854775808",
    "incrbyfloat": "SET a 0.1; INCRBYFLOAT a 0.2",
    "bitcount": "SET a abc; BITCOUNT a 0 -9",
    "bitpos": "SET a \xff; BITPOS a 0",
    "bitop": "BITOP NOT a a; EXISTS a",
    "hget": f"{BYTES}; HGET a f",
    "hmget": f"{BYTES}; HMGET a f",
    "hgetall": f"{BYTES}; HGETALL a",
    "hkeys": "HSET a \xff 1; HKEYS a",
    "hvals": f"{BYTES}; HVALS a",
    "hstrlen": f"{BYTES}; HSTRLEN a f",
    "hscan": f"{BYTES}; HSCAN a 0 NOVALUES",
    "hset": "HSET a MANY",
    "hmset": "HMSET a MANY",
    "hdel": "HDEL a MANY",
    "hincrby": "HSET a f 007; HINCRBY a f 1",
    "hincrbyfloat": "HSET a f 0.1; HINCRBYFLOAT a f 0.2",
    "lrange": "RPUSH a x y; LRANGE a 10 19",
    "lpush": "LPUSH a MANY",
    "rpush": "RPUSH a MANY",
    "lpushx": "LPUSHX a MANY",
    "rpushx": "RPUSHX a MANY",
    "lpop": "LPOP a 0",
    "rpop": f"{'RPUSH a LARGE LARGE; ' * 6}RPOP a 12",
    "ltrim": "RPUSH a x y; LTRIM a 5 9; LLEN a",
    "linsert": "RPUSH a x x; LINSERT a BEFORE x y; LRANGE a 0 -1",
    "rpoplpush": "RPUSH a x; SET d 1; RPOPLPUSH a d; RPOPLPUSH a b; LLEN b",
    "scard": "SCARD a",
    "smismember": "SMISMEMBER a MANY",
    "smembers": "SADD a \xff; SMEMBERS a",
    "srandmember": "SADD a \xff; SRANDMEMBER a",
    "sscan": "SSCAN a 0 COUNT x",
    "sadd": "SADD a \xff \xfe",
    "srem": "SADD a x y; SREM a x x; SMEMBERS a",
    "spop": "SADD a \xff; SPOP a",
    "smove": "SADD {t}a x; SMOVE {t}a {t}b x",
    **{name: f"SADD {{t}}a x; {name} {{t}}a {{t}}b" for name in ("sunion", "sinter", "sdiff")},
    **{
        name: f"SADD {{t}}a x; {name} {{t}}c {{t}}a {{t}}b"
        for name in ("sunionstore", "sinterstore", "sdiffstore")
    },
    "zscore": f"{ZSET}; HELLO 3; ZSCORE a x",
    "zmscore": "ZMSCORE a MANY",
    "zrank": f"{ZSET}; ZRANK a y WITHSCORE",
    "zrevrank": f"{ZSET}; ZREVRANK a y WITHSCORE",
    "zscan": "ZADD a 1 \xff; ZSCAN a 0",
    "zcount": f"{ZSET}; ZCOUNT a (1 3",
    "zlexcount": f"{ZSET}; ZLEXCOUNT a + -",
    "zrange": f"{ZSET}; ZRANGE a 0 -11",
    "zrevrange": f"{ZSET}; ZREVRANGE a 0 -11",
    "zrangebyscore": f"{ZSET}; ZRANGEBYSCORE a 1 3 LIMIT 0 -1",
    "zrevrangebyscore": f"{ZSET}; ZREVRANGEBYSCORE a 3 1 LIMIT -1 1",
    "zrangebylex": f"{ZSET}; ZRANGEBYLEX a - -",
    "zadd": "ZADD a 0 x; ZADD a 1e-20 x; ZCOUNT a 0 0",
    "zincrby": "HELLO 3; ZINCRBY a 1 x",
    "zrem": "ZADD a 1 x 2 y; ZREM a x x; ZCARD a",
    "zremrangebyrank": f"{ZSET}; ZREMRANGEBYRANK a 0 -11",
    "zremrangebyscore": f"{ZSET}; ZREMRANGEBYSCORE a (1 2",
    "zremrangebylex": f"{ZSET}; ZREMRANGEBYLEX a + +",
    "zunionstore": "ZADD a 1 x; ZADD b 1 y; ZADD c 1 z; ZUNIONSTORE d 3 a b c",
    "zinterstore": "ZADD a 1 x; ZINTERSTORE a 2 a absent; EXISTS a",
}
PAGE = Path(__file__).parents[2] / "docs/compatibility.md"


def names_of(origin):
    return {name for name, command in COMMANDS.items() if command.origin is origin}


def words_of(command):
    for word in command.split():
        if word == "MANY":
            yield from range(32_000)
        else:
            yield word.replace("LARGE", "x" * (1 << 20)).replace("EMPTY", "").encode("latin-1")


def last_reply(address, script):
    """The PING at the end shows where a reply that is cut short ends."""
    *setting_up, last = (tuple(words_of(command)) for command in script.split(";"))
    received, end = bytearray(), b"$8\r\nthe end.\r\n"
    with Wire(address) as wire:
        for words in [("FLUSHALL",), *setting_up]:
            wire.ask(*words)
        try:
            wire.send(last, ("PING", "the end."))
            while not received.endswith(end) and (data := wire.socket.recv(1 << 20)):
                received += data
        except ConnectionError:
            return None
    reader = hiredis.Reader()
    reader.feed(received.removesuffix(end))
    reply = reader.gets()
    if script.endswith("KEYS *x") and reply:
        reply.sort()
    return bytes(received[:1]), str(reply) if isinstance(reply, Exception) else reply


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("direct") / "data") as kiwi,
        valkey_server(tmp_path_factory.mktemp("judge")) as valkey,
    ):
        yield kiwi.address, valkey


@real_kiwi
@pytest.mark.parametrize("name", SCRIPTS)
def test_kiwi_gets_it_wrong_and_a_store_gets_it_right(store, others, name):
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(last_reply, one, SCRIPTS[name]) for one in (store.address, *others)]
    ours, kiwis, valkeys = (call.result() for call in calls)
    if name == "info":
        ours, kiwis, valkeys = (b"db0:keys=1," in reply for _, reply in (ours, kiwis, valkeys))
    is_as_expected = ours == valkeys != kiwis  # pytest would spend minutes on comparing megabytes
    assert is_as_expected, [repr(one)[:200] for one in (ours, kiwis, valkeys)]


def test_each_correction_has_its_script():
    assert set(SCRIPTS) == names_of(Origin.CORRECTED)


@real_kiwi
def test_kiwi_lacks_exactly_the_added_commands(others):
    with Wire(others[0]) as wire:
        wire.send(*[(name, *"1234567") for name in COMMANDS])
        lacking = {name for name in COMMANDS if b"unknown command `" in wire.read()}
    assert lacking == names_of(Origin.ADDED)


def test_the_page_on_compatibility_lists_each_command_in_its_column():
    section = PAGE.read_text().split("\n## Commands\n")[1].split("\n## ")[0]
    rows = [line.split("|")[2:5] for line in section.splitlines() if line.startswith("| ")]
    for cells, origin in zip(zip(*rows, strict=True), Origin, strict=True):
        assert set(re.findall(r"`(\w+)`", "".join(cells).lower())) == names_of(origin)


def test_the_commands_that_the_page_calls_missing_are_missing():
    section = PAGE.read_text().split("\n## Missing commands\n")[1].split("\n## ")[0]
    first_cells = (line.split("|")[2] for line in section.splitlines() if line.startswith("| "))
    missing = set(re.findall(r"`(\w+)`", "".join(first_cells).lower()))
    assert missing and missing.isdisjoint(COMMANDS)
