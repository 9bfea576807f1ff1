"""The only differences from Valkey that pass. docs/compatibility.md tells users of each."""

from collections.abc import Callable
from typing import NamedTuple

_LATEST_EXPIRY_MILLIS = 9 * 10**15
_EXPIRY_UNITS = {
    **dict.fromkeys([b"EXPIRE", b"EXPIREAT", b"SETEX", b"EX", b"EXAT"], 1000),
    **dict.fromkeys([b"PEXPIRE", b"PEXPIREAT", b"PSETEX", b"PX", b"PXAT"], 1),
}


class Allowed(NamedTuple):
    """Each one is also seen to have changed no data."""

    reason: str
    covers: Callable


def _refuses_infinity(one):
    is_scored = one.name in (b"ZADD", b"ZINCRBY", b"ZUNIONSTORE", b"ZINTERSTORE")
    return is_scored and one.ours.kind == "-" and b"infinit" in one.ours.value.lower()


def _refuses_far_expiry(one):
    times = [(one.name, *one.words[2:3]), *zip(one.words[2:], one.words[3:], strict=False)]
    return one.ours.kind == "-" and any(
        int(time[0]) * _EXPIRY_UNITS.get(option.upper(), 0) > _LATEST_EXPIRY_MILLIS
        for option, *time in times
        if time and time[0].isdigit()
    )


def _aborts_after_idle_write(one):
    return one.name == b"EXEC" and one.ours.value in (None, b"") and one.is_watched_key_written


def _tells_slot(one):
    return [word.upper() for word in one.words[:2]] == [b"CLUSTER", b"KEYSLOT"]


def _refuses_keys_of_bad_count(one):
    """Valkey reads the count with atoi here, which takes 1.0 and 4294967297 for 1."""
    match [word.upper() for word in one.words]:
        case [b"COMMAND", b"GETKEYS", b"ZUNIONSTORE" | b"ZINTERSTORE", _, count, *rest]:
            is_good = count in {b"%d" % number for number in range(1, len(rest) + 1)}
            return not is_good and (one.ours.kind, one.theirs.kind) == ("-", "*")
    return False


ALLOWED = [
    Allowed("An infinite score is refused", _refuses_infinity),
    Allowed("An expiry past 9e15 ms is refused", _refuses_far_expiry),
    Allowed("EXEC may abort after a write that left a watched key alone", _aborts_after_idle_write),
    Allowed("CLUSTER KEYSLOT is answered, though there is no cluster", _tells_slot),
    Allowed("COMMAND GETKEYS refuses a count that the command would", _refuses_keys_of_bad_count),
]
