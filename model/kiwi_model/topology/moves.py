"""Which instances a reshard touches."""

from dataclasses import dataclass
from typing import Self

from kiwi_model.topology.model import Routing
from kiwi_model.topology.placement import Placement


@dataclass(frozen=True)
class Move:
    """Instance numbers. Any other instance goes on serving, untouched."""

    sources: tuple[int, ...]  # stopped at the switch, and retired
    senders: tuple[int, ...]  # the sources whose tables the copy reads
    targets: tuple[int, ...]  # built
    successors: tuple[int, ...]  # the targets that begin as links to their source's tables

    @classmethod
    def between(
        cls, source: Placement, target: Placement, *, repair: bool, compact: int | None = None
    ) -> Self:
        old = set(range(source.manifest.db_instance_num))
        new = set(range(target.manifest.db_instance_num))
        if not moves_by_slot(source, target, repair=repair):
            return cls(_ordered(old), _ordered(old), _ordered(new), ())
        if compact is not None and source.manifest == target.manifest:
            return cls((compact,), (compact,), (compact,), ())
        pairs = set(zip(source.slot_map(), target.slot_map(), strict=True))
        senders = {giver for giver, taker in pairs if giver != taker} | (old - new)
        touched = senders | {taker for giver, taker in pairs if giver != taker} | (new - old)
        return cls(*map(_ordered, (touched & old, senders, touched & new, touched & old & new)))


def moves_by_slot(source: Placement, target: Placement, *, repair: bool) -> bool:
    """Otherwise every row is rewritten. A repair does so because it must see every row."""
    return source.routing is target.routing is Routing.REDIS and not repair


def _ordered(numbers: set[int]) -> tuple[int, ...]:
    return tuple(sorted(numbers))
