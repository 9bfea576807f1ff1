"""Records what several clients saw while they fought over a few keys."""

import asyncio
import random
import time
from dataclasses import dataclass
from itertools import count

from tests.compatibility.forms import Form
from tests.compatibility.wire import Connection, abridge

KEYS = [b"s1", b"s2", b"s3", b"n", b"h", b"l1", b"l2", b"t1", b"t2", b"z"]
_CLIENTS = 5
_TURNS = 20
_FORMS = """
    GET string; SET string value; SET string value NX PX 900000; SET string value XX GET
    GETDEL string; GETSET string value; APPEND string value; GETEX string EX 900; PERSIST string
    MSET s1 value s2 value s3 value; MGET s1 s2 s3; MGET s3 s2 s1; MSETNX string value string value
    DEL key key; EXISTS s1 s2 s3; KEYS *; INCR n; INCR n; GET n; SET key value
    RENAME string string; RENAMENX set set; RENAME list list
    HSET h member value; HSETNX h member value; HDEL h member member; HGETALL h
    RPUSH list value value; LPOP list [2]; RPOPLPUSH list list; LMOVE list list LEFT RIGHT
    LRANGE list (0 -1|1 5|-2 9); LTRIM list -3 -1
    SADD set member member; SREM set member member member; SPOP set; SMOVE set set member
    SMEMBERS set; SCARD set; SINTERSTORE set set set; SUNIONSTORE set set set; SDIFF set set
    ZADD z [GT] score member score member; ZINCRBY z score member; ZREM z member member
    ZREMRANGEBYRANK z 0 -3; ZPOPMIN z; ZRANGE z 0 -1 WITHSCORES; ZUNIONSTORE z 2 z set
"""
_NAMED = {
    "key": KEYS,
    "string": KEYS[:3],
    "list": [b"l1", b"l2"],
    "set": [b"t1", b"t2"],
    "member": [b"a", b"b", b"\xff", b"\xfe"],
    "score": [b"1", b"2", b"3"],
}
_READ_ALL = [
    *((b"GET", key) for key in KEYS),
    *[(b"HGETALL", b"h"), (b"ZRANGE", b"z", b"0", b"-1", b"WITHSCORES")],
    *((b"LRANGE", key, b"0", b"-1") for key in _NAMED["list"]),
    *((b"SMEMBERS", key) for key in _NAMED["set"]),
]


@dataclass(frozen=True)
class Operation:
    """One command, or all of a transaction. An aborted transaction has no replies."""

    client: int
    called: int
    returned: int
    commands: tuple
    replies: tuple | None
    is_transaction: bool = False

    def __str__(self):
        asked = " ; ".join(map(abridge, self.commands))
        answered = "aborted" if self.replies is None else " ; ".join(map(str, self.replies))
        return f"{self.called}-{self.returned} us, client {self.client}: {asked} -> {answered}"


class _Arguments:
    def __init__(self, seed):
        self.pick = random.Random(seed).choice
        self._values = count()

    def value(self):
        """No two are alike. Kiwi garbles those that are not UTF-8."""
        return self.pick([b"v%d", b"\xff%d"]) % next(self._values)

    def __getattr__(self, name):
        return lambda: self.pick(_NAMED[name])


class Recorder:
    """Its connections stay open from one history to the next."""

    def __init__(self, connections, seed):
        self._connections = connections
        self._draw = _Arguments(seed)
        self._forms = Form.each_of(_FORMS)

    @classmethod
    async def open(cls, address, seed, connection=Connection):
        return cls([await connection.open(address) for _ in range(_CLIENTS)], seed)

    def close(self):
        for connection in self._connections:
            connection.close()

    async def record(self, *, flushes=True):
        """Returns a history that starts with no keys, and ends by reading them all."""
        self._history, self._started = [], time.monotonic_ns()
        # A few of the commands at a time, so that they meet often.
        self._menu = [self._draw.pick(self._forms) for _ in range(8)] * 4 + self._forms
        self._menu += [Form("FLUSHALL")] * 2 * flushes
        await self._connections[0].ask([(b"DEL", *KEYS)])
        await asyncio.gather(*map(self._work, range(_CLIENTS)))
        await self._send(0, _READ_ALL)
        return self._history

    async def _work(self, client):
        pick = self._draw.pick
        for _ in range(_TURNS):
            await asyncio.sleep(pick([0, 0, 0.001, 0.004]))
            style = pick(["alone", "alone", "alone", "pipeline", "transaction", "watch"])
            size = 1 if style == "alone" else pick([2, 3, 5])
            commands = [tuple(pick(self._menu).draw(self._draw)) for _ in range(size)]
            if style == "watch":
                await self._send(client, [(b"WATCH", pick(KEYS)), commands.pop()])
            if style in ("watch", "transaction"):
                await self._transact(client, commands)
            else:
                await self._send(client, commands)

    async def _timed(self, client, commands):
        called = time.monotonic_ns()
        replies = await self._connections[client].ask(commands)
        times = [(moment - self._started) // 1000 for moment in (called, time.monotonic_ns())]
        return times, replies

    async def _send(self, client, commands):
        times, replies = await self._timed(client, commands)
        for words, reply in zip(commands, replies, strict=True):
            self._history.append(Operation(client, *times, (words,), (reply,)))

    async def _transact(self, client, commands):
        times, (*_, result) = await self._timed(client, [(b"MULTI",), *commands, (b"EXEC",)])
        assert result.kind == "*", f"{commands} -> {result}"
        self._history.append(Operation(client, *times, tuple(commands), result.value, True))
