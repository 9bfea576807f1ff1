"""What the operator and a sidecar say to each other. Pure models, shared by both.

Every call carries `Authorization: Bearer TOKEN`. `GET /v1/report` returns a `Report`.
`PUT /v1/declaration` takes a `Declaration` and `PUT /v1/intent` an `Intent`; both can be repeated,
and return the `Report` that follows, or 409 with a `Finding`. So does `POST /v1/abort`, which ends
any reshard that has not switched, and may carry an `Intent` for its epoch. `POST /v1/backup` asks
for a backup to the declared destination, and returns a `BackupTicket`. A wrong token gets 401, and
a malformed body 400.

The two are upgraded at different times, so a release may only add to these messages. Replies are
read with `Message.read`, which tolerates what a later release has added. What is sent to a sidecar
must not be half understood: a new field of `Declaration` gets a `Capability`, which `with_needs`
names and `check_needs` enforces. Only a field that is safe to pass over goes without.

No message holds a secret. Passwords, keys and credentials are files beside the API's token.
"""

import hmac
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Self
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from kiwi_model.access.passwords import MAX_OVERLAP_SECONDS
from kiwi_model.backup.retention import Retention
from kiwi_model.latency_cpu import DEFAULT_CORES
from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard import compactions
from kiwi_model.reshard.request import ReshardRequest, SlotRange
from kiwi_model.state import Outcome, Phase, Plan, StoreState
from kiwi_model.topology.model import Frozen, Routing, Topology, read_leniently
from kiwi_model.topology.placement import Manifest, Placement, as_pins

API_PORT = 9379
ENGINE_PORT = 6379
METRICS_PORT = 9380
CONNECTED = b"+OK\r\n"  # what `kiwi-store connect` prints before it passes replies on
STORE_DIRECTORY = "kiwistore"  # at the root of the claim
_MOST_RANGES = 512  # listed for all instances together


class Progress(Frozen):
    """A running reshard's figures. They are measured, and never stored."""

    step: str = ""  # a few words, such as "verifying"
    share: float = 0.0  # of the whole reshard, from 0 to 1
    rows_copied: int = 0
    bytes_per_second: float | None = None
    seconds_left: float | None = None
    lag_bytes: int | None = None  # WAL that is not yet replayed
    waiting_for: Finding | None = None  # approval, disk space or the switch window


class Capability(StrEnum):
    """Something that a sidecar can do, and that those of earlier releases cannot."""

    BACKUPS = "Backups"  # and restores
    DISABLED_COMMANDS = "DisabledCommands"
    PASSWORD_OVERLAP = "PasswordOverlap"
    TLS = "Tls"
    ROUTER = "Router"  # serves every store through `kiwi-store router`, in a container of its own


CAPABILITIES: tuple[str, ...] = tuple(Capability)  # of this release


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @classmethod
    def read(cls, content: str | bytes) -> Self:
        return read_leniently(cls, content)


def revision_of(credentials: bytes, token: bytes) -> str:
    """Names a version of a credentials file. Without the API's token it confirms no guess."""
    return hmac.new(token.strip(), credentials, "sha256").hexdigest()[:16]


class Remote(Message):
    url: str
    # `revision_of` the credentials that are meant for this URL. None if there are none.
    credentials_revision: str | None = None


class BackupSettings(Remote):
    schedule: str | None = None  # five cron fields, or a name like "@daily"
    time_zone: str = "UTC"
    retention: Retention = Field(default_factory=Retention)
    owner: str | None = None  # tells this volume from its clones, whose backups it never prunes


class RestoreSource(Remote):
    backup_id: str | None = None  # None is the newest


