"""Every command that a store accepts, and what makes its reply.

Each that is `CORRECTED` has a test that shows Kiwi's fault, and docs/compatibility.md lists them.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from kiwi_sidecar.router.commands import (
    bits,
    connection,
    counting,
    expiry,
    keys,
    renaming,
    scanning,
    server,
    strings,
    transactions,
)
from kiwi_sidecar.router.commands.collections import (
    hashes,
    lists,
    sets,
    vectors,
    zset_ranges,
    zsets,
)
from kiwi_sidecar.router.commands.collections.zset_ranges import BY_NAME, BY_RANK, BY_SCORE
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.request import Command, Origin, Reach

Run = Callable[..., Awaitable[bytes]]
Places = tuple[int, int, int]

PASSED, CORRECTED, ADDED = Origin.PASSED, Origin.CORRECTED, Origin.ADDED
NO_KEY, FIRST, FIRST_TWO, EVERY, PAIRED = (0, 0, 0), (1, 1, 1), (1, 2, 1), (1, -1, 1), (1, -1, 2)
# In their shortest form these need a correction only if the reply shows it.
_PLAIN_LENGTHS = {
    **dict.fromkeys(["get", "lpop", "rpop"], 2),
    **dict.fromkeys(["set", "hget", "hdel", "lpush", "rpush", "sadd", "srem", "zrem"], 3),
    **dict.fromkeys(["hset", "hsetnx"], 4),
}


def _uses_engines(
    is_write: bool,
    name: str,
    arity: int,
    origin: Origin,
    run: Run | None = None,
    places: Places = FIRST,
    reach: Reach = Reach.KEYS,
) -> Command:
    """Without `run`, Kiwi gets the request as it is."""
    word, send = name.upper().encode(), Database.write if is_write else Database.read
    plain = _PLAIN_LENGTHS.get(name, 0) if run else arity
    run = run or (lambda db, *words: send(db, word, *words))
    return Command(
        name,
        arity,
        origin,
        run,
        is_write=is_write,
        key_places=places,
        reach=reach,
        plain_length=plain,
    )


_reads, _writes = partial(_uses_engines, False), partial(_uses_engines, True)


def _answers(
    name: str, arity: int, origin: Origin, answer: Callable[..., bytes], **subcommands: int
) -> Command:
    arities = {action.encode(): count for action, count in subcommands.items()}
    return Command(name, arity, origin, answer=answer, subcommands=arities)


def _stores_scores(name: str, run: Run) -> Command:
    command = _writes(name, -4, CORRECTED, run, FIRST, Reach.REPLACED_KEY)
    return replace(command, other_keys=zsets.counted_keys)


_CLIENT = {"id": 2, "getname": 2, "info": 2, "list": -2, "setname": 3, "setinfo": 4}
_CLUSTER = {"keyslot": 3, **dict.fromkeys(["info", "myid", "nodes", "shards", "slots"], 2)}
_TABLE = [
    # The connection and the server.
    _answers("auth", -2, CORRECTED, connection.auth),
    _answers("hello", -1, CORRECTED, connection.hello),
    _answers("client", -2, CORRECTED, connection.client, **_CLIENT),
    _answers("ping", -1, PASSED, connection.ping),
    _answers("echo", 2, ADDED, connection.echo),
    _answers("time", 1, ADDED, connection.time_),
    _answers("quit", -1, ADDED, connection.quit_),
    _answers("reset", 1, ADDED, connection.reset),
    _answers("select", 2, ADDED, connection.select),
    _answers("readonly", 1, ADDED, connection.readonly),
    _answers("cluster", -2, ADDED, connection.cluster, **_CLUSTER),
    _answers("command", -1, ADDED, server.command, count=2, getkeys=-3, info=-2, list=-2),
    _answers("config", -2, CORRECTED, server.config, get=-3, set=-4),
    _reads("info", -1, CORRECTED, server.info, NO_KEY),
    _reads("dbsize", 1, ADDED, counting.dbsize, NO_KEY, Reach.KEY_LIST),
    # Transactions.
    _answers("multi", 1, ADDED, transactions.multi),
    _answers("discard", 1, ADDED, transactions.discard),
    _answers("unwatch", 1, ADDED, transactions.unwatch),
    _reads("watch", -2, ADDED, transactions.watch, EVERY),
    _reads("exec", 1, ADDED, transactions.exec_, NO_KEY),
    # Keys.
    _writes("del", -2, CORRECTED, keys.delete, EVERY),
    _writes("unlink", -2, ADDED, keys.delete, EVERY),
    _reads("exists", -2, PASSED, keys.exists, EVERY),
    _reads("touch", -2, ADDED, keys.exists, EVERY),
    _reads("type", 2, PASSED, keys.type_),
    _writes("rename", 3, ADDED, renaming.rename, FIRST_TWO, Reach.REPLACED_KEY),
    _writes("renamenx", 3, ADDED, renaming.renamenx, FIRST_TWO),
    _reads("keys", 2, CORRECTED, scanning.keys, NO_KEY, Reach.WHOLE_STORE),
    _reads("scan", -2, CORRECTED, scanning.scan, NO_KEY, Reach.KEY_LIST),
    _reads("randomkey", 1, CORRECTED, scanning.randomkey, NO_KEY, Reach.WHOLE_STORE),
    _writes("flushall", -1, CORRECTED, keys.flush, NO_KEY, Reach.WHOLE_STORE),
    _writes("flushdb", -1, CORRECTED, keys.flush, NO_KEY, Reach.WHOLE_STORE),
    _writes("expire", -3, CORRECTED, expiry.expire(1000, is_relative=True)),
    _writes("pexpire", -3, CORRECTED, expiry.expire(1, is_relative=True)),
    _writes("expireat", -3, CORRECTED, expiry.expire(1000, is_relative=False)),
    _writes("pexpireat", -3, CORRECTED, expiry.expire(1, is_relative=False)),
    _writes("persist", 2, PASSED, expiry.persist),
    _reads("ttl", 2, CORRECTED, expiry.ttl),
    _reads("pttl", 2, PASSED),
    # Strings.
    _reads("get", 2, CORRECTED, strings.get),
    _reads("mget", -2, CORRECTED, strings.mget, EVERY),
    _reads("getrange", 4, CORRECTED, strings.getrange),
    _reads("substr", 4, CORRECTED, strings.getrange),
    _reads("strlen", 2, PASSED),
    _writes("set", -3, CORRECTED, strings.set_),
    _writes("setex", 4, PASSED, strings.setex(1000)),
    _writes("psetex", 4, PASSED, strings.setex(1)),
    _writes("setnx", 3, PASSED),
    _writes("getset", 3, CORRECTED, strings.getset),
    _writes("getdel", 2, ADDED, strings.getdel),
    _writes("getex", -2, ADDED, strings.getex),
    _writes("mset", -3, CORRECTED, strings.mset, PAIRED),
    _writes("msetnx", -3, CORRECTED, strings.msetnx, PAIRED),
    _writes("append", 3, PASSED),
    _writes("setrange", 4, CORRECTED, strings.setrange),
    _writes("incr", 2, CORRECTED, strings.incrby),
    _writes("decr", 2, CORRECTED, strings.decrby),
    _writes("incrby", 3, CORRECTED, strings.incrby),
    _writes("decrby", 3, CORRECTED, strings.decrby),
    _writes("incrbyfloat", 3, CORRECTED, strings.incrbyfloat),
    _reads("getbit", 3, PASSED, bits.getbit),
    _writes("setbit", 4, PASSED, bits.setbit),
    _reads("bitcount", -2, CORRECTED, bits.bitcount),
    _reads("bitpos", -3, CORRECTED, bits.bitpos),
    _writes("bitop", -4, CORRECTED, bits.bitop, (2, -1, 1)),
    # Hashes.
    _reads("hget", 3, CORRECTED, hashes.hget),
    _reads("hmget", -3, CORRECTED, hashes.hmget),
    _reads("hgetall", 2, CORRECTED, hashes.hgetall),
    _reads("hkeys", 2, CORRECTED, hashes.hkeys),
    _reads("hvals", 2, CORRECTED, hashes.hvals),
    _reads("hstrlen", 3, CORRECTED, hashes.hstrlen),
    _reads("hscan", -3, CORRECTED, hashes.hscan),
    _reads("hlen", 2, PASSED),
    _reads("hexists", 3, PASSED),
    _writes("hset", -4, CORRECTED, hashes.hset),
    _writes("hmset", -4, CORRECTED, hashes.hmset),
    _writes("hsetnx", 4, PASSED, hashes.hsetnx),
    _writes("hdel", -3, CORRECTED, hashes.hdel),
    _writes("hincrby", 4, CORRECTED, hashes.hincrby),
    _writes("hincrbyfloat", 4, CORRECTED, hashes.hincrbyfloat),
    # Lists.
    _reads("llen", 2, PASSED),
    _reads("lindex", 3, PASSED, lists.lindex),
    _reads("lrange", 4, CORRECTED, lists.lrange),
    _writes("lpush", -3, CORRECTED, lists.push(b"LPUSH")),
    _writes("rpush", -3, CORRECTED, lists.push(b"RPUSH")),
    _writes("lpushx", -3, CORRECTED, lists.push(b"LPUSHX")),
    _writes("rpushx", -3, CORRECTED, lists.push(b"RPUSHX")),
    _writes("lpop", -2, CORRECTED, lists.pop(b"LPOP")),
    _writes("rpop", -2, CORRECTED, lists.pop(b"RPOP")),
    _writes("lset", 4, PASSED, lists.lset),
    _writes("ltrim", 4, CORRECTED, lists.ltrim),
    _writes("lrem", 4, PASSED, lists.lrem),
    _writes("linsert", 5, CORRECTED, lists.linsert),
    _writes("rpoplpush", 3, CORRECTED, lists.rpoplpush, FIRST_TWO),
    _writes("lmove", 5, ADDED, lists.lmove, FIRST_TWO),
    # Sets.
    _reads("scard", 2, CORRECTED, sets.scard),
    _reads("sismember", 3, PASSED),
    _reads("smismember", -3, CORRECTED, sets.smismember),
    _reads("smembers", 2, CORRECTED, sets.smembers),
    _reads("srandmember", -2, CORRECTED, sets.srandmember),
    _reads("sscan", -3, CORRECTED, sets.sscan),
    _writes("sadd", -3, CORRECTED, sets.sadd),
    _writes("srem", -3, CORRECTED, sets.srem),
    _writes("spop", -2, CORRECTED, sets.spop),
    _writes("smove", 4, CORRECTED, sets.smove, FIRST_TWO),
    _reads("sunion", -2, CORRECTED, sets.combine(sets.union), EVERY),
    _reads("sinter", -2, CORRECTED, sets.combine(sets.intersection), EVERY),
    _reads("sdiff", -2, CORRECTED, sets.combine(sets.difference), EVERY),
    _writes("sunionstore", -3, CORRECTED, sets.store(sets.union), EVERY, Reach.REPLACED_KEY),
    _writes("sinterstore", -3, CORRECTED, sets.store(sets.intersection), EVERY, Reach.REPLACED_KEY),
    _writes("sdiffstore", -3, CORRECTED, sets.store(sets.difference), EVERY, Reach.REPLACED_KEY),
    # Sorted sets.
    _reads("zcard", 2, PASSED),
    _reads("zscore", 3, CORRECTED, zsets.zscore),
    _reads("zmscore", -3, CORRECTED, zsets.zmscore),
    _reads("zrank", -3, CORRECTED, zsets.zrank(b"ZRANK")),
    _reads("zrevrank", -3, CORRECTED, zsets.zrank(b"ZREVRANK")),
    _reads("zscan", -3, CORRECTED, zsets.zscan),
    _reads("zcount", 4, CORRECTED, zset_ranges.between(b"ZCOUNT", BY_SCORE)),
    _reads("zlexcount", 4, CORRECTED, zset_ranges.between(b"ZLEXCOUNT", BY_NAME)),
    _reads("zrange", -4, CORRECTED, zset_ranges.zrange(None, None)),
    _reads("zrevrange", -4, CORRECTED, zset_ranges.zrange(BY_RANK, True)),
    _reads("zrangebyscore", -4, CORRECTED, zset_ranges.zrange(BY_SCORE, False)),
    _reads("zrevrangebyscore", -4, CORRECTED, zset_ranges.zrange(BY_SCORE, True)),
    _reads("zrangebylex", -4, CORRECTED, zset_ranges.zrange(BY_NAME, False)),
    _reads("zrevrangebylex", -4, ADDED, zset_ranges.zrange(BY_NAME, True)),
    _writes("zadd", -4, CORRECTED, zsets.zadd),
    _writes("zincrby", 4, CORRECTED, zsets.zincrby),
    _writes("zrem", -3, CORRECTED, zsets.zrem),
    _writes("zpopmin", -2, ADDED, zset_ranges.zpop(is_reversed=False)),
    _writes("zpopmax", -2, ADDED, zset_ranges.zpop(is_reversed=True)),
    _writes("zremrangebyrank", 4, CORRECTED, zset_ranges.zremrangebyrank),
    _writes("zremrangebyscore", 4, CORRECTED, zset_ranges.between(b"ZREMRANGEBYSCORE", BY_SCORE)),
    _writes("zremrangebylex", 4, CORRECTED, zset_ranges.between(b"ZREMRANGEBYLEX", BY_NAME)),
    _stores_scores("zunionstore", zsets.zunionstore),
    _stores_scores("zinterstore", zsets.zinterstore),
    # Vector sets.
    _writes("vadd", -5, PASSED, vectors.yes_or_no(b"VADD")),
    _writes("vrem", 3, PASSED, vectors.yes_or_no(b"VREM")),
    _reads("vismember", 3, PASSED, vectors.yes_or_no(b"VISMEMBER")),
    _reads("vcard", 2, PASSED),
    _reads("vdim", 2, PASSED),
    _reads("vemb", -3, PASSED, vectors.vemb),
    _reads("vinfo", 2, PASSED, vectors.vinfo),
    _reads("vsim", -4, PASSED, vectors.vsim),
]

COMMANDS = {command.name: command for command in _TABLE}
BY_SPELLING = {
    spelling.encode(): command
    for name, command in COMMANDS.items()
    for spelling in (name, name.upper())
}
