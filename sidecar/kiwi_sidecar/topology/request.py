"""What somebody asks of a reshard."""

from datetime import datetime, time
from enum import StrEnum
from zoneinfo import ZoneInfo

from pydantic import PositiveInt, field_validator

from kiwi_sidecar.topology.model import Frozen, Topology


class Approval(StrEnum):
    AUTOMATIC = "Automatic"
    MANUAL = "Manual"


class Origin(StrEnum):
    """A command is its own approval and always tries again. A spec is repeated by the operator."""

    SPEC = "Spec"
    COMMAND = "Command"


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

    def is_open(self, moment: datetime) -> bool:
        now = moment.astimezone(ZoneInfo(self.time_zone)).time()
        if self.start < self.end:
            return self.start <= now < self.end
        return now >= self.start or now < self.end


class ReshardRequest(Frozen):
    target: Topology
    origin: Origin
    repair: bool = False
    approval: Approval = Approval.AUTOMATIC
    approved_plan: str | None = None
    switch_window: SwitchWindow | None = None
    rate_limit_bytes: PositiveInt | None = None  # bytes of rows read each second
