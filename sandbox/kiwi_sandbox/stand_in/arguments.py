"""Reads a command's arguments as strictly as Kiwi does, which is more strictly than Python."""

import math
import re
from collections.abc import Callable, Sequence

from kiwi_sandbox.stand_in.resp import CommandError

INTEGERS = range(-(2**63), 2**63)
NOT_AN_INTEGER = "ERR value is not an integer or out of range"
SYNTAX_ERROR = "ERR syntax error"

_INTEGER = re.compile(rb"([+-]?)0*([0-9]{1,19})")
_FLOAT = re.compile(rb"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_GLOB_TOKEN = re.compile(rb"\[(\^?)((?:\\.|[^]]-.|[^]])*)\]?|\\?(.)", re.DOTALL)
_CLASS_ITEM = re.compile(rb"\\(.)|(.)-(.)|(.)", re.DOTALL)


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


def glob(pattern: bytes) -> Callable[[bytes], object]:
    """Redis's dialect, which `fnmatch` lacks: `[^a]` negates, and a backslash escapes."""
    runs = [b""]  # between the stars
    for token in _GLOB_TOKEN.finditer(pattern):
        if token[0] == b"*":
            runs.append(b"")
        elif token[3] is None:
            runs[-1] += _character_class(token[2], is_negated=bool(token[1]))
        else:
            runs[-1] += b"." if token[0] == b"?" else re.escape(token[3])
    # Taking each inner run at its first chance keeps many stars from taking exponential time.
    inner = b"".join(b"(?>.*?%b)" % run for run in runs[1:-1])
    last = b".*" + runs[-1] if len(runs) > 1 else b""
    matches = re.compile(runs[0] + inner + last, re.DOTALL).fullmatch
    return lambda key: matches(key) if key else pattern in (b"", b"*")


def _character_class(items: bytes, *, is_negated: bool) -> bytes:
    members: set[int] = set()
    for item in _CLASS_ITEM.findall(items):
        ends = b"".join(item)
        members.update(range(min(ends), max(ends) + 1))
    chosen = bytes(byte for byte in range(256) if (byte in members) != is_negated)
    return b"[%b]" % re.escape(chosen) if chosen else b"(?!)"
