"""The names of the commands that a store accepts. The operator checks specs against them."""

from collections.abc import Iterable
from difflib import get_close_matches

from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Refusal

# Clients send these by themselves, to connect or to get out of a transaction.
_ALWAYS_ENABLED = frozenset(
    {"auth", "hello", "ping", "quit", "reset", "select", "readonly", "exec", "discard", "unwatch"}
)
_OTHERS = """
    client cluster command config dbsize echo info time multi watch
    del unlink exists touch type rename renamenx keys scan randomkey flushall flushdb
    expire expireat pexpire pexpireat persist ttl pttl
    get set setex psetex setnx getset getdel getex mget mset msetnx append strlen
    getrange substr setrange incr incrby incrbyfloat decr decrby
    getbit setbit bitcount bitpos bitop
    hget hmget hgetall hkeys hvals hlen hexists hstrlen hscan
    hset hmset hsetnx hdel hincrby hincrbyfloat
    llen lindex lrange lpush rpush lpushx rpushx lpop rpop lset ltrim lrem linsert rpoplpush lmove
    scard sismember smismember smembers srandmember sscan sadd srem spop smove
    sdiff sinter sunion sdiffstore sinterstore sunionstore
    zcard zcount zlexcount zscore zmscore zrank zrevrank zscan
    zrange zrangebylex zrangebyscore zrevrange zrevrangebylex zrevrangebyscore
    zadd zincrby zrem zpopmin zpopmax zremrangebylex zremrangebyrank zremrangebyscore
    zinterstore zunionstore
    vadd vrem vcard vdim vemb vinfo vismember vsim
"""
DISABLEABLE = frozenset(_OTHERS.split())
ACCEPTED = DISABLEABLE | _ALWAYS_ENABLED


def check_disabled(names: Iterable[str]) -> None:
    """A misspelt name would leave its command enabled."""
    for name in names:
        if name.lower() in DISABLEABLE:
            continue
        if name.lower() in _ALWAYS_ENABLED:
            found, next_step = f"{name!r}, which clients need", "Remove it from the list."
        else:
            near = get_close_matches(name.lower(), DISABLEABLE, n=1)
            found = f"{name!r}, which a store does not have"
            next_step = f"Write {near[0].upper()}, or remove it." if near else "Remove it."
        raise Refusal(
            TopologyReason.COMMAND_UNKNOWN,
            expected="the name of a command to disable",
            found=found,
            next_step=next_step,
        )
