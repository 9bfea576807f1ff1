"""A scan gives every member that is there from its start to its end, whatever else changes."""

import random

import pytest
import redis

from tests.support.engines import real_kiwi


@pytest.fixture
def client(store):
    with redis.Redis(*store.address) as client:
        yield client


def pages(scan):
    cursor = 0
    while True:
        cursor, page = scan("k", cursor)
        yield page
        if not cursor:
            return


@pytest.mark.parametrize("seed", range(3))
def test_a_set_that_shrinks_and_grows_under_its_scan(client, seed):
    luck, members = random.Random(seed), {b"%05d" % number for number in range(1500)}
    client.sadd("k", *members)
    seen = set()
    for page in pages(client.sscan):
        seen.update(page)
        if page and luck.random() < 0.7:
            client.srem("k", *luck.sample(page, luck.randint(1, len(page))))
        else:
            client.sadd("k", *(b"-%d" % luck.getrandbits(30) for _ in range(100)))
    assert seen >= members


@real_kiwi
def test_two_scans_of_a_hash_do_not_take_each_others_places(client):
    fields = [b"%04d" % number for number in range(600)]
    client.hset("k", mapping=dict.fromkeys(fields, 1))
    seen = set()
    for page in pages(client.hscan):
        seen.update(page)
        client.hdel("k", *page)
        client.hscan("k", 0)
    assert seen == set(fields)


@real_kiwi
def test_a_sorted_set_whose_scores_change_under_its_scan(client):
    members = [b"%04d" % number * 25_000 for number in range(200)]
    client.zadd("k", {member: 2 + rank for rank, member in enumerate(members)})
    seen = []
    for turn, page in enumerate(pages(client.zscan), 1):
        seen.append({member for member, _ in page})
        client.zadd("k", dict.fromkeys(members[-40 * turn :][:40], -10 * turn))
    assert len(seen) > 1
    assert set().union(*seen) == set(members)
