"""Requests and replies on the wire.

A reply is `bytes` (bulk), `str` (simple), a number, a bool, None, a list or a dict.

Arguments are read as strictly as Kiwi does it, which is more strictly than Python.
"""

import math
import re
from collections.abc import Iterator, Sequence

import hiredis
import numpy as np

INTEGERS = range(-(2**63), 2**63)
NOT_AN_INTEGER = "ERR value is not an integer or out of range"
SYNTAX_ERROR = "ERR syntax error"

_INTEGER = re.compile(rb"([+-]?)0*([0-9]{1,19})")
_FLOAT = re.compile(rb"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class CommandError(Exception):
    """Its text is the error reply."""


def number_text(number: float) -> bytes:
    """The shortest digits that give the number back, and never an exponent."""
    return np.format_float_positional(number, trim="-").encode()


def lossy(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


def encode(reply: object, protocol: int) -> bytes:
    is_third = protocol == 3
    match reply:
        case bytes():
            return b"$%d\r\n%b\r\n" % (len(reply), reply)
        case str():
            return b"+%b\r\n" % reply.encode()
        case CommandError():
            # It may quote the client, whose line break must not end the reply as it does in Kiwi.
            return b"-%b\r\n" % b" ".join(str(reply).encode().splitlines())
        case None:
            return b"_\r\n" if is_third else b"$-1\r\n"
        case bool() if is_third:
            return b"#t\r\n" if reply else b"#f\r\n"
        case int():
            return b":%d\r\n" % reply
        case float():
            return b",%b\r\n" % number_text(reply) if is_third else encode(number_text(reply), 2)
        case list():
            return b"*%d\r\n" % len(reply) + b"".join(encode(one, protocol) for one in reply)
        case dict():
            head = b"%%%d\r\n" % len(reply) if is_third else b"*%d\r\n" % (2 * len(reply))
            return head + b"".join(encode(one, protocol) for pair in reply.items() for one in pair)
    raise TypeError(f"{type(reply)} is not a reply")


class Requests:
    """hiredis knows no inline commands, so those are split here while it holds no partial one."""

    LONGEST_LINE = 1 << 16

    def __init__(self) -> None:
        self._reader = hiredis.Reader()
        self._is_between_arrays = True
        self._line = b""

    def feed(self, data: bytes) -> Iterator[list[bytes]]:
        """Raises `hiredis.ProtocolError`."""
        data, self._line = self._line + data, b""
        while self._is_between_arrays and not data.startswith(b"*"):
            line, newline, data = data.partition(b"\n")
            if len(line) > self.LONGEST_LINE:
                raise hiredis.ProtocolError("an inline command is too long")
            if not newline:
                self._line = line
                return
            if words := line.split():
                yield words
        self._reader.feed(data)
        self._is_between_arrays = False
        while not self._is_between_arrays and (request := self._reader.gets()) is not False:
            self._is_between_arrays = not self._reader.has_data()
            if not isinstance(request, list) or not all(type(one) is bytes for one in request):
                raise hiredis.ProtocolError("a request is not an array of strings")
            if request:
                yield request


def wrong_arity(name: str) -> CommandError:
    return CommandError(f"ERR wrong number of arguments for '{name}' command")


def integer(text: bytes, *, least: int = INTEGERS.start, error: str = NOT_AN_INTEGER) -> int:
    match = _INTEGER.fullmatch(text)
    if not match or not least <= (number := int(match[1] + match[2])) < INTEGERS.stop:
        raise CommandError(error)
    return number


def finite(text: bytes, *, error: str = "ERR value is not a valid float") -> float:
    if not _FLOAT.fullmatch(text) or math.isinf(float(text)):
        raise CommandError(error)
    return float(text)


def pairs(name: str, arguments: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
    if not arguments or len(arguments) % 2:
        raise wrong_arity(name)
    return list(zip(arguments[::2], arguments[1::2], strict=True))


def scan_options(arguments: Sequence[bytes], *known: bytes) -> dict[bytes, bytes]:
    options = dict(zip(map(bytes.upper, arguments[::2]), arguments[1::2], strict=False))
    if len(arguments) % 2 or options.keys() - set(known):
        raise CommandError(SYNTAX_ERROR)
    return options
