"""The places of scans that are under way, behind the numbers that clients get as cursors."""

import secrets
from collections import OrderedDict

from kiwi_sidecar.router.errors import Rejection

KEPT_CURSORS = 20_000
KEPT_BYTES = 16 << 20
INVALID_CURSOR = "ERR invalid cursor"
# Above any that an engine gives, and exact in the doubles that JavaScript clients keep them in.
_RANGE = range(1 << 52, 1 << 53)


class Cursors:
    def __init__(self) -> None:
        self._places: OrderedDict[int, tuple[object, int]] = OrderedDict()
        self._size = 0
        # Random, so that the cursors of an earlier router are not taken for ours.
        self._first = self._next = _RANGE.start + secrets.randbits(51)

    def remember(self, place: object, size: int = 0) -> int:
        number, self._next = self._next, self._next + 1
        self._places[number] = place, size
        self._size += size
        while len(self._places) > KEPT_CURSORS or self._size > KEPT_BYTES:
            self._size -= self._places.popitem(last=False)[1][1]
        return number

    def recall(self, number: int) -> object:
        """None to start from the beginning, as for the cursor of an earlier router."""
        if number in self._places:
            return self._places[number][0]
        # Starting over for a forgotten cursor could keep a slow scan from ever ending.
        if self._first <= number < self._next or (number and number not in _RANGE):
            raise Rejection(INVALID_CURSOR)
        return None
