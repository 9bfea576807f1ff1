"""What a change of topology means and which instances it touches, whatever the data."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Approval, Origin, ReshardRequest
from kiwi_model.state import Plan, Reshard, StoreState
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import Routing, Topology
from kiwi_model.topology.placement import UNOWNED, Placement, as_pins, as_ranges, rebalance


def target_placement(state: StoreState, request: ReshardRequest) -> Placement:
    """The store's own placement if the request asks for nothing new."""
    source, count = state.layout.placement, request.target.db_instance_num
    version = source.manifest.slot_map_version + 1
    check_choices(request)
    if request.target.routing is Routing.KIWI:
        is_same = request.target == source.topology
        return source if is_same else Placement.generate(request.target, slot_map_version=version)
    chosen = as_pins((*source.pinned, *request.slots))
    pins = {slot: instance for slot, instance in chosen.items() if instance < count}
    old = list(source.slot_map()) if source.routing is Routing.REDIS else [UNOWNED] * REDIS_SLOTS
    if request.target == source.topology:  # only the chosen slots move, however uneven that is
        owners = bytes(pins.get(slot, owner) for slot, owner in enumerate(old))
        if owners == source.slot_map():
            return source.model_copy(update={"pinned": as_ranges(pins)})
    else:
        owners = rebalance(old, count, pins)
    return Placement.of(request.target, owners, slot_map_version=version, pinned=as_ranges(pins))


def check_choices(request: ReshardRequest) -> None:
    def refuse(expected: str, found: str, next_step: str) -> Refusal:
        reason = TopologyReason.SLOT_CHOICE_INVALID
        return Refusal(reason, expected=expected, found=found, next_step=next_step)

    if request.slots and request.target.routing is Routing.KIWI:
        raise refuse(
            "Redis routing for chosen slots",
            "Kiwi routing, whose slot map is fixed",
            "Change the routing too, or choose no slots.",
        )
    ordered = sorted(request.slots, key=lambda one: one.first)
    for one, following in pairwise(ordered):
        if following.first <= one.last:
            raise refuse("each slot once", f"both {one} and {following}", "Remove the overlap.")
    count = request.target.db_instance_num
    if request.compact is not None and request.compact >= count:
        raise refuse(
            f"an instance from 0 to {count - 1}",
            f"instance {request.compact} to compact",
            "Choose another instance.",
        )
    for one in ordered:
        if one.instance is not None and one.instance >= count:
            raise refuse(
                f"an instance from 0 to {count - 1}",
                f"instance {one.instance} for slots {one}",
                "Choose another instance, or raise the count too.",
            )


def moving_slots(source: Placement, target: Placement) -> Iterator[tuple[int, int, int | None]]:
    """Each with its old and new instance. Under another hash its keys scatter, so it has none."""
    old = source.slot_map()
    new = target.slot_map() if source.routing is target.routing else [None] * len(old)
    return (move for move in zip(range(len(old)), old, new, strict=True) if move[1] != move[2])


def plan_digest(state: StoreState, target: Placement, *, repair: bool) -> str:
    """Writes do not change it. Every commit does, so an old approval starts nothing.

    Automatic compactions are counted as done already, so that none of them voids an approval.
    """
    epoch = state.epoch + (len(state.compaction.instances) if state.compaction else 0)
    facts = (state.store_id, epoch, target.routing, target.manifest.model_dump_json(), repair)
    return hashlib.sha256("\n".join(map(str, facts)).encode()).hexdigest()[:16]


def behaviour_changes(source: Topology, target: Topology) -> tuple[str, ...]:
    """The router gives the same replies in any topology. What differs is what a failure leaves."""
    disorder = "so a power cut can keep a later write and lose an earlier one"
    changes = []
    if source == Topology(db_instance_num=1) and target.db_instance_num > 1:
        changes.append(f"Keys no longer share one WAL, {disorder}.")
    if source.routing is Routing.KIWI and target.routing is Routing.REDIS:
        changes.append(
            "Each instance gets an engine that can fail alone, in the middle of a command on "
            "several keys. Keys that share a {hash tag} share an instance."
        )
    if source.routing is Routing.REDIS and target.routing is Routing.KIWI:
        changes.append(f"Hash tags no longer keep keys in one instance and its WAL, {disorder}.")
    return tuple(changes)


def is_approved(reshard: Reshard) -> bool:
    return reshard.approved_by_command or approves(reshard.request, reshard.plan)


def approves(request: ReshardRequest, plan: Plan) -> bool:
    if request.origin is Origin.COMMAND or request.approved_plan == plan.digest:
        return True
    # Not the plan's own list: one that 0.2.0 stored may name changes that no longer happen.
    changes = behaviour_changes(plan.source, plan.target)
    return request.approval is Approval.AUTOMATIC and not changes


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
