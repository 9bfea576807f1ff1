"""What the operator reports. It mirrors the volume, and the operator never acts on it.

The API server does read it: some of the CEL `rules` admit an edit by what it says.
"""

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
    DEGRADED = "Degraded"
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
    """The topology that is recorded on the volume. It is shown even if the store is refused."""

    slot_count: int | None = None
    slot_hash_algorithm: str | None = None
    slot_hash_version: int | None = None
    hashtag_rule_version: int | None = None
    slot_map_version: int | None = None
    slot_to_instance_checksum: str | None = None


class InstanceStatus(ResourceModel):
    slots: int
    """How many slots the instance owns."""
    pinned_slots: int
    """How many of those slots were pinned there by spec.reshard.slots."""
    ranges: list[str]
    """The instance's slots, under Redis routing. At most 512 ranges are listed for the store."""
    disk_bytes: int | None = None
    """The size of the instance's files, rounded to two significant digits."""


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
    """How the store will behave differently in a failure. If any, the plan needs approval."""


class ReshardStatus(ResourceModel):
    """The reshard in progress. It is updated about twice a second."""

    plan: PlanStatus
    committed: bool
    """Whether the new instances have become the store's data. If so, it is too late to abort."""
    percent: int
    progress: str
    """The percentage as text, for kubectl get."""
    step: str
    rows_copied: int
    bytes_per_second: int | None = None
    seconds_left: int | None = None
    lag_bytes: int | None = None
    """Bytes of writes that the new instances have yet to catch up with."""
    waiting_for: FindingStatus | None = None
    """What the reshard is waiting for, if anything."""


class OutcomeStatus(ResourceModel):
    """How the last reshard ended."""

    source: TopologyStatus
    target: TopologyStatus
    result: Result
    cause: FindingStatus | None = None
    """Why the reshard failed, if it did."""
    started_at: AwareDatetime
    ended_at: AwareDatetime
    pause_seconds: float | None = None
    """How long the engine was stopped for the switch."""


class TransferStatus(ResourceModel):
    started_at: AwareDatetime
    step: str
    percent: int
    waiting_for: FindingStatus | None = None
    """What the transfer is waiting for, if anything."""


class BackupSuccessStatus(ResourceModel):
    """The last backup that was completed."""

    backup_id: str
    """To restore this backup, put this ID in a new store's bootstrap.restore.backup."""
    started_at: AwareDatetime
    """The backup has every write that was acknowledged before this time."""
    ended_at: AwareDatetime
    size_bytes: int
    sent_bytes: int
    """The bytes that were sent. Files that earlier backups already have are not sent again."""


class BackupFailureStatus(ResourceModel):
    """The last backup that failed. It is still shown after a later backup succeeds."""

    started_at: AwareDatetime
    ended_at: AwareDatetime
    cause: FindingStatus
    in_a_row: int
    """How many backups had failed in a row, including this one."""


class BackupStatus(ResourceModel):
    """The state of the backups to spec.backup.url."""

    url: str
    last_success: BackupSuccessStatus | None = None
    last_failure: BackupFailureStatus | None = None
    next_at: AwareDatetime | None = None
    """When the next scheduled backup or retry is due."""
    running: TransferStatus | None = None
    """The backup in progress."""
    removed_count: int | None = None
    """How many backups retention has removed."""
    last_removed: list[str] | None = None
    """The IDs of the most recently removed backups, up to 20."""


class SidecarStatus(ResourceModel):
    """The sidecar that the store's pod is given."""

    image: str
    outdated: bool
    """True if the operator would now give the pod another sidecar or other defaults."""
    capabilities: list[str] = Field(default=[])
    """The features that the sidecar is known to support, such as Router."""


class Status(ResourceModel):
    """A copy of what the pod and its volume report."""

    # The default keeps GitOps tools from taking a store that nobody has looked at as healthy.
    observed_generation: int = -1
    """The metadata.generation that this status describes, or -1 until the operator has seen it."""
    conditions: list[Condition] = Field(
        default=[],
        max_length=16,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Ready, Reconciling, Stalled, Degraded and Resharding, for `kubectl wait` and GitOps tools."""
    phase: Phase | None = None
    """The phase is absent until the volume has been checked."""
    endpoint: str | None = None
    """The Service's host and port."""
    connection_secret: str | None = None
    """The Secret with the password and the URL."""
    store_id: str | None = None
    """The store's unique ID. It is set once the store has had data."""
    claim_size: str | None = None
    """The claim's real size. Until it is bound, the size that it asks for, and 0 with no claim."""
    manifest: ManifestStatus | None = None
    instances: list[InstanceStatus] = Field(default=[])
    """The RocksDB instances, in order from instance 0."""
    reshard: ReshardStatus | None = None
    last_reshard: OutcomeStatus | None = None
    backup: BackupStatus | None = None
    restore: TransferStatus | None = None
    """The restore in progress."""
    sidecar: SidecarStatus | None = None
    warnings: list[FindingStatus] = Field(default=[])
    """Problems that do not stop the store, such as misplaced keys."""

    def condition(self, kind: ConditionType) -> Condition | None:
        return next((one for one in self.conditions if one.type is kind), None)
