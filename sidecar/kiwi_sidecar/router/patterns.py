"""The patterns of MATCH and KEYS."""

import re
from collections.abc import Callable

from kiwi_sidecar.router.errors import Rejection

LONGEST_PATTERN_BYTES = 1024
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
    if len(pattern) > LONGEST_PATTERN_BYTES:
        raise Rejection(f"ERR this pattern may have at most {LONGEST_PATTERN_BYTES} bytes")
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
    ends = (sorted(b"".join(item)) for item in _CLASS_ITEM.findall(items))
    ranges = b"".join(rb"\x%02x-\x%02x" % (one[0], one[-1]) for one in ends)
    if not ranges:
        return b"." if is_negated else b"(?!)"
    return b"[%b%b]" % (b"^" * is_negated, ranges)
