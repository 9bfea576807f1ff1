"""Kiwi's commands that reach an engine: whether each writes, where its keys are, and where it goes.

A command that is not listed is never sent, since its keys are unknown.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

_KEY_COUNT = re.compile(rb"\+?0*(\d{1,20})")  # all that Kiwi reads as a count


class Reach(Enum):
    ONE_SLOT = auto()  # by slot and not by instance, so that a reshard never changes what works
    EACH_KEY = auto()
    EVERY_INSTANCE = auto()
    SERVING_INSTANCES = auto()
    CURSOR = auto()


def _first(words: list[bytes]) -> list[bytes]:
    return words[1:2]


def _first_two(words: list[bytes]) -> list[bytes]:
    return words[1:3]


def _all(words: list[bytes]) -> list[bytes]:
    return words[1:]


def _none(words: list[bytes]) -> list[bytes]:
    return []


def _after_operator(words: list[bytes]) -> list[bytes]:
    return words[2:]


def _paired(words: list[bytes]) -> list[bytes]:
    """With a value missing, the request must stay whole for an engine to refuse all of it."""
    return words[1::2] if len(words) % 2 else []


def _counted(words: list[bytes]) -> list[bytes]:
    found = _KEY_COUNT.fullmatch(words[2]) if len(words) > 2 else None
    return words[1:2] + (words[3 : 3 + int(found[1])] if found else [])


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    is_write: bool
    reach: Reach
    keys_of: Callable[[list[bytes]], list[bytes]]
    has_one_key: bool


def _define(
    keys_of: Callable[[list[bytes]], list[bytes]],
    reach: Reach = Reach.ONE_SLOT,
    *,
    reads: str = "",
    writes: str = "",
) -> dict[bytes, Command]:
    return {
        spelling.encode(): Command(name, is_write, reach, keys_of, keys_of is _first)
        for names, is_write in ((reads, False), (writes, True))
        for name in names.split()
        for spelling in (name, name.upper())
    }


COMMANDS = {
    **_define(
        _first,
        reads="""
            get getbit getrange substr strlen bitcount bitpos ttl pttl type
            hget hmget hgetall hkeys hvals hlen hexists hstrlen hscan
            llen lindex lrange
            scard sismember smismember smembers srandmember sscan
            zcard zcount zlexcount zscore zmscore zrank zrevrank zscan
            zrange zrangebylex zrangebyscore zrevrange zrevrangebyscore
            vcard vdim vemb vinfo vismember vsim
        """,
        writes="""
            set setex psetex setnx getset append setrange setbit incr incrby incrbyfloat decr decrby
            expire expireat pexpire pexpireat persist
            hset hmset hsetnx hdel hincrby hincrbyfloat
            lpush rpush lpushx rpushx lpop rpop lset ltrim lrem linsert
            sadd srem spop
            zadd zincrby zrem zremrangebylex zremrangebyrank zremrangebyscore
            vadd vrem
        """,
    ),
    **_define(_all, reads="sdiff sinter sunion", writes="sdiffstore sinterstore sunionstore"),
    **_define(_first_two, writes="rpoplpush smove"),
    **_define(_after_operator, writes="bitop"),
    **_define(_paired, writes="msetnx"),
    **_define(_counted, writes="zinterstore zunionstore"),
    **_define(_none, reads="config"),
    **_define(_all, Reach.EACH_KEY, reads="mget exists", writes="del"),
    **_define(_paired, Reach.EACH_KEY, writes="mset"),
    **_define(_none, Reach.EVERY_INSTANCE, reads="keys randomkey", writes="flushall flushdb"),
    **_define(_none, Reach.SERVING_INSTANCES, reads="info"),
    **_define(_none, Reach.CURSOR, reads="scan"),
}
