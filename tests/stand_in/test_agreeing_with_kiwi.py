"""The same seeded commands go to real Kiwi and to the stand-in."""

import random
import signal
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sandbox.tools import stand_in_engine
from kiwi_sidecar.formats import families
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from tests.stand_in.wire import exchange
from tests.support.engines import Server, real_kiwi

pytestmark = real_kiwi

CLIENTS = 40
WORDS = {
    "value": ["", "a", "b", "7", "-3", "+4", "007", " 1", "a\0", "\xff\xfe", "\xc3\xa9", 2**63 - 1],
    "index": [0, 0, 1, 2, 3, -1, -1, -2, -4, 9, -9, "x"],
    "score": [0, "-0", 1, 1, -1.5, ".5", "1e21", "1e-7", "0.1", "1e308", "inf", "nan", "1_0"],
    "long": [100_000, 200_000, 300_000, 0, -1, "x", 2**63 - 1],
    "longer": [10**8, 2 * 10**8, 0, -1, "x", 2**63 - 1],
    "time": [4102444800, 4102444900, 1, 0, 2**63 - 1],
    "instant": [4102444800123, 1, 0],
    "real": [1, 2, -3, 0, 0.25, 17, "1e-9", "1e20", 5, "1e39"],
    "blob": [struct.pack("<2f", 0.1, -7).decode("latin-1"), "abc"],
    "quant": ["NOQUANT"] * 6 + ["noquant", "Q8", "BIN", "x"],
}
FORMS = {
    "string": """GET key; SET key value; SETNX key value; GETSET key value; APPEND key value;
        STRLEN key; INCR key; DECR key; INCRBY key value; DECRBY key index; MGET key other;
        SETEX key long value; PSETEX key longer value; MSET key value key value""",
    "hash": """HSET key value value; HSET key value value value value; HSETNX key value value;
        HMSET key value value value value; HGET key value; HMGET key value value; HGETALL key;
        HKEYS key; HVALS key; HLEN key; HEXISTS key value; HDEL key value value value;
        HINCRBY key value index; HSCAN key 0 COUNT 99""",
    "set": """SADD key value; SADD key value value value; SREM key value value value; SCARD key;
        SISMEMBER key value; SMEMBERS key; SMISMEMBER key value value; SSCAN key 0 COUNT 2""",
    "list": """LPUSH key value; LPUSH key value value value; RPUSH key value value; LPOP key;
        RPOP key; LPOP key index; RPOP key index; LLEN key; LINDEX key index; LRANGE key 0 -1;
        LRANGE key index index; LSET key index value; LTRIM key index index""",
    "zset": """ZADD key score value; ZADD key score value score value; ZINCRBY key score value;
        ZREM key value value value; ZCARD key; ZSCORE key value; ZRANK key value;
        ZMSCORE key value value;
        ZRANGE key index index; ZRANGE key 0 -1 WITHSCORES; ZRANGE key 0 1 value;
        ZADD key -0 zero; ZINCRBY key 0 zero""",
    "vectorset": """VADD key VALUES 2 real real value quant; VADD key FP32 blob value quant;
        VADD key VALUES 2 real real value quant; VADD key VALUES 1 real value; VREM key value;
        VCARD key; VDIM key; VEMB key value; VISMEMBER key value; VSIM key VALUES 2 real real;
        VSIM key VALUES 2 3 4 COUNT index WITHSCORES; VSIM key ELE value""",
    "any": """DEL key other; EXISTS key other key; TYPE key; EXPIRE key long; PEXPIRE key longer;
        EXPIREAT key time; PEXPIREAT key instant; PERSIST key""",
}
PATTERNS = ["*", "", "1*", "*:h?sh", "[1-3]:*", "[3-1]:*t", "[^12]*\\:*s*t", "*\0*", "1[", "*\xff"]
SESSION = """GET a; NOPE; GET; PING a b; HELLO 3; HELLO 4; HELLO 3 AUTH other pw; AUTH a b c; AUTH;
    HELLO 3 AUTH default no; HELLO 3 AUTH default pw SETNAME n; CLIENT GETNAME; GET a; HELLO;
    CLIENT; CLIENT SETNAME; CLIENT x; SCAN x; SCAN 99999; SCAN 0 TYPE; SCAN 0 COUNT 0; SCAN 0 a b;
    SCAN 0 COUNT -1; SCAN 0 COUNT x;
    FLUSHALL ASYNC; MSET a; HSET a b; ZADD a 1; VADD a; SET a b c"""


