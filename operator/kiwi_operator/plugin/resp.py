"""Redis's protocol, versions 2 and 3.

Client libraries drop a reply's type, such as status or string, which redis-cli's output shows.
"""

from enum import Enum
from typing import IO, NamedTuple


class Kind(Enum):
    STATUS = b"+"
    ERROR = b"-"
    INTEGER = b":"
    DOUBLE = b","
    BOOLEAN = b"#"
    NULL = b"_"
    STRING = b"$"
    VERBATIM = b"="
    ARRAY = b"*"
    SET = b"~"
    MAP = b"%"


class Reply(NamedTuple):
    kind: Kind
    text: bytes = b""
    items: tuple["Reply", ...] = ()  # a map's keys and values take turns

    @property
    def pairs(self) -> list[tuple["Reply", "Reply"]]:
        return list(zip(self.items[::2], self.items[1::2], strict=True))

    @property
    def has_error(self) -> bool:
        """EXEC gives its commands' errors inside an array."""
        return self.kind is Kind.ERROR or any(item.has_error for item in self.items)


def pack(words: list[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(one), one) for one in words)


def read(stream: IO[bytes]) -> Reply:
    """Raises EOFError if the stream ends before the reply does."""
    line = stream.readline()
    if not line.endswith(b"\r\n"):
        raise EOFError
    kind, text = Kind(line[:1]), line[1:-2]
    if kind in (Kind.STRING, Kind.ARRAY) and text == b"-1":
        return Reply(Kind.NULL)
    if kind in (Kind.STRING, Kind.VERBATIM):
        content = stream.read(size := int(text) + 2)
        if len(content) < size:
            raise EOFError
        return Reply(kind, content[len(b"txt:") if kind is Kind.VERBATIM else 0 : -2])
    if kind in (Kind.ARRAY, Kind.SET, Kind.MAP):
        count = int(text) * (2 if kind is Kind.MAP else 1)
        return Reply(kind, items=tuple(read(stream) for _ in range(count)))
    return Reply(kind, text)
