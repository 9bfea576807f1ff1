"""What the operator and a sidecar say to each other. Pure models, shared by both.

Every call carries `Authorization: Bearer TOKEN`. `GET /v1/report` returns a `Report`.
`PUT /v1/declaration` takes a `Declaration` and `PUT /v1/intent` an `Intent`; both can be repeated,
and return the `Report` that follows, or 409 with a `Finding`. So does `POST /v1/abort`, which ends
any reshard that has not switched. A wrong token gets 401, and a malformed body 400.
"""

from uuid import UUID

from pydantic import BaseModel, ConfigDict

from kiwi_sidecar.refusal import Finding
from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.topology.placement import Manifest
from kiwi_sidecar.topology.progress import Progress
from kiwi_sidecar.topology.request import ReshardRequest, SlotRange
from kiwi_sidecar.topology.state import Outcome, Phase, Plan, StoreState

API_PORT = 9379
ENGINE_PORT = 6379
STORE_DIRECTORY = "kiwistore"  # at the root of the claim


class Message(BaseModel):
    # The operator and a sidecar are upgraded at different times, so unknown fields are passed over.
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Declaration(Message):
    """What the spec says the store is. It never moves data.

    The pod also has it as a mounted file, so that it can start while the operator is away. A
    mounted copy can be stale, so only one sent over the API may create or adopt a store.
    """

    topology: Topology
    reshard_topology: Topology | None = None
    # Set once the store has had data. No engine starts until it is set and matches the volume.
    store_id: UUID | None = None
    adopt_path: str | None = None  # relative to the claim's root
    config: dict[str, str] = {}
    stopped: bool = False


class Intent(Message):
    """Starts, changes or withdraws the spec's reshard. Refused if the epoch has moved on."""

    epoch: int
    request: ReshardRequest | None


class ReshardReport(Message):
    request: ReshardRequest
    plan: Plan
    committed: bool
    progress: Progress


class Report(Message):
    phase: Phase | None  # None until the volume has been judged
    serving: bool = False  # the engine answers
    declaration: Declaration | None = None  # the one in force
    refusal: Finding | None = None  # why no engine serves
    warnings: tuple[Finding, ...] = ()
    # From the disk, also when refused, as far as it can be read.
    store_id: UUID | None = None
    epoch: int | None = None
    topology: Topology | None = None
    manifest: Manifest | None = None
    pinned: tuple[SlotRange, ...] = ()
    former_topologies: tuple[Topology, ...] = ()
    reshard: ReshardReport | None = None
    last_reshard: Outcome | None = None


def report_of(state: StoreState, progress: Progress | None = None) -> Report:
    """What the state alone can tell."""
    reshard = None
    if state.reshard:
        reshard = ReshardReport(
            request=state.reshard.request,
            plan=state.reshard.plan,
            committed=state.reshard.is_committed,
            progress=progress or Progress(),
        )
    return Report(
        phase=state.phase,
        warnings=state.warnings,
        store_id=state.store_id,
        epoch=state.epoch,
        topology=state.topology,
        manifest=state.layout.placement.manifest,
        pinned=state.layout.placement.pinned,
        former_topologies=state.former_topologies,
        reshard=reshard,
        last_reshard=state.last_reshard,
    )
