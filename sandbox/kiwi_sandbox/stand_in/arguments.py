"""Reads a command's arguments as strictly as Kiwi does, which is more strictly than Python."""

import math
import re
from collections.abc import Sequence

from kiwi_sandbox.stand_in.resp import CommandError

INTEGERS = range(-(2**63), 2**63)
NOT_AN_INTEGER = "ERR value is not an integer or out of range"
SYNTAX_ERROR = "ERR syntax error"

_INTEGER = re.compile(rb"([+-]?)0*([0-9]{1,19})")
_FLOAT = re.compile(rb"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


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
