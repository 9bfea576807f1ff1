"""Splits a client's bytes into requests.

hiredis's reader cannot be given a stranger's bytes: it allocates whatever an array's header claims,
has no size limit, and knows no inline commands. Engines get each request packed anew, so they never
read it differently.
"""

import re

from kiwi_sidecar.router.execution.request import WORD_OVERHEAD_BYTES
from kiwi_sidecar.router.resp import pack

MOST_WORDS = 1 << 20
LONGEST_INLINE_BYTES = 65_536

_SMALL_BYTES = 16_384
_SHORT_BYTES = 512
_FEW_WORDS = {b"*%d\r\n" % count: count for count in range(1, 10)}
_LONGEST_HEADER_BYTES = 32
_HEADER = re.compile(rb"[*$](-?\d{1,20})\r\n")
_INLINE_WORD = re.compile(
    rb"""([^\s"']*+)(?:"((?:\\.|[^"\\])*+)"|'((?:\\'|[^'])*+)')?(?:\s+|$)""", re.DOTALL
)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}
_ARRAY, _BULK = b"*$"


class BadRequest(Exception):
    """The stream cannot be followed past it."""


class RequestTooLarge(BadRequest):
    pass


class Parser:
    def __init__(self) -> None:
        self.unread = bytearray()
        self.size = 0  # of the request last returned, or of what is read of the next
        self._words: list[bytes] = []
        self._missing = 0

    @property
    def buffered_bytes(self) -> int:
        begun = self.size + WORD_OVERHEAD_BYTES * len(self._words) if self._missing else 0
        return len(self.unread) + begun

    def read_lone(self, data: bytes, most_bytes: int) -> list[bytes] | None:
        """The quick way for what most reads hold: one small request, with no line break in a word.

        Anything else is left for `read`.
        """
        size = len(data)
        if size <= _SMALL_BYTES and size <= most_bytes and not (self.unread or self._missing):
            words = data.split(b"\r\n")[2::2]
            if words and pack(words) == data:
                self.size = size
                return words
        self.unread += data
        return None

    def read(self, most_bytes: int) -> list[bytes] | None:
        """None until a request is complete. An empty one asks for no reply."""
        if not self._missing:
            if not self.unread:
                return None
            if self.unread[0] != _ARRAY:
                return self._read_inline(most_bytes)
            if words := self._read_short(most_bytes):
                return words
            if (header := self._header()) is None:
                return None
            count, self.size = header
            if count > MOST_WORDS:
                raise BadRequest(f"a request has over {MOST_WORDS} words; split it")
            del self.unread[: self.size]
            self._missing = max(count, 0)
        while self._missing:
            if not self._read_word(most_bytes):
                return None
        words, self._words = self._words, []
        return words

    def _read_short(self, most_bytes: int) -> list[bytes] | None:
        """The same quick way, for the first request of a pipeline."""
        start = bytes(self.unread[: min(_SHORT_BYTES, most_bytes)])
        if (count := _FEW_WORDS.get(start[:4])) is None:
            return None
        words = start.split(b"\r\n", 2 * count + 1)[2::2]
        if not (len(words) == count and start.startswith(packed := pack(words))):
            return None
        self.size = len(packed)
        del self.unread[: self.size]
        return words

    def _header(self) -> tuple[int, int] | None:
        """The number that it gives, and its own length."""
        if found := _HEADER.match(self.unread):
            return int(found[1]), found.end()
        if len(self.unread) > _LONGEST_HEADER_BYTES or b"\n" in self.unread:
            raise BadRequest("invalid length")
        return None

    def _read_word(self, most_bytes: int) -> bool:
        unread = self.unread
        if unread and unread[0] != _BULK:
            raise BadRequest("a request must be an array of bulk strings, with no nesting")
        if (header := self._header()) is None:
            return False
        length, start = header
        end = start + length
        if length < 0:
            raise BadRequest("invalid length")
        if self.size + end + 2 > most_bytes:
            raise RequestTooLarge
        if len(unread) < end + 2:
            return False
        if not unread.startswith(b"\r\n", end):
            raise BadRequest("a string is longer than its stated length")
        self._words.append(bytes(memoryview(unread)[start:end]))
        del unread[: end + 2]
        self.size += end + 2
        self._missing -= 1
        return True

    def _read_inline(self, most_bytes: int) -> list[bytes] | None:
        end = self.unread.find(b"\n") + 1
        self.size = end or len(self.unread)
        if self.size > most_bytes:
            raise RequestTooLarge
        if self.size > LONGEST_INLINE_BYTES:
            raise BadRequest(f"an inline command is over {LONGEST_INLINE_BYTES} bytes")
        if not end:
            return None
        line = bytes(self.unread[:end])
        del self.unread[:end]
        return _inline_words(line)


def _inline_words(line: bytes) -> list[bytes]:
    """With quotes and escapes as Redis reads them."""
    words, position, line = [], 0, line.strip()
    while position < len(line):
        if (found := _INLINE_WORD.match(line, position)) is None:
            raise BadRequest("unbalanced quotes in request")
        bare, double, single = found.groups(b"")
        words.append(bare + _ESCAPE.sub(_unescaped, double) + single.replace(b"\\'", b"'"))
        position = found.end()
    return words


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code, letter = escape.groups()
    return bytes([int(code, 16)]) if code else _CONTROLS.get(letter, letter)
