"""Topologies and chosen slots, whether a spec or a sidecar names them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from kiwi_operator.plugin import Json


class Shape(NamedTuple):
    instances: int
    routing: str

    @classmethod
    def of(cls, fields: Json) -> Self:
        return cls(fields.get("db_instance_num") or fields["dbInstanceNum"], fields["routing"])

    @property
    def fields(self) -> Json:
        return {"dbInstanceNum": self.instances, "routing": self.routing}

    def __str__(self) -> str:
        return f"{self.instances} instance{'s' * (self.instances != 1)} with {self.routing} routing"


class Pin(NamedTuple):
    first: int
    last: int
    instance: int | None  # None frees the slots

    @classmethod
    def of(cls, fields: Json) -> Self:
        return cls(fields["first"], fields.get("last") or fields["first"], fields.get("instance"))

    @property
    def fields(self) -> Json:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __str__(self) -> str:
        return f"{self.first}-{self.last}:{'any' if self.instance is None else self.instance}"


@dataclass(frozen=True)
class Goal:
    """What a reshard is to reach. Its other fields are its terms."""

    shape: Shape
    pins: tuple[Pin, ...] = ()

    @classmethod
    def of_spec(cls, spec: Json) -> Self | None:
        if (reshard := spec.get("reshard")) is None:
            return None
        return cls(Shape.of(spec | reshard), tuple(map(Pin.of, reshard.get("slots", ()))))

    @classmethod
    def of_request(cls, request: Json) -> Self:
        return cls(Shape.of(request["target"]), tuple(map(Pin.of, request["slots"])))

    @property
    def fields(self) -> Json:
        return self.shape.fields | (
            {"slots": [pin.fields for pin in self.pins]} if self.pins else {}
        )

    def is_met_by(self, live: Json) -> bool:
        pinned = _by_slot(*map(Pin.of, live["pinned"]))
        return self.shape == Shape.of(live) and all(
            pinned.get(slot) == instance for slot, instance in _by_slot(*self.pins).items()
        )


def _by_slot(*pins: Pin) -> dict[int, int | None]:
    return {slot: pin.instance for pin in pins for slot in range(pin.first, pin.last + 1)}
