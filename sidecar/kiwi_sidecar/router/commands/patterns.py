"""The patterns of MATCH and KEYS."""

import re
from collections.abc import Callable

_GLOB_TOKEN = re.compile(rb"\[(\^?)((?:\\.|[^]]-.|[^]])*)\]?|\\?(.)", re.DOTALL)
_CLASS_ITEM = re.compile(rb"\\(.)|(.)-(.)|(.)", re.DOTALL)
_SPECIAL = re.compile(rb"[][*?\\]")


def is_literal(text: bytes) -> bool:
    return _SPECIAL.search(text) is None


def escape(text: bytes) -> bytes:
    """The pattern that matches only this."""
    return _SPECIAL.sub(rb"\\\g<0>", text)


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
