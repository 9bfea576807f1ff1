"""Tells beforehand which commands Kiwi would hang up on, unread.

Kiwi reads 4 KiB at a time, parses an unfinished command from its start after each read, and gives
up once it has visited a million words in this way.
"""

from itertools import accumulate

from kiwi_sidecar.router import resp

ALWAYS_FITS_BYTES = 16_384
TOO_LARGE = resp.error(
    "ERR an engine cannot read a command with so many words and bytes; it was not run, so split it"
)

_READ_BYTES = 4096
_MOST_VISITS = 950_000  # a short read adds some
_FRAMING_BYTES = len(b"$\r\n\r\n")


def fits(words: list[bytes]) -> bool:
    """A word is visited once for each read from its start to the command's end."""
    sizes = (size + len(str(size)) + _FRAMING_BYTES for size in map(len, reversed(words)))
    return len(words) + sum(accumulate(sizes)) // _READ_BYTES <= _MOST_VISITS
