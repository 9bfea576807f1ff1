"""An asyncio client that keeps each reply's RESP type, which client libraries drop."""

import asyncio
from typing import NamedTuple

import hiredis

PATIENCE_SECONDS = 60
_SHOWN_BYTES = 60
_SHOWN_ITEMS = 14


class Reply(NamedTuple):
    """`kind` is RESP's first byte. A map's value is its keys and values in turn."""

    kind: str
    value: bytes | tuple | None

    def __str__(self):
        if self.value is None:
            return f"{self.kind}-1"
        if isinstance(self.value, tuple):
            return f"{self.kind}[{abridge(self.value, str)}]"
        return self.kind + (quote(self.value) if self.kind in "$=" else repr(self.value)[2:-1])


LOST = Reply("?", b"(the connection closed)")
SILENT = Reply("?", b"(no reply)")
GARBLED = Reply("?", b"(not RESP)")


def quote(word):
    """As valkey-cli reads it, unless it is long."""
    if len(word) > _SHOWN_BYTES:
        return f"{quote(word[:20])}...({len(word)} bytes)"
    text = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in word)
    return text if text and not set(text) & set(" \\'") else f'"{text}"'


def abridge(items, show=quote):
    rest = f" ...({len(items)} in all)" if len(items) > _SHOWN_ITEMS else ""
    return " ".join(map(show, items[:_SHOWN_ITEMS])) + rest


def parse(data, start=0):
    """Returns a whole reply, and its end."""
    end = data.index(b"\r\n", start)
    kind, line, end = chr(data[start]), data[start + 1 : end], end + 2
    if kind in "+-:,_#":
        return Reply(kind, bytes(line)), end
    size = int(line)
    if size == -1:
        return Reply(kind, None), end
    if kind in "$=":
        if not data.startswith(b"\r\n", end + size):
            raise ValueError("a string is longer than it says")
        return Reply(kind, bytes(data[end : end + size])), end + size + 2
    if kind not in "*~%":
        raise ValueError("an unknown type")
    items = []
    for _ in range(size * 2 if kind == "%" else size):
        item, end = parse(data, end)
        items.append(item)
    return Reply(kind, tuple(items)), end


class Connection(asyncio.Protocol):
    def __init__(self):
        self._data = bytearray()
        self._framer = hiredis.Reader(notEnoughData=Ellipsis)
        self._replies = []
        self._wanted = 0
        self._waiter = None
        self._failure = None

    @classmethod
    async def open(cls, address):
        return (await asyncio.get_running_loop().create_connection(cls, *address))[1]

    def ask(self, commands):
        """Sends them at once. The future has a reply for each, even if the server fails."""
        loop = asyncio.get_running_loop()
        self._wanted, self._waiter = len(commands), loop.create_future()
        self._timer = loop.call_later(PATIENCE_SECONDS, self._fail, SILENT)
        waiter = self._waiter
        if not self._failure:
            self._transport.write(b"".join(map(hiredis.pack_command, commands)))
        self._deliver()
        return waiter

    def close(self):
        self._transport.abort()

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._fail(LOST)

    def data_received(self, data):
        """hiredis finds where a reply ends, so that a long one is parsed only once."""
        self._data += data
        self._framer.feed(data)
        try:
            while self._framer.gets() is not Ellipsis:
                reply, end = parse(self._data)
                self._replies.append(reply)
                del self._data[:end]
        except (hiredis.ProtocolError, ValueError):
            self._fail(GARBLED)
        self._deliver()

    def _fail(self, failure):
        self._failure = self._failure or failure
        self._deliver()

    def _deliver(self):
        if self._waiter and (self._failure or len(self._replies) >= self._wanted):
            replies, self._replies = self._replies[: self._wanted], self._replies[self._wanted :]
            self._timer.cancel()
            if not self._waiter.cancelled():
                self._waiter.set_result(replies + [self._failure] * (self._wanted - len(replies)))
            self._waiter = None
