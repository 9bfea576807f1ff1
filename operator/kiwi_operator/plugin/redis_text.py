"""Commands as redis-cli reads them from a line, and replies as it prints them."""

import re

from kiwi_operator.plugin.resp import Kind, Reply

_WORD = re.compile(
    rb"""\s*(?=\S)([^\s"']*)(?:"((?:\\.|[^"\\])*)"|'((?:\\'|[^'])*+)')?(?=\s|\Z)""", re.DOTALL
)
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"a": b"\a", b"b": b"\b"}
_ESCAPES = {byte: b"\\" + letter for letter, byte in _ESCAPED.items()}
_ESCAPES |= {b"\\": b"\\\\", b'"': b'\\"'}
_LABELS = {Kind.ERROR: b"(error) ", Kind.INTEGER: b"(integer) ", Kind.DOUBLE: b"(double) "}
# The mark after an item's number, and the name of an empty one.
_COLLECTIONS = {Kind.ARRAY: (b")", b"array"), Kind.SET: (b"~", b"set"), Kind.MAP: (b"#", b"hash")}
_REPORT = re.compile(rb"info( .*)?|client (list|info)|cluster (nodes|info)", re.IGNORECASE)


def split(line: bytes) -> list[bytes] | None:
    """None if its quotes are wrong."""
    words, position, line = [], 0, line.strip()
    while position < len(line):
        if (match := _WORD.match(line, position)) is None:
            return None
        bare, double, single = match.groups(b"")
        unescaped = re.sub(rb"\\(x[0-9a-fA-F]{2}|.)", _unescape, double, flags=re.DOTALL)
        words.append(bare + unescaped + single.replace(b"\\'", b"'"))
        position = match.end()
    return words


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return _ESCAPED.get(code, code) if len(code) == 1 else bytes([int(code[1:], 16)])


def render(command: list[bytes], reply: Reply, *, raw: bool) -> bytes:
    """A report for people, such as INFO's, is never quoted."""
    if _REPORT.fullmatch(b" ".join(command[:2])):
        return _raw(reply)
    return (_raw(reply) if raw else _decorated(reply, b"")) + b"\n"


def _raw(reply: Reply) -> bytes:
    if reply.kind is Kind.MAP:
        return b"\n".join(_raw(key) + b" " + _raw(value) for key, value in reply.pairs)
    if reply.kind in _COLLECTIONS:
        return b"\n".join(map(_raw, reply.items))
    if reply.kind is Kind.BOOLEAN:
        return _decorated(reply, b"")
    return reply.text + b"\n" * (reply.kind is Kind.ERROR)


def _decorated(reply: Reply, indent: bytes) -> bytes:
    match reply.kind:
        case Kind.STRING:
            return b'"%b"' % re.sub(rb'[^ -~]|["\\]', _escape, reply.text)
        case Kind.NULL:
            return b"(nil)"
        case Kind.BOOLEAN:
            return b"(true)" if reply.text == b"t" else b"(false)"
        case Kind.ARRAY | Kind.SET | Kind.MAP:
            return _numbered(reply, indent)
    return _LABELS.get(reply.kind, b"") + reply.text


def _escape(match: re.Match[bytes]) -> bytes:
    return _ESCAPES.get(match[0]) or b"\\x%02x" % ord(match[0])


def _numbered(reply: Reply, indent: bytes) -> bytes:
    mark, name = _COLLECTIONS[reply.kind]
    width = len(str(len(reply.pairs if reply.kind is Kind.MAP else reply.items)))
    inner = indent + b" " * (width + 2)
    if reply.kind is Kind.MAP:
        entries = [
            _decorated(key, inner)
            + b" => "
            + (b"\n" + inner) * _has_several_lines(value)
            + _decorated(value, inner)
            for key, value in reply.pairs
        ]
    else:
        entries = [_decorated(item, inner) for item in reply.items]
    lines = (b"%*d%b %b" % (width, number, mark, one) for number, one in enumerate(entries, 1))
    return (b"\n" + indent).join(lines) or b"(empty %b)" % name


def _has_several_lines(reply: Reply) -> bool:
    values = reply.items[1::2] if reply.kind is Kind.MAP else reply.items
    return len(values) > 1 or any(map(_has_several_lines, values))
