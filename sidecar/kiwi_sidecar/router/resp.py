"""Replies on the wire. They stay bytes unless several have to become one."""

from collections.abc import Callable, Iterable
from typing import Any

import hiredis

OK = b"+OK\r\n"
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_STATUS, _INTEGER, _BULK = b"+:$"


def pack(words: Iterable[bytes]) -> bytes:
    """An array of strings: a request, or a reply that lists keys."""
    return _pack_command(tuple(words))


def error(text: str | bytes) -> bytes:
    """It may quote a client, whose line breaks must not make a second reply."""
    line = text.encode() if isinstance(text, str) else text
    return b"-%b\r\n" % line.translate(_ON_ONE_LINE)


def wrong_arity(name: bytes) -> bytes:
    return error(b"ERR wrong number of arguments for '%b' command" % name)


def integer(number: int) -> bytes:
    return b":%d\r\n" % number


def bulk(text: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(text), text)


def null(protocol: int) -> bytes:
    return b"_\r\n" if protocol == 3 else b"$-1\r\n"


def is_error(reply: bytes) -> bool:
    return reply[:1] == b"-"


def decode(reply: bytes) -> Any:
    reader = hiredis.Reader()
    reader.feed(reply)
    return reader.gets()


def is_whole(reply: bytes) -> bool:
    """Whether this is exactly one reply, and not an error, whose end cannot be told."""
    if not reply.endswith(b"\r\n"):
        return False
    kind = reply[0]
    if kind in (_STATUS, _INTEGER):
        return reply.index(b"\r") == len(reply) - 2
    if kind == _BULK:
        end = reply.index(b"\r")
        length = int(reply[1:end])
        return len(reply) == (end + 2 if length < 0 else end + length + 4)
    if is_error(reply):
        return False
    reader = hiredis.Reader(notEnoughData=...)
    reader.feed(reply)
    return reader.gets() is not ... and not reader.has_data()
