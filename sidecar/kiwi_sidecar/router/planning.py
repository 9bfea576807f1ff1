"""Turns a request into a command for each instance that it needs, and their replies into one."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from kiwi_sidecar.router import parse_budget, resp
from kiwi_sidecar.router.commands import Reach
from kiwi_sidecar.router.cursors import Cursors
from kiwi_sidecar.router.messages import Table
from kiwi_sidecar.router.request import Plan, Request
from kiwi_sidecar.topology.hashing import redis_slot

_CROSS_SLOT = resp.error("CROSSSLOT Keys in request don't hash to the same slot")
_COUNTER = re.compile(rb"^(vector_\w+):(\d+)", re.MULTILINE)


class Planner:
    def __init__(self, table: Table, cursors: Cursors) -> None:
        self._table = table
        self._cursors = cursors
        self._owners = sorted(set(table.slot_map))

    def plan(self, request: Request, serving: Sequence[object]) -> Plan | bytes:
        """A plan, or the reply that refuses. `serving` is true at the instances that do."""
        plan = self._plan(request, serving)
        if isinstance(plan, bytes) or request.size <= parse_budget.ALWAYS_FITS_BYTES:
            return plan
        # All parts or none: the other engines would apply their shares of a write.
        is_readable = all(parse_budget.fits(words) for _, words in plan.parts)
        return plan if is_readable else parse_budget.TOO_LARGE

    def _plan(self, request: Request, serving: Sequence[object]) -> Plan | bytes:
        words, command = request.words, request.command
        if keys := request.keys:
            slots = list(map(redis_slot, keys))
            if command.reach is Reach.EACH_KEY:
                return self._split(request, slots)
            if len(set(slots)) > 1:
                return _CROSS_SLOT
            return Plan([(self._table.slot_map[slots[0]], words)])
        if command.reach is Reach.EVERY_INSTANCE:
            return Plan([(owner, words) for owner in self._owners], _MERGES[command.name])
        if command.reach is Reach.CURSOR and len(words) > 1:
            return self._cursors.plan(words, self._table, self._owners)
        instances = [owner for owner in self._owners if serving[owner]] or self._owners[:1]
        if command.reach is Reach.SERVING_INSTANCES:
            return Plan([(instance, words) for instance in instances], _MERGES[command.name])
        # CONFIG, or a command that lacks its keys, which any engine refuses in Kiwi's own words.
        return Plan([(instances[0], words)])

    def _split(self, request: Request, slots: list[int]) -> Plan:
        words, slot_map = request.words, self._table.slot_map
        owners = [slot_map[slot] for slot in slots]
        step = (len(words) - 1) // len(slots)
        shares: dict[int, list[bytes]] = defaultdict(lambda: words[:1])
        for start, owner in zip(range(1, len(words), step), owners, strict=True):
            shares[owner] += words[start : start + step]
        parts = sorted(shares.items())
        if len(parts) == 1:
            return Plan(parts)
        if request.command.name == "mget":
            return Plan(parts, partial(_in_order_asked, owners, resp.null(request.protocol)))
        return Plan(parts, _MERGES[request.command.name])


def _in_order_asked(owners: list[int], null: bytes, replies: list[bytes]) -> bytes:
    values = dict(zip(sorted(set(owners)), map(iter, map(resp.decode, replies)), strict=True))
    ordered = (next(values[owner]) for owner in owners)
    encoded = [null if value is None else resp.bulk(value) for value in ordered]
    return b"".join([b"*%d\r\n" % len(owners), *encoded])


def _total(replies: list[bytes]) -> bytes:
    return resp.integer(sum(map(resp.decode, replies)))


def _first(replies: list[bytes]) -> bytes:
    return replies[0]


def _sorted_keys(replies: list[bytes]) -> bytes:
    keys = sorted(chain.from_iterable(map(resp.decode, replies)))
    return resp.pack(keys) if keys else replies[0]


def _any_key(replies: list[bytes]) -> bytes:
    return random.choice([reply for reply in replies if resp.decode(reply) is not None] or replies)


def _info(replies: list[bytes]) -> bytes:
    """All of Kiwi's INFO is constant but the vector counters."""
    texts = list(map(resp.decode, replies))
    totals: dict[bytes, int] = defaultdict(int)
    for name, count in chain.from_iterable(map(_COUNTER.findall, texts)):
        totals[name] += int(count)
    return resp.bulk(_COUNTER.sub(lambda line: b"%b:%d" % (line[1], totals[line[1]]), texts[0]))


_MERGES: dict[str, Callable[[list[bytes]], bytes]] = {
    "del": _total,
    "exists": _total,
    "mset": _first,
    "flushall": _first,
    "flushdb": _first,
    "keys": _sorted_keys,
    "randomkey": _any_key,
    "info": _info,
}
