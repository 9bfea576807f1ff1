"""Locks on keys, which let several engine commands act as one.

A claim joins the queues of all its keys in one step, and each queue is served in order, so claims
cannot deadlock. One exception keeps a busy key fast: when a queue moves, every claim on that key
alone goes too if it can share it. Such a claim holds no other key, so it delays nobody for good.
"""

import asyncio
from collections.abc import Hashable, Iterable, Mapping
from enum import IntEnum

_COUNT_BITS = 20


class Mode(IntEnum):
    """A key's holders are counted in one integer, to which each adds its mode."""

    READ = 1  # one engine command, which Kiwi isolates itself
    WRITE = READ << _COUNT_BITS  # likewise
    COUNT = WRITE << _COUNT_BITS  # increments, which may look at the value first
    STABLE = COUNT << _COUNT_BITS  # reads during which nothing may write
    UPDATE = STABLE << _COUNT_BITS  # see `commands.updates`
    EXCLUSIVE = UPDATE << _COUNT_BITS


def _all_but(*modes: Mode) -> int:
    return ~sum(mode * ((1 << _COUNT_BITS) - 1) for mode in modes)


_CONFLICTS: dict[int, int] = {
    Mode.READ: _all_but(Mode.READ, Mode.WRITE, Mode.COUNT, Mode.STABLE),
    Mode.WRITE: _all_but(Mode.READ, Mode.WRITE),
    Mode.COUNT: _all_but(Mode.READ, Mode.COUNT),
    Mode.STABLE: _all_but(Mode.READ, Mode.STABLE),
    Mode.UPDATE: _all_but(Mode.UPDATE),
    Mode.EXCLUSIVE: _all_but(),
}

# Every job holds this before its keys, so that FLUSHALL and KEYS can keep all others out.
WHOLE_STORE = "whole store"
# Held by a job whose middle a scan must not see: it may delete a key and make it again, or make
# keys out of order.
KEY_LIST = "key list"

Modes = Mapping[Hashable, Mode]


class Claim:
    def __init__(self, modes: Modes) -> None:
        self.modes = modes
        self.missing: set[Hashable] = set()
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class Locks:
    def __init__(self) -> None:
        self._holders: dict[Hashable, int] = {}
        self._queues: dict[Hashable, dict[Claim, None]] = {}

    def is_free(self, key: Hashable, mode: Mode) -> bool:
        return not (self._holders.get(key, 0) & _CONFLICTS[mode] or key in self._queues)

    def acquire(self, modes: Modes) -> Claim | None:
        """None if all are held now. Otherwise wait for the claim, or `withdraw` it."""
        claim, holders = None, self._holders
        for key, mode in modes.items():
            held = holders.get(key, 0)
            if held & _CONFLICTS[mode] or key in self._queues:
                claim = claim or Claim(modes)
                claim.missing.add(key)
                self._queues.setdefault(key, {})[claim] = None
            else:
                holders[key] = held + mode
        return claim

    def take(self, key: bytes, mode: int) -> bool:
        """The whole store and one key, both in this mode, if neither needs waiting for."""
        holders, queues = self._holders, self._queues
        store, held = holders.get(WHOLE_STORE, 0), holders.get(key, 0)
        if (store | held) & _CONFLICTS[mode] or (
            queues and (key in queues or WHOLE_STORE in queues)
        ):
            return False
        holders[WHOLE_STORE], holders[key] = store + mode, held + mode
        return True

    def give_back(self, key: bytes, mode: int) -> None:
        self.release({WHOLE_STORE: mode, key: mode})

    def bar(self, keys: Iterable[Hashable], mode: Mode = Mode.EXCLUSIVE) -> Modes:
        """Keeps newcomers away from now on, whoever holds the keys. `release` ends it."""
        modes = dict.fromkeys(keys, mode)
        for key in modes:
            self._holders[key] = self._holders.get(key, 0) + mode
        return modes

    def release(self, modes: Mapping[Hashable, int]) -> None:
        holders = self._holders
        for key, mode in modes.items():
            if held := holders[key] - mode:
                holders[key] = held
            else:
                del holders[key]
            if key in self._queues:
                self._advance(key)

    def withdraw(self, claim: Claim) -> None:
        for key in claim.missing:
            del self._queues[key][claim]
            self._advance(key)
        self.release({key: mode for key, mode in claim.modes.items() if key not in claim.missing})

    def _advance(self, key: Hashable) -> None:
        queue, held = self._queues[key], self._holders.get(key, 0)
        admitted: list[Claim] = []
        is_in_turn = True
        for claim in queue:
            mode = claim.modes[key]
            if held & _CONFLICTS[mode]:
                if not admitted or held >= Mode.EXCLUSIVE:
                    break
                is_in_turn = False
            elif is_in_turn or len(claim.modes) == 1:
                admitted.append(claim)
                self._holders[key] = held = held + mode
        for claim in admitted:
            del queue[claim]
            claim.missing.remove(key)
            if not claim.missing and not claim.granted.done():
                claim.granted.set_result(None)
        if not queue:
            del self._queues[key]
