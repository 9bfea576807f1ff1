"""When two replies that are not the same bytes are both right, because Redis leaves it open."""

import re

_LONG_NUMBER = re.compile(rb"-?[\d.]{17,}(e[+-]\d+)?")
SCANS = {b"SCAN", b"HSCAN", b"SSCAN", b"ZSCAN"}
RANDOM = {b"SPOP", b"SRANDMEMBER", b"RANDOMKEY"}


def agree(words, ours, theirs, slack_millis):
    """`slack_millis` is how far apart the two servers' clocks for one expiry may be."""
    if ours == theirs:
        return True
    if ours.kind != theirs.kind or ours.value is None or theirs.value is None:
        return False
    name = words[0].upper()
    if ours.kind == "-":
        # Kiwi, the judge of these, words its errors in its own way.
        return name.startswith(b"V") and ours.value.split()[0] == theirs.value.split()[0]
    if name in (b"TTL", b"PTTL"):
        low, high = sorted([int(ours.value), int(theirs.value)])
        return low >= 0 and high - low <= 1 + slack_millis / (1000 if name == b"TTL" else 1)
    if name.startswith(b"Z") and name not in SCANS:
        return _same_scores(ours, theirs)
    has_actions = name in (b"CLIENT", b"COMMAND", b"CONFIG")
    view = _VIEWS.get(b" ".join(words[:2]).upper() if has_actions else name)
    if view is _key_positions and len(words) == 2:  # each lists all of its own commands
        view = _type_only
    try:
        return view is not None and view(ours) == view(theirs)
    except (TypeError, ValueError, IndexError, AttributeError):  # ours has another shape
        return False


def members(reply):
    if isinstance(reply.value, tuple):
        return [item.value for item in reply.value]
    return [reply.value] if reply.kind == "$" and reply.value is not None else []


def scanned(words, pages):
    """A whole scan's entries. A scan may repeat one, and ZSCAN's digits depend on the encoding."""
    name, items = words[0].upper(), [item for page in pages for item in page.value[1].value]
    is_bare = words[-1].upper() in (b"NOVALUES", b"NOSCORES") and len(words) % 2 == 0
    if name in (b"SCAN", b"SSCAN") or is_bare:
        return sorted(set(items))
    if name == b"ZSCAN":
        items[1::2] = [one._replace(value=b"%r" % (float(one.value) + 0)) for one in items[1::2]]
    return [item for pair in sorted(set(_pairs(items))) for item in pair]


def _pairs(items):
    return list(zip(items[::2], items[1::2], strict=True))


def _same_scores(ours, theirs):
    """Valkey keeps a score of -0 only in a large set, and writes a few with needless digits."""
    if ours.kind != theirs.kind or type(ours.value) is not type(theirs.value):
        return False
    if isinstance(ours.value, tuple):
        is_as_long = len(ours.value) == len(theirs.value)
        return is_as_long and all(map(_same_scores, ours.value, theirs.value))
    if ours.value == theirs.value or {ours.value, theirs.value} == {b"0", b"-0"}:
        return True
    is_long = ours.kind in "$," and _LONG_NUMBER.fullmatch(theirs.value)
    return bool(is_long) and float(ours.value) == float(theirs.value)


def _unordered(reply):
    return sorted(reply.value)


def _shape(reply):
    return [item.kind for item in reply.value] if isinstance(reply.value, tuple) else None


def _type_only(reply):
    return None


def _description(reply):
    fields = {name.value: value for name, value in _pairs(reply.value)}
    own = (b"server", b"version", b"id", b"modules", b"vset-uid")
    return {name: value.kind if name in own else value for name, value in fields.items()}


def _key_positions(reply):
    """Each command's name, arity, first key, last key and step, which clients route by."""
    return [(one.value[:2], one.value[3:6]) if one.value else one for one in reply.value]


_VIEWS = {
    **dict.fromkeys(b"KEYS HKEYS HVALS SMEMBERS SDIFF SINTER SUNION".split(), _unordered),
    b"HGETALL": lambda reply: sorted(_pairs(reply.value)),
    # Sent alone, these are also checked against the data.
    **dict.fromkeys(SCANS | RANDOM, _shape),
    # These describe the server itself.
    b"TIME": lambda reply: (_shape(reply), len(reply.value[0].value)),
    b"HELLO": _description,
    b"VINFO": _description,
    b"COMMAND INFO": _key_positions,
    b"CONFIG GET": _shape,
    **dict.fromkeys([b"INFO", b"CLIENT ID", b"CLIENT INFO"], _type_only),
    **dict.fromkeys([b"COMMAND", b"COMMAND COUNT", b"COMMAND LIST"], _type_only),
}
