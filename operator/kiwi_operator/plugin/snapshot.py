"""What a store's resource and its pod said at one time. Decisions use only the pod's answer."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

from kiwi_model.protocol import BackupReport, ReshardReport
from kiwi_model.reasons import ServiceReason, VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import ReshardRequest, SlotRange
from kiwi_model.state import Phase
from kiwi_model.status import StoreStatus
from kiwi_model.topology.model import Topology, read_leniently
from kiwi_operator.plugin import Json
from kiwi_operator.resource.status import BackupStatus

_FAULTS_OF_WRITING = (
    ServiceReason.WRITES_FAILING,
    ServiceReason.DISK_FULL,
    VolumeReason.WAL_SYNC_FAILED,
)


def topology_of(fields: Json) -> Topology:
    """Of a spec, or of the manifest in a status."""
    renamed = {"db_instance_num": fields["dbInstanceNum"], "routing": fields["routing"]}
    return read_leniently(Topology, json.dumps(renamed))


class Goal(NamedTuple):
    """Where a reshard is to end: its request without the approval, window and rate limit."""

    topology: Topology
    slots: tuple[SlotRange, ...] = ()

    @classmethod
    def of_spec(cls, spec: Json) -> Self | None:
        if (reshard := spec.get("reshard")) is None:
            return None
        ranges = (
            {"last": one["first"], "instance": None} | one for one in reshard.get("slots", ())
        )
        slots = tuple(read_leniently(SlotRange, json.dumps(one)) for one in ranges)
        return cls(topology_of(spec | reshard), slots)

    @classmethod
    def of_request(cls, request: ReshardRequest) -> Self:
        return cls(request.target, request.slots)

    @property
    def fields(self) -> Json:
        """As a spec writes it."""
        count, routing = self.topology.db_instance_num, str(self.topology.routing)
        slots = [one.model_dump(exclude_none=True) for one in self.slots]
        return {"dbInstanceNum": count, "routing": routing} | ({"slots": slots} if slots else {})


class LiveStatus(StoreStatus):
    document: Json  # as the pod printed it, so that `-o json` keeps a later release's fields

    @classmethod
    def from_document(cls, document: Json) -> Self:
        return super().from_document(document | {"document": document})


@dataclass(frozen=True)
class Snapshot:
    resource: Json
    answer: LiveStatus | Refusal | None = None  # None if the pod was not asked

    @property
    def spec(self) -> Json:
        return dict(self.resource["spec"])

    @property
    def recorded(self) -> Json:
        """The status that the operator last wrote."""
        return dict(self.resource.get("status", {}))

    @property
    def is_live(self) -> bool:
        return isinstance(self.answer, LiveStatus)

    @property
    def unreachable(self) -> Refusal | None:
        return self.answer if isinstance(self.answer, Refusal) else None

    @property
    def live(self) -> LiveStatus:
        if isinstance(self.answer, Refusal):
            raise self.answer
        assert self.answer is not None
        return self.answer

    @property
    def topology(self) -> Topology:
        return self.live.topology

    @property
    def running(self) -> ReshardReport | None:
        return self.live.reshard

    @property
    def pending(self) -> Goal | None:
        """What the spec asks for and the volume does not have."""
        goal = Goal.of_spec(self.spec)
        return None if goal is None or self.live.has_reached(*goal) else goal

    @property
    def backup(self) -> BackupReport | BackupStatus | None:
        """From the pod if it answered, and otherwise as recorded."""
        if self.is_live:
            return self.live.backup
        recorded = self.recorded.get("backup")
        return read_leniently(BackupStatus, json.dumps(recorded)) if recorded else None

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
        version = self.live.manifest.slot_map_version
        if self.recorded.get("manifest", {}).get("slotMapVersion") != version:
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
    def degradation(self) -> Json | None:
        return None if self.staleness else self.condition("Degraded")

    @property
    def is_failing_writes(self) -> bool:
        if self.is_live:
            return any(one.reason in _FAULTS_OF_WRITING for one in self.live.warnings)
        return (self.degradation or {}).get("reason") in _FAULTS_OF_WRITING

    @property
    def is_healthy(self) -> bool:
        if self.is_failing_writes:
            return False
        if not self.is_live:
            is_up = self.spec["stopped"] or self.condition("Ready")
            return bool(self.answer is None and self.is_observed and is_up and not self.stall)
        is_switching = self.live.serving is not None and self.live.phase is Phase.SWITCHING
        is_up = self.live.serving or is_switching or self.spec["stopped"]
        return bool(is_up and not self.live.refusal and not self.stall)
