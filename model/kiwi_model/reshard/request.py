"""What somebody asks of a reshard."""

from datetime import datetime, time, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, field_validator, model_validator

from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import MAX_INSTANCES, Frozen, OpenEnum, Topology

REPAIR_CAVEAT = "A repair can bring back a key that was deleted while it was hidden."


class Approval(OpenEnum):
    AUTOMATIC = "Automatic"
    MANUAL = "Manual"


class Origin(OpenEnum):
    """A command is its own approval and always tries again. A spec is repeated by the operator."""

    SPEC = "Spec"
    COMMAND = "Command"
    SIDECAR = "Sidecar"  # for a compaction that follows a move of slots


class SwitchWindow(Frozen):
    """A daily span in which the engine may be stopped. It may cross midnight."""

    start: time
    end: time
    time_zone: str = "UTC"

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            raise ValueError(f"{name!r} is not a time zone; use one like Europe/Paris") from None
        return name

    def opens_in(self, moment: datetime) -> timedelta:
        """Zero while it is open."""
        if self.is_open(moment):
            return timedelta()
        local = moment.astimezone(ZoneInfo(self.time_zone))
        opening = datetime.combine(local.date(), self.start, local.tzinfo)
        return (opening - local) % timedelta(days=1)

    def is_open(self, moment: datetime) -> bool:
        now = moment.astimezone(ZoneInfo(self.time_zone)).time()
        if self.start < self.end:
            return self.start <= now < self.end
        return now >= self.start or now < self.end


class SlotRange(Frozen):
    """Pins slots to an instance. With no instance, it lets plans move them again."""

    first: Annotated[int, Field(ge=0, lt=REDIS_SLOTS)]
    last: Annotated[int, Field(ge=0, lt=REDIS_SLOTS)]
    instance: Annotated[int, Field(ge=0, lt=MAX_INSTANCES)] | None

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.first > self.last:
            raise ValueError(f"the range {self.first}-{self.last} ends before it begins")
        return self

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


class ReshardRequest(Frozen):
    target: Topology
    origin: Origin
    slots: Annotated[tuple[SlotRange, ...], Field(max_length=REDIS_SLOTS)] = ()
    repair: bool = False
    # An instance to rewrite without its deleted rows, with any that share its engine. It is stored
    # only when set, so that other requests stay as earlier releases read them.
    compact: Annotated[int | None, Field(ge=0, exclude_if=lambda number: number is None)] = None
    approval: Approval = Approval.AUTOMATIC
    approved_plan: str | None = None
    switch_window: SwitchWindow | None = None
    rate_limit_bytes: PositiveInt | None = None  # bytes of rows read each second

    @property
    def goal(self) -> object:
        """Equal for requests that differ only in approval, switch window or rate limit."""
        return self.target, self.slots, self.repair, self.compact

    @property
    def rewrites_in_place(self) -> bool:
        """Whether it has work to do even if no slot moves."""
        return self.repair or self.compact is not None
