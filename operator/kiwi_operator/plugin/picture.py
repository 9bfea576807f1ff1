"""Draws a slot map in plain ASCII: a row for each instance, with the slots from left to right."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kiwi_model.status import StoreStatus
from kiwi_model.topology.model import Routing, Topology

WIDTH = 64
_TICK_COLUMNS = 16
_ALL, _SOME, _NONE, _UNKNOWN = "#", ":", ".", "?"
LEAVES, ARRIVES = "-", "+"


@dataclass(frozen=True)
class SlotMap:
    topology: Topology
    owners: Sequence[int | None]  # by slot. None is one that the sidecar did not list

    @classmethod
    def of(cls, live: StoreStatus) -> Self:
        topology, slots = live.topology, live.manifest.slot_count
        if topology.routing is Routing.KIWI:
            return cls(topology, [slot % topology.db_instance_num for slot in range(slots)])
        owners: list[int | None] = [None] * slots
        for number, instance in enumerate(live.instances):
            for span in instance.ranges:
                first, last = int(span.partition("-")[0]), int(span.rpartition("-")[2])
                owners[first : last + 1] = [number] * (last + 1 - first)
        return cls(topology, owners)

    @property
    def slots_per_column(self) -> int:
        """Kiwi's map repeats, so its beginning says more than its whole."""
        return 1 if self.topology.routing is Routing.KIWI else len(self.owners) // WIDTH

    def rows(self, other: Self | None = None, mark: str = "") -> list[str]:
        """`mark` is for a column in which the instance has a slot that it lacks in `other`."""
        step = self.slots_per_column
        rows = [[_NONE] * WIDTH for _ in range(self.topology.db_instance_num)]
        for column in range(WIDTH):
            span = slice(column * step, (column + 1) * step)
            counts = Counter(self.owners[span])
            for number, row in enumerate(rows):
                if counts[number]:
                    row[column] = _ALL if counts[number] == step else _SOME
                elif counts[None]:
                    row[column] = _UNKNOWN
            if other and other.topology.routing == self.topology.routing:
                for owner, former in zip(self.owners[span], other.owners[span], strict=True):
                    if owner is not None and owner != former:
                        rows[owner][column] = mark
        return ["".join(row) for row in rows]

    def draw(self, notes: Sequence[str], other: Self | None = None, mark: str = "") -> str:
        ticks = range(0, WIDTH, _TICK_COLUMNS)
        scale = "".join(f"{tick * self.slots_per_column:<{_TICK_COLUMNS}}" for tick in ticks)
        rows = zip(self.rows(other, mark), notes, strict=True)
        lines = (f"{number:>4} {row}  {note}" for number, (row, note) in enumerate(rows))
        return "\n".join(map(str.rstrip, (f"slot {scale}", *lines)))

    @property
    def legend(self) -> str:
        if self.topology.routing is Routing.KIWI:
            return (
                f"A row is an instance, and {_ALL} a slot that it has. "
                f"The pattern goes on for {len(self.owners):,} slots."
            )
        text = (
            f"A row is an instance, and a column {self.slots_per_column} slots: "
            f"it has {_ALL} all, {_SOME} some or {_NONE} none of them."
        )
        return text + f" {_UNKNOWN} is too finely split to be listed." * (None in self.owners)


def draw_change(before: SlotMap, after: SlotMap) -> str:
    def draw(heading: str, one: SlotMap, other: SlotMap, mark: str) -> str:
        counts = Counter(one.owners)
        notes = [f"{counts[number]:>6,} slots" for number in range(one.topology.db_instance_num)]
        return f"{heading}: {one.topology}\n{one.draw(notes, other, mark)}"

    if before.topology.routing == after.topology.routing:
        legend = (
            f"{before.legend}\n{LEAVES} marks slots that leave, and {ARRIVES} those that arrive."
        )
    else:
        legend = f"{before.legend}\n{after.legend}\nThe hash changes, so every key gets a new slot."
    pictures = draw("Before", before, after, LEAVES), draw("After", after, before, ARRIVES)
    return "\n\n".join((*pictures, legend))
