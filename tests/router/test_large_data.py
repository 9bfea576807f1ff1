"""Whatever can be written comes back byte for byte, though Kiwi cuts replies and long requests."""

import random
import time
from collections import Counter

import pytest
import redis

from tests.support.engines import real_kiwi

pytestmark = real_kiwi

MIB = 1 << 20
luck = random.Random(5)


@pytest.fixture
def client(store):
    with redis.Redis(*store.address, protocol=3, socket_timeout=200, retry=None) as client:
        yield client


def blobs(count, size):
    return [luck.randbytes(size) for _ in range(count)]


@pytest.mark.parametrize("size", [10 * MIB, pytest.param(79 * MIB, marks=pytest.mark.slow)])
def test_a_large_string(client, size):
    value = luck.randbytes(size)
    client.set("k", value)
    assert client.get("k") == value
    assert client.getrange("k", 3, -4) == value[3:-3]
    assert client.mget("absent", "k") == [None, value]
    assert client.getdel("k") == value


def test_many_keys_at_once(client):
    pairs = dict(zip(blobs(15_000, 300), blobs(15_000, 330), strict=True))
    assert client.mset(pairs)
    assert client.mget(pairs) == list(pairs.values())
    assert sorted(client.keys()) == sorted(pairs)
    assert client.delete(*pairs, "absent") == len(pairs)


@pytest.mark.parametrize(
    ("count", "size"),
    [(12_000, 200), (4, MIB - 8), pytest.param(64_000, 500, marks=pytest.mark.slow)],
)
class TestCollections:
    def test_a_hash(self, client, count, size):
        fields = dict(zip(blobs(count, size), blobs(count, size), strict=True))
        assert client.hset("k", mapping=fields) == count
        assert client.hgetall("k") == fields
        assert sorted(client.hkeys("k")) == sorted(fields)
        assert dict(client.hscan_iter("k", count=count)) == fields
        some = list(fields)[:10]
        assert client.hmget("k", some) == [fields[one] for one in some]
        assert client.hdel("k", *fields) == count

    def test_a_list(self, client, count, size):
        elements = blobs(count, 2 * size)
        assert client.rpush("k", *elements) == count
        assert client.lrange("k", 1, -2) == elements[1:-1]
        assert client.rpop("k", count - 1) == elements[:0:-1]
        assert client.lpop("k", count) == elements[:1]

    def test_a_set(self, client, count, size):
        members = set(blobs(count, 2 * size))
        assert client.sadd("k", *members) == count
        assert client.smembers("k") == set(client.sscan_iter("k", count=count)) == members
        assert client.sinterstore("copy", "k", "k") == count
        popped = client.spop("copy", count - 2)
        assert len(popped) == count - 2
        assert client.sdiff("k", "copy") == set(popped)

    def test_a_sorted_set(self, client, count, size):
        scores = {member: float(rank) for rank, member in enumerate(blobs(count, 2 * size))}
        pairs = [list(pair) for pair in scores.items()]
        assert client.zadd("k", scores) == count
        assert list(map(list, client.zrange("k", 0, -1, withscores=True))) == pairs
        assert client.zrevrangebyscore("k", "+inf", "(0") == list(scores)[:0:-1]
        assert dict(client.zscan_iter("k")) == scores
        assert client.zunionstore("k", ["k", "absent"]) == count
        assert list(map(list, client.zpopmin("k", count))) == pairs


def test_a_union_of_many_sources_of_all_sizes(client):
    sizes = [0, 3, 1500, *[2] * 40, 700, 0, 700]
    keys = [f"k{number}" for number in range(len(sizes))]
    expected = Counter()
    for weight, (key, size) in enumerate(zip(keys, sizes, strict=True), start=1):
        members = [b"%d" % one for one in luck.sample(range(2000), size)]
        expected.update(dict.fromkeys(members, weight))
        if members:
            client.sadd(key, *members)
    assert client.sunion(keys) == set(expected)
    weights = {key: weight for weight, key in enumerate(keys, start=1)}
    assert client.zunionstore("sums", weights) == len(expected)
    assert dict(client.zrange("sums", 0, -1, withscores=True)) == expected


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("HSET k f ?", "HGET k f"),
        ("HMSET k f ?", "HVALS k"),
        ("HSETNX k ? v", "HKEYS k"),
        ("RPUSH k ?", "LPOP k"),
        ("SADD k ?", "SPOP k"),
        ("ZADD k 1 ?", "ZRANGE k 0 0"),
        ("SET ? v", "RANDOMKEY"),
    ],
)
def test_the_largest_element_is_read_on_a_new_connection_and_a_larger_one_is_refused(
    store, wire, write, read
):
    def writing(element):
        return wire.ask(*(element if word == "?" else word for word in write.split()))

    assert b"at most 2097152 bytes" in writing(b"x" * (2 * MIB + 1))
    assert wire.ask("DBSIZE") == b":0\r\n"
    element = luck.randbytes(2 * MIB - 1)
    writing(element)
    store.route(down=range(3))
    store.route()
    assert wire.value(*read.split()) in (element, [element])


def test_members_that_kiwi_would_take_for_one_are_all_added(client):
    members = {bytes([first, second]) for first in range(128, 160) for second in range(128, 160)}
    assert client.sadd("k", *members) == len(members)
    assert client.smembers("k") == members


def test_a_write_in_parts_keeps_the_expiry_of_its_key(client):
    client.rpush("k", "first")
    client.pexpireat("k", (ends_at := int(time.time() * 1000) + 200_000))
    assert client.rpush("k", *blobs(8000, 400)) == 8001
    assert client.pttl("k") == pytest.approx(ends_at - time.time() * 1000, abs=5000)