def commands(seed, client, count):
    luck = random.Random(f"{seed}/{client}")
    keys = {kind: f"{client}:{kind}" + luck.choice(["", "\0", "\xff"]) for kind in list(FORMS)[:6]}
    # With few values, collections often lose their last member.
    own_words = WORDS | {"value": luck.sample(WORDS["value"], luck.choice([2, 5, 12]))}
    yield "HELLO", 2 + client % 2
    for _ in range(count):
        kind = luck.choice(list(FORMS))
        form = luck.choice(FORMS[kind].split(";")).split()
        is_own = kind in keys and luck.random() < 0.9
        words = own_words | {"key": [keys[kind]] if is_own else [luck.choice([*keys.values()])]}
        words["other"] = [*keys.values()]
        command = [luck.choice(words[word]) if word in words else word for word in form]
        # Kiwi counts a repeated member twice here, and so corrupts the set's size.
        yield list(dict.fromkeys(command)) if form[0] in ("SREM", "ZREM") else command


def disagreements(servers, scripts):
    with ThreadPoolExecutor(len(scripts)) as pool:
        wanted, found = (
            list(pool.map(exchange, [server.address] * len(scripts), scripts)) for server in servers
        )
    # Only a script's first, since the rest may follow from it.
    firsts = (
        next((step for step in zip(*steps, strict=True) if step[1] != step[2]), None)
        for steps in zip(scripts, wanted, found, strict=True)
    )
    return [first for first in firsts if first]


def stored_shape(data_dir):
    """The size of every row, dead ones included, and how far each generation counter has come."""
    shape = Counter()
    for directory in data_dir.glob("[0-9]"):
        shape[directory.name] = InstanceManifest.read(directory).next_generation
        with open_instance(directory, Mode.READ_ONLY) as database:
            for family in range(len(families.FAMILIES)):
                for key, value in database.rows(family):
                    owner = rows.user_key_of(family, key)
                    shape[directory.name, family, owner, len(key), len(value)] += 1
    return shape


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
)
def test_replies_and_files_are_interchangeable(tmp_path, seed):
    def scripts(stage, count):
        return [list(commands(f"{seed}/{stage}", client, count)) for client in range(CLIENTS)]

    listing = [("KEYS", pattern) for pattern in PATTERNS]
    listing += [("SCAN", cursor, "COUNT", 7) for cursor in range(5)]
    listing += [("SCAN", 0, "COUNT", 9999, "TYPE", "ZSET", "MATCH", "1*")]
    with (
        Server(tmp_path / "kiwi") as kiwi,
        Server(tmp_path / "stand-in", stand_in_engine()) as stand_in,
    ):
        both = (kiwi, stand_in)
        assert disagreements(both, scripts("own files", 150)) == []
        assert disagreements(both, [listing]) == []
        keys = read_server(kiwi.address)
        assert {entry["type"] for entry in keys.values()} == set(rows.TYPE_NAMES.values())
        for server in both:
            server.stop(signal.SIGKILL)
        assert stored_shape(stand_in.data_dir) == stored_shape(kiwi.data_dir)

        kiwi.data_dir, stand_in.data_dir = stand_in.data_dir, kiwi.data_dir
        for server in both:
            server.start()
        assert disagreements(both, [[("KEYS", "*")]]) == []
        assert differences(read_server(stand_in.address), keys) == []
        # A relative TTL began at another moment in the other engine's files.
        assert differences(without_times(keys), without_times(read_server(kiwi.address))) == []
        assert disagreements(both, scripts("each other's files", 60)) == []


def without_times(keys):
    return [entry | {"expire_at": entry["expire_at"] and 1} for entry in keys.values()]


def test_logging_in_and_bad_commands_get_the_same_replies(tmp_path):
    script = [command.split() for command in SESSION.split(";")]
    inline = [b"PING\n", b"\r\nAUTH  pw\r\n", b'SET a "b c"\r\n', b"*0\r\n*1\r\n$4\r\nPING\r\n"]
    with (
        Server(tmp_path / "kiwi", password="pw") as kiwi,
        Server(tmp_path / "stand-in", stand_in_engine(), password="pw") as stand_in,
    ):
        assert disagreements((kiwi, stand_in), [script, inline]) == []