class Declaration(Message):
    """What the spec says the store is. It never moves data.

    The pod also has it as a mounted file, so that it can start while the operator is away. A
    mounted copy can be stale, so only one sent over the API may create, adopt or restore a store.
    """

    topology: Topology
    reshard_topology: Topology | None = None
    # Set once the store has had data. No engine starts until it is set and matches the volume.
    store_id: UUID | None = None
    adopt_path: str | None = None  # relative to the claim's root
    config: dict[str, str] = {}
    stopped: bool = False
    backup: BackupSettings | None = None
    restore: RestoreSource | None = None
    disabled_commands: tuple[str, ...] = ()  # in lower case
    # In cores, and within the containers' limits. A sidecar with no router may pass over it.
    latency_cpu: float = Field(default=DEFAULT_CORES, ge=0, allow_inf_nan=False)
    tls: bool = False
    password_overlap_seconds: int = Field(default=0, ge=0, le=MAX_OVERLAP_SECONDS)
    # The capabilities without which a sidecar would pass over a field that matters.
    needs: tuple[str, ...] = ()

    def with_needs(self) -> Self:
        """Names what its present fields need."""
        uses = {
            Capability.BACKUPS: self.backup or self.restore,
            Capability.DISABLED_COMMANDS: self.disabled_commands,
            Capability.PASSWORD_OVERLAP: self.password_overlap_seconds,
            Capability.TLS: self.tls,
        }
        return self.model_copy(update={"needs": tuple(need for need in uses if uses[need])})

    def unmet_by(self, capabilities: Collection[str]) -> list[str]:
        return [need for need in self.needs if need not in capabilities]


def check_needs(declaration: Declaration) -> None:
    """A sidecar calls this before it acts on a declaration, whether sent or mounted."""
    if lacking := declaration.unmet_by(CAPABILITIES):
        raise Refusal(
            TopologyReason.SIDECAR_TOO_OLD,
            expected="a sidecar that can do all that the declaration needs",
            found=f"one without {', '.join(lacking)}",
            next_step="Run the operator's own release: remove spec.sidecar.image, if it is set.",
        )


class Intent(Message):
    """Starts, changes or withdraws the spec's reshard. Refused if the epoch has moved on."""

    epoch: int
    request: ReshardRequest | None


class ReshardReport(Message):
    request: ReshardRequest
    plan: Plan
    committed: bool
    progress: Progress
    started_at: AwareDatetime | None = None


class InstanceReport(Message):
    slots: int
    pinned_slots: int = 0
    # Under Redis routing, the first runs of its slots, like "5" and "100-200", and how many follow.
    ranges: tuple[str, ...] = ()
    ranges_omitted: int = 0
    disk_bytes: int | None = None


class Transfer(Message):
    """A backup or a restore that is under way."""

    started_at: AwareDatetime
    step: str = ""  # a few words
    share: float = 0.0  # from 0 to 1
    waiting_for: Finding | None = None  # no failure: the mounted credentials are not there yet

    @classmethod
    def at(cls, started_at: datetime, share: float, step: str) -> Self:
        """Rounded, since every change of a report is a write to Kubernetes."""
        return cls(started_at=started_at, share=round(share, 2), step=step)


class BackupSuccess(Message):
    backup_id: str
    started_at: AwareDatetime  # it has every write that was acknowledged before this
    ended_at: AwareDatetime
    size_bytes: int
    sent_bytes: int
    removed: tuple[str, ...] = ()  # the IDs of those that then expired


class BackupFailure(Message):
    started_at: AwareDatetime
    ended_at: AwareDatetime
    cause: Finding
    in_a_row: int = 1


class BackupReport(Message):
    """Of the declared destination. Another URL starts afresh."""

    url: str
    declared_at: AwareDatetime
    last_success: BackupSuccess | None = None
    last_failure: BackupFailure | None = None  # kept after a success
    next_at: AwareDatetime | None = None  # of the schedule, or of a retry
    # When the first backup after the last success was or will be due. Failures do not move it.
    due_at: AwareDatetime | None = None
    running: Transfer | None = None
    removed_count: int = 0  # by retention
    last_removed: tuple[str, ...] = ()  # the IDs of the latest of those

    @property
    def is_failing(self) -> bool:
        success, failure = self.last_success, self.last_failure
        return failure is not None and (success is None or failure.started_at > success.started_at)

    def outcome_since(self, moment: datetime) -> BackupSuccess | BackupFailure | None:
        """Of the backups that did not begin before it. A success comes first."""
        outcomes = (self.last_success, self.last_failure)
        return next((one for one in outcomes if one and one.started_at >= moment), None)


class BackupTicket(Message):
    """For `BackupReport.outcome_since`. Sent as the body, it repeats that request."""

    requested_at: AwareDatetime


class Destination(Remote):
    """`GET /v1/destination`, only on the volume's socket: where a command finds the backups."""

    token_file: Path | None = None  # the credentials are beside it. None outside a pod


