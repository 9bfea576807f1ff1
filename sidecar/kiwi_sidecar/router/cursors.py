"""SCAN over the instances in turn.

An engine's cursors count from 1 in each process, so one that outlives its engine may name another
scan's place. Ours stand for a slot map, an instance, one start of its engine and that engine's
cursor. Where any of these no longer holds, the scan goes back far enough to miss no key.
"""

import re
import secrets
from collections import OrderedDict
from functools import partial
from typing import NamedTuple

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.messages import Engine, Table
from kiwi_sidecar.router.request import Plan

KEPT_CURSORS = 20_000
# Above any that an engine gives, and exact in the doubles that JavaScript clients keep them in.
_RANGE = range(1 << 52, 1 << 53)
_NUMBER = re.compile(rb"\d{1,20}")
_INVALID = resp.error("ERR invalid cursor")


class _Place(NamedTuple):
    slot_map: bytes
    instance: int
    engine: Engine | None
    cursor: bytes


class Cursors:
    def __init__(self) -> None:
        self._places: OrderedDict[int, _Place] = OrderedDict()
        # Random, so that the cursors of an earlier router are not taken for ours.
        self._first = self._next = _RANGE.start + secrets.randbits(51)

    def plan(self, words: list[bytes], table: Table, owners: list[int]) -> Plan | bytes:
        if not _NUMBER.fullmatch(words[1]):
            return _INVALID
        number = int(words[1])
        place = self._places.get(number)
        # Starting over for a forgotten cursor could keep a slow scan from ever ending.
        is_forgotten = place is None and self._first <= number < self._next
        if is_forgotten or (number and number not in _RANGE):
            return _INVALID
        instance, cursor = owners[0], b"0"
        if place and place.slot_map == table.slot_map:
            instance = place.instance
            if place.engine == table.engines[instance]:
                cursor = place.cursor
        part = (instance, [words[0], cursor, *words[2:]])
        return Plan([part], partial(self._with_our_cursor, table, owners, instance))

    def _with_our_cursor(
        self, table: Table, owners: list[int], instance: int, replies: list[bytes]
    ) -> bytes:
        _, _, cursor, keys = replies[0].split(b"\r\n", 3)
        if cursor == b"0":
            if instance == owners[-1]:
                return replies[0]
            instance = owners[owners.index(instance) + 1]
        number, self._next = self._next, self._next + 1
        self._places[number] = _Place(table.slot_map, instance, table.engines[instance], cursor)
        if len(self._places) > KEPT_CURSORS:
            self._places.popitem(last=False)
        return b"*2\r\n%b%b" % (resp.bulk(b"%d" % number), keys)
