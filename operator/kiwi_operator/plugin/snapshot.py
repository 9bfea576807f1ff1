"""What a store's resource and its pod said at one time. Decisions rest only on the pod's word."""

import re
from dataclasses import dataclass

from kiwi_operator.plugin import Json
from kiwi_operator.plugin.failure import Failure
from kiwi_operator.plugin.goals import Goal, Shape


@dataclass(frozen=True)
class Snapshot:
    resource: Json
    answer: Json | Failure | None = None  # of `kiwi-store status`; None if it was not asked

    @property
    def spec(self) -> Json:
        return dict(self.resource["spec"])

    @property
    def recorded(self) -> Json:
        """The status that the operator last wrote."""
        return dict(self.resource.get("status", {}))

    @property
    def is_live(self) -> bool:
        return isinstance(self.answer, dict)

    @property
    def unreachable(self) -> Failure | None:
        return self.answer if isinstance(self.answer, Failure) else None

    @property
    def live(self) -> Json:
        if isinstance(self.answer, Failure):
            raise self.answer
        assert self.answer is not None
        return self.answer

    @property
    def shape(self) -> Shape:
        return Shape.of(self.live)

    @property
    def running(self) -> Json | None:
        reshard: Json | None = self.live["reshard"]
        return reshard

    @property
    def pending(self) -> Goal | None:
        """What the spec asks for and the volume does not have."""
        goal = Goal.of_spec(self.spec)
        return None if goal is None or goal.is_met_by(self.live) else goal

    @property
    def backup(self) -> Json:
        """The pod's word if it gave any, in the spelling of the resource's status."""
        if self.is_live:
            return _as_recorded(self.live.get("backup") or {})
        return dict(self.recorded.get("backup", {}))

    @property
    def is_observed(self) -> bool:
        generation = self.resource["metadata"]["generation"]
        return bool(self.recorded.get("observedGeneration") == generation)

    @property
    def staleness(self) -> str | None:
        """How the recorded status is known to be behind."""
        if not self.is_observed:
            return "it has not seen the latest edit"
        if not self.is_live:
            return None
        if self.recorded.get("manifest", {}).get("slotMapVersion") != self.live["slot_map_version"]:
            return "it does not have the present slot map"
        if ("reshard" in self.recorded) != (self.running is not None):
            return f"it has not seen the reshard {'begin' if self.running else 'end'}"
        return None

    def condition(self, kind: str) -> Json | None:
        """If it is true."""
        conditions = self.recorded.get("conditions", ())
        return next((c for c in conditions if (c["type"], c["status"]) == (kind, "True")), None)

    @property
    def stall(self) -> Json | None:
        return None if self.staleness else self.condition("Stalled")

    @property
    def is_healthy(self) -> bool:
        if not self.is_live:
            is_up = self.spec["stopped"] or self.condition("Ready")
            return bool(self.answer is None and self.is_observed and is_up and not self.stall)
        is_switching = self.live["serving"] is not None and self.live["phase"] == "Switching"
        is_up = self.live["serving"] or is_switching or self.spec["stopped"]
        return bool(is_up and not self.live["refusal"] and not self.stall)


def _as_recorded(fields: Json) -> Json:
    return {
        re.sub("_(.)", lambda match: match[1].upper(), name): (
            _as_recorded(value) if isinstance(value, dict) else value
        )
        for name, value in fields.items()
        if value is not None
    }