class Usage(Message):
    """Measured every few seconds while engines run. It is not copied into a store's status."""

    volume_used_bytes: int  # of the whole file system, with the store's reserve
    volume_free_bytes: int
    keys_in_tables: int  # an estimate, which leaves out what is only in the WALs
    engine_memory_bytes: int
    clients: int | None = None  # this and the next are None while the router is away
    requests_per_second: float | None = None


class Report(Message):
    phase: Phase | None  # None until the volume has been judged
    serving: bool = False  # every engine answers, and so does the router if there is one
    declaration: Declaration | None = None  # the one in force
    refusal: Finding | None = None  # why an engine, or the router, does not serve
    warnings: tuple[Finding, ...] = ()
    # From the disk, also when refused, as far as it can be read.
    store_id: UUID | None = None
    epoch: int | None = None
    topology: Topology | None = None
    manifest: Manifest | None = None
    pinned: tuple[SlotRange, ...] = ()
    instances: tuple[InstanceReport, ...] = ()  # by number
    former_topologies: tuple[Topology, ...] = ()
    reshard: ReshardReport | None = None
    last_reshard: Outcome | None = None
    stopped_reshard: Outcome | None = None
    # In a pod whose port is open: `revision_of` each password that the router accepts, and of what
    # its certificate has `served`, which is empty without TLS.
    in_force: tuple[str, ...] | None = None
    version: str | None = None  # the sidecar's release
    # Its `CAPABILITIES`. Backups came with `version`, a release before this field.
    capabilities: tuple[str, ...] = Field(
        default_factory=lambda report: (Capability.BACKUPS,) if report.get("version") else ()
    )
    backup: BackupReport | None = None
    restore: Transfer | None = None
    usage: Usage | None = None

    def has_reached(self, target: Topology, slots: Sequence[SlotRange]) -> bool:
        """Whether a reshard to this topology, with these slots pinned or freed, would be idle."""
        if target != self.topology:
            return False
        return not slots or as_pins((*self.pinned, *slots)) == as_pins(self.pinned)


def report_of(
    state: StoreState, progress: Progress | None = None, *, disk_bytes: Sequence[int] = ()
) -> Report:
    """What the state alone can tell. An automatic compaction is not reported as a reshard."""
    instances = list(_instances_of(state.layout.placement))
    for number, size in enumerate(disk_bytes[: len(instances)]):
        instances[number] = instances[number].model_copy(update={"disk_bytes": size})
    reshard = None
    if state.reshard and not state.reshard.is_automatic:
        reshard = ReshardReport(
            request=state.reshard.request,
            plan=state.reshard.plan,
            committed=state.reshard.is_committed,
            progress=progress or Progress(),
            started_at=state.reshard.started_at,
        )
    return Report(
        phase=state.phase if reshard else Phase.STABLE,
        warnings=state.warnings + compactions.warnings(state),
        store_id=state.store_id,
        epoch=state.epoch,
        topology=state.topology,
        manifest=state.layout.placement.manifest,
        pinned=state.layout.placement.pinned,
        instances=tuple(instances),
        former_topologies=state.former_topologies,
        reshard=reshard,
        last_reshard=state.last_reshard,
        stopped_reshard=state.stopped_reshard,
    )


@lru_cache(maxsize=2)
def _instances_of(placement: Placement) -> tuple[InstanceReport, ...]:
    try:
        owners = placement.slot_map()
    except Refusal:  # the gate reports it
        return ()
    count = placement.manifest.db_instance_num
    ranges: list[list[str]] = [[] for _ in range(count)]
    if placement.routing is Routing.REDIS:
        for run in re.finditer(rb"(.)\1*", owners, re.DOTALL):
            first, last = run.start(), run.end() - 1
            ranges[owners[first]].append(str(SlotRange(first=first, last=last, instance=None)))
    pinned = [0] * count
    for pin in placement.pinned:
        pinned[owners[pin.first]] += pin.last - pin.first + 1
    listed = _MOST_RANGES // count
    return tuple(
        InstanceReport(
            slots=owners.count(number),
            pinned_slots=pinned[number],
            ranges=tuple(own[:listed]),
            ranges_omitted=len(own[listed:]),
        )
        for number, own in enumerate(ranges)
    )
