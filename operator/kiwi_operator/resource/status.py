"""What the operator reports. It mirrors the volume, and no action is ever based on it."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime, Field

from kiwi_model.state import Phase, Result
from kiwi_model.topology.model import Routing
from kiwi_operator.resource.base import ResourceModel


class ConditionType(StrEnum):
    READY = "Ready"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"
    RESHARDING = "Resharding"


class Condition(ResourceModel):
    type: ConditionType
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: AwareDatetime
    observed_generation: int

    @property
    def holds(self) -> bool:
        return self.status == "True"


class FindingStatus(ResourceModel):
    reason: str
    expected: str
    found: str
    next_step: str


class TopologyStatus(ResourceModel):
    db_instance_num: int
    routing: Routing


class ManifestStatus(TopologyStatus):
    """The manifest on the disk, also when the volume is refused."""

    slot_count: int | None = None
    slot_hash_algorithm: str | None = None
    slot_hash_version: int | None = None
    hashtag_rule_version: int | None = None
    slot_map_version: int | None = None
    slot_to_instance_checksum: str | None = None


class InstanceStatus(ResourceModel):
    slots: int
    """How many it has."""
    pinned_slots: int
    """How many of them spec.reshard.slots has put there."""
    ranges: list[str]
    """Its slots under Redis routing, up to 512 ranges for the whole store."""
    disk_bytes: int | None = None
    """To two digits."""


class PlanStatus(ResourceModel):
    """What the reshard will do, and what it needs."""

    source: TopologyStatus
    target: TopologyStatus
    digest: str
    """Put this in spec.reshard.approvedPlan to approve the plan."""
    moving_slots: int
    moving_bytes: int
    copied_bytes: int
    disk_bytes_needed: int
    memory_bytes_needed: int
    estimated_seconds: float
    behaviour_changes: list[str]
    """What commands will do differently. With any, the plan waits for approval."""


class ReshardStatus(ResourceModel):
    """The reshard in progress, about twice a second."""

    plan: PlanStatus
    committed: bool
    """Once true, removing spec.reshard no longer aborts."""
    percent: int
    progress: str
    """The percentage as text, for kubectl get."""
    step: str
    rows_copied: int
    bytes_per_second: int | None = None
    seconds_left: int | None = None
    lag_bytes: int | None = None
    """Writes that the new instances have yet to catch up with."""
    waiting_for: FindingStatus | None = None
    """Why it does not go on."""


class OutcomeStatus(ResourceModel):
    """How the last reshard ended."""

    source: TopologyStatus
    target: TopologyStatus
    result: Result
    cause: FindingStatus | None = None
    """Of a failure."""
    started_at: AwareDatetime
    ended_at: AwareDatetime
    pause_seconds: float | None = None
    """How long the engine was stopped for the switch."""


class TransferStatus(ResourceModel):
    started_at: AwareDatetime
    step: str
    percent: int
    waiting_for: FindingStatus | None = None
    """Why it does not go on."""


class BackupSuccessStatus(ResourceModel):
    """The last backup that was completed."""

    backup_id: str
    """For bootstrap.restore.backup."""
    started_at: AwareDatetime
    """It has every write that was acknowledged before this."""
    ended_at: AwareDatetime
    size_bytes: int
    sent_bytes: int
    """Less than its size, when earlier backups have some of its files."""


class BackupFailureStatus(ResourceModel):
    """The last backup that failed. It stays after a success."""

    started_at: AwareDatetime
    ended_at: AwareDatetime
    cause: FindingStatus
    in_a_row: int
    """How many had failed by then since the last success."""


class BackupStatus(ResourceModel):
    """The backups to one URL."""

    url: str
    last_success: BackupSuccessStatus | None = None
    last_failure: BackupFailureStatus | None = None
    next_at: AwareDatetime | None = None
    """Of the schedule, or of a retry."""
    running: TransferStatus | None = None
    """The backup in progress."""
    removed_count: int | None = None
    """How many backups retention has removed."""
    last_removed: list[str] | None = None
    """The IDs of the latest of those, up to 20."""


class SidecarStatus(ResourceModel):
    """The sidecar that the store's pod is given."""

    image: str
    outdated: bool
    """The operator would now give the pod another sidecar or other defaults."""
    capabilities: list[str] = Field(default=[])
    """What it is known to support, such as Router."""


class Status(ResourceModel):
    """A copy of what the pod and its volume report."""

    # The default keeps GitOps tools from taking a store that nobody has looked at as healthy.
    observed_generation: int = -1
    """The spec that this describes, or -1 until the operator has seen the store."""
    conditions: list[Condition] = Field(
        default=[],
        max_length=16,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """What `kubectl wait` and GitOps tools read."""
    phase: Phase | None = None
    """Absent until the volume has been checked."""
    endpoint: str | None = None
    """The Service's host and port."""
    connection_secret: str | None = None
    """The Secret with the password and the URL."""
    store_id: str | None = None
    """Set once the store has had data."""
    claim_size: str | None = None
    """The size that the claim asks for, or 0 if there is no claim."""
    manifest: ManifestStatus | None = None
    instances: list[InstanceStatus] = Field(default=[])
    """By number."""
    reshard: ReshardStatus | None = None
    last_reshard: OutcomeStatus | None = None
    backup: BackupStatus | None = None
    restore: TransferStatus | None = None
    """The restore in progress."""
    sidecar: SidecarStatus | None = None
    warnings: list[FindingStatus] = Field(default=[])
    """What is wrong but does not stop the store, such as misplaced keys."""

    def condition(self, kind: ConditionType) -> Condition | None:
        return next((one for one in self.conditions if one.type is kind), None)
