"""Replies on the wire. Engines are always asked in RESP2; `protocol` is the client's version."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import hiredis

OK = b"+OK\r\n"
NULL = b"$-1\r\n"
ZERO = b":0\r\n"
ONE = b":1\r\n"
EMPTY_ARRAY = b"*0\r\n"
LOST_BYTE = "\N{REPLACEMENT CHARACTER}".encode()  # what Kiwi gives for bytes that are not UTF-8
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_STATUS, _INTEGER, _BULK = b"+:$"


def pack(words: Iterable[bytes]) -> bytes:
    """An array of strings: a request, or a reply that lists keys."""
    return _pack_command(tuple(words))


def strings(words: Sequence[bytes]) -> bytes:
    """The elements of such an array, without its header."""
    return pack(words).partition(b"\n")[2] if words else b""


def error(text: str | bytes) -> bytes:
    """It may quote a client, whose line breaks must not make a second reply."""
    line = text.encode() if isinstance(text, str) else text
    return b"-%b\r\n" % line.rstrip(b"\r\n").translate(_ON_ONE_LINE)


def integer(number: int) -> bytes:
    return b":%d\r\n" % number


def bulk(text: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(text), text)


def null(protocol: int) -> bytes:
    return b"_\r\n" if protocol == 3 else NULL


def null_array(protocol: int) -> bytes:
    return b"_\r\n" if protocol == 3 else b"*-1\r\n"


def optional(text: bytes | None, protocol: int) -> bytes:
    return null(protocol) if text is None else bulk(text)


def double(text: bytes, protocol: int) -> bytes:
    return b",%b\r\n" % text if protocol == 3 else bulk(text)


def verbatim(text: bytes, protocol: int) -> bytes:
    return b"=%d\r\ntxt:%b\r\n" % (len(text) + 4, text) if protocol == 3 else bulk(text)


def array(replies: Sequence[bytes]) -> bytes:
    return b"".join([b"*%d\r\n" % len(replies), *replies])


def map_header(pairs: int, protocol: int) -> bytes:
    return b"%%%d\r\n" % pairs if protocol == 3 else b"*%d\r\n" % (2 * pairs)


def set_header(members: int, protocol: int) -> bytes:
    return (b"~%d\r\n" if protocol == 3 else b"*%d\r\n") % members


def mapping(replies: Mapping[bytes, bytes], protocol: int) -> bytes:
    pairs = (bulk(name) + reply for name, reply in replies.items())
    return b"".join([map_header(len(replies), protocol), *pairs])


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
