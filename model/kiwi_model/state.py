"""The one versioned value of a volume. Its JSON is a stored format: see `docs/architecture.md`."""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import AwareDatetime, Field

from kiwi_model.refusal import Finding
from kiwi_model.reshard.request import Origin, ReshardRequest, SwitchWindow
from kiwi_model.topology.model import Frozen, OpenEnum, Topology
from kiwi_model.topology.placement import Placement

FORMAT_VERSION: Literal[1] = 1

# A RocksDB with Kiwi's seven families and no manifest. Its vector rows carry this incarnation.
QuarantinePath = Annotated[str, Field(pattern=r"^quarantine/[0-9][0-9a-z-]*$")]
QUARANTINE_INCARNATION = 0


class Phase(OpenEnum):
    REFUSED = "Refused"  # only ever reported, never stored
    STABLE = "Stable"
    PREPARING = "Preparing"
    COPYING = "Copying"
    CATCHING_UP = "CatchingUp"
    SWITCHING = "Switching"
    CLEANING = "Cleaning"


class InstanceRecord(Frozen):
    """Ties one RocksDB to its place."""

    path: Annotated[str, Field(pattern=r"^generations/[0-9][0-9-]*/[0-9]+$")]
    rocksdb_id: str
    instance_uuid: UUID
    storage_incarnation: int
    # The instance is known to hold everything up to here, even after a power cut.
    durable_sequence: int

    @property
    def data_root(self) -> str:
        """The `data-dir` of its engine process, relative to the volume."""
        return self.path.rpartition("/")[0]


class Layout(Frozen):
    """A placement, and the instances that hold its rows."""

    placement: Placement
    instances: tuple[InstanceRecord, ...]

    @property
    def data_roots(self) -> tuple[str, ...]:
        return tuple(self.by_root())

    def by_root(self) -> dict[str, list[InstanceRecord]]:
        roots: dict[str, list[InstanceRecord]] = {}
        for record in self.instances:
            roots.setdefault(record.data_root, []).append(record)
        return roots


class Plan(Frozen):
    source: Topology
    target: Topology
    digest: str
    moving_slots: int
    moving_bytes: int
    copied_bytes: int
    disk_bytes_needed: int
    memory_bytes_needed: int
    estimated_seconds: float
    behaviour_changes: tuple[str, ...]


class Commit(Frozen):
    """What a switch left behind. It is kept until the new layout has been seen to serve."""

    retired: Layout
    retired_hidden: tuple[QuarantinePath, ...]
    retired_superseded: tuple[QuarantinePath, ...]
    sequences: tuple[int, ...]  # by instance; a new one that still has its own has taken no write
    undone_by: Finding | None = None  # set if this commit went back to the former layout


class Reshard(Frozen):
    """The reshard in progress."""

    request: ReshardRequest
    plan: Plan
    phase: Phase
    migration_epoch: int  # the epoch that its commit gives the store
    target: Placement
    started_at: AwareDatetime
    approved_by_command: bool = False
    attempts: int = 0
    copied_shares: tuple[float, ...] = ()  # of each source instance, from 0 to 1
    commit: Commit | None = None
    pause_seconds: float | None = None

    @property
    def is_committed(self) -> bool:
        return self.commit is not None

    @property
    def is_automatic(self) -> bool:
        return self.request.origin is Origin.SIDECAR


class Result(OpenEnum):
    FINISHED = "Finished"
    ABORTED = "Aborted"
    FAILED = "Failed"


class Outcome(Frozen):
    request: ReshardRequest
    plan: Plan
    result: Result
    cause: Finding | None = None
    started_at: AwareDatetime
    ended_at: AwareDatetime
    pause_seconds: float | None = None


class Compaction(Frozen):
    """The instances that still hold rows of slots that they gave away, with the move's settings."""

    instances: Annotated[tuple[int, ...], Field(min_length=1)]  # the next one first
    not_before: AwareDatetime
    switch_window: SwitchWindow | None = None
    rate_limit_bytes: int | None = None
    failures: int = 0  # in a row
    cause: Finding | None = None  # of the last one


class StoreState(Frozen):
    format_version: Literal[1] = FORMAT_VERSION
    store_id: UUID
    epoch: int  # 1 at creation; each commit of a layout raises it
    layout: Layout
    former_topologies: tuple[Topology, ...] = ()
    hidden: tuple[QuarantinePath, ...] = ()  # misplaced rows that a repair may bring back
    superseded: tuple[QuarantinePath, ...] = ()  # those that lost to a reachable key in a repair
    # What adoption found wrong with the data, until a repair clears it.
    warnings: tuple[Finding, ...] = ()
    reshard: Reshard | None = None
    last_reshard: Outcome | None = None
    # The spec's reshard, if it failed or was aborted. It waits for the spec to change.
    stopped_reshard: Outcome | None = None
    # Stored only when set, so that other states stay as earlier releases read them.
    compaction: Annotated[Compaction | None, Field(exclude_if=lambda due: due is None)] = None

    @property
    def requested_reshard(self) -> Reshard | None:
        """The reshard in progress, unless it is an automatic compaction."""
        return None if self.reshard and self.reshard.is_automatic else self.reshard

    @property
    def topology(self) -> Topology:
        return self.layout.placement.topology

    @property
    def phase(self) -> Phase:
        return self.reshard.phase if self.reshard else Phase.STABLE
