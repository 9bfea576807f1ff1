"""Tells beforehand which commands Kiwi would hang up on, unread, and splits them.

Kiwi reads 4 KiB at a time, parses an unfinished command from its start after each read, and gives
up once it has visited a million words in this way. It also copies each finished word again each
time, so a command with several large words takes it minutes.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

ALWAYS_FITS_BYTES = 16_384
TOO_LARGE = "ERR an engine cannot read a command with so many words and bytes; it was not run"

_READ_BYTES = 4096
_MOST_VISITS = 950_000  # a short read adds some
_MOST_WORDS = 65_000  # of the 65,535 that it takes
# Kiwi's work grows with words times bytes, so parts are far smaller than it could read.
_PART_WORDS = 4096
_PART_BYTES = 256 << 10
_WHOLE_BYTES = 2 << 20
_FRAMING_BYTES = len(b"$\r\n\r\n")


def fits(words: Sequence[bytes]) -> bool:
    """A word is visited once for each read from its start to the command's end."""
    if len(words) > _MOST_WORDS:
        return False
    sizes = (size + len(str(size)) + _FRAMING_BYTES for size in map(len, reversed(words)))
    return len(words) + sum(accumulate(sizes)) // _READ_BYTES <= _MOST_VISITS


def split(items: Sequence[Sequence[bytes]], key: bytes = b"") -> Iterator[list[Sequence[bytes]]]:
    """Parts that Kiwi can read after a command's name and `key`. An item's words stay together.

    What fits stays whole, since Kiwi writes one command in one step.
    """
    whole = [b"SMISMEMBER", key, *chain.from_iterable(items)]
    size = sum(map(len, whole))
    if size + len(whole) * _FRAMING_BYTES < ALWAYS_FITS_BYTES or (
        size < _WHOLE_BYTES and fits(whole)
    ):
        yield list(items)
        return
    part: list[Sequence[bytes]] = []
    words = size = 0
    for item in items:
        item_size = sum(map(len, item))
        if part and (words + len(item) > _PART_WORDS or size + item_size > _PART_BYTES):
            yield part
            part, words, size = [], 0, 0
        part.append(item)
        words, size = words + len(item), size + item_size
    yield part
