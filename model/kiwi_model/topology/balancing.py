"""Slot maps under Redis routing: even, with the fewest moves, and with chosen slots left alone."""

import heapq
from collections.abc import Iterable, Mapping
from itertools import groupby

from kiwi_model.reshard.request import SlotRange

UNOWNED = -1


def rebalance(owners: list[int], count: int, pins: Mapping[int, int]) -> bytes:
    """Spreads the slots over `count` instances. An owner that is not among them gives up all."""
    movable: list[list[int]] = [[] for _ in range(count)]
    loose: list[int] = []
    pinned = [0] * count
    for slot, owner in enumerate(owners):
        if slot in pins:
            pinned[pins[slot]] += 1
        else:
            (movable[owner] if 0 <= owner < count else loose).append(slot)
    quotas = _quotas(pinned, [len(slots) for slots in movable], len(owners) - len(pins))
    for slots, quota in zip(movable, quotas, strict=True):
        loose += slots[quota:]
    result = [pins.get(slot, owner) for slot, owner in enumerate(owners)]
    remaining = iter(sorted(loose))
    for instance, (slots, quota) in enumerate(zip(movable, quotas, strict=True)):
        for _ in range(quota - len(slots)):
            result[next(remaining)] = instance
    return bytes(result)


def _quotas(pinned: list[int], held: list[int], total: int) -> list[int]:
    """Deals each slot to the instance with the fewest, and on a tie to one that already has it."""
    quotas = [0] * len(pinned)
    queue = [(size, not held[instance], instance) for instance, size in enumerate(pinned)]
    heapq.heapify(queue)
    for _ in range(total):
        size, _, instance = queue[0]
        quotas[instance] += 1
        heapq.heapreplace(queue, (size + 1, quotas[instance] >= held[instance], instance))
    return quotas


def as_pins(ranges: Iterable[SlotRange]) -> dict[int, int]:
    """By slot. A later range overrides an earlier one, and one with no instance frees its slots."""
    chosen = {slot: one.instance for one in ranges for slot in range(one.first, one.last + 1)}
    return {slot: instance for slot, instance in chosen.items() if instance is not None}


def as_ranges(owners: Mapping[int, int]) -> tuple[SlotRange, ...]:
    runs = groupby(enumerate(sorted(owners)), lambda at: (at[1] - at[0], owners[at[1]]))
    spans = ((instance, [slot for _, slot in run]) for (_, instance), run in runs)
    return tuple(SlotRange(first=slots[0], last=slots[-1], instance=one) for one, slots in spans)
