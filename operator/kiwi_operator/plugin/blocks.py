"""The `reshard` block that a command leaves in the spec."""

from typing import TYPE_CHECKING

from kiwi_operator.plugin import Json
from kiwi_operator.plugin.goals import Goal, Pin, Shape
from kiwi_operator.plugin.options import NONE
from kiwi_operator.plugin.snapshot import Snapshot

if TYPE_CHECKING:
    from kiwi_model.reshard.request import SlotRange

_TERMS = ("approval", "switchWindow", "rateLimit")


def choose_goal(
    snapshot: Snapshot, count: int | None, routing: str | None, slots: tuple["SlotRange", ...]
) -> Goal:
    """What is not given stays as the pending reshard has it, or else as the volume has it."""
    basis = snapshot.pending or Goal(snapshot.shape)
    shape = Shape(count or basis.shape.instances, routing or basis.shape.routing)
    pins = tuple(Pin(**dict(one)) for one in slots)
    return Goal(shape, pins or (basis.pins if shape == basis.shape else ()))


def block_for(snapshot: Snapshot, goal: Goal, terms: Json) -> Json:
    """The spec's terms stay unless they are given, but an approval stays only with its goal."""
    block = snapshot.spec.get("reshard", {})
    if Goal.of_spec(snapshot.spec) != goal:
        block = goal.fields | {name: block[name] for name in _TERMS if name in block}
    block = block | {name: value for name, value in terms.items() if value is not None}
    return {name: value for name, value in block.items() if value != NONE}


def block_at_rest(snapshot: Snapshot) -> Json | None:
    """Asks for what the volume has. Removal is right only if the top level names that."""
    if Shape.of(snapshot.spec) == snapshot.shape:
        return None
    return block_for(snapshot, Goal(snapshot.shape), {"approvedPlan": NONE})
