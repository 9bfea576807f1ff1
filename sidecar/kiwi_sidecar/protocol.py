"""What the operator and a sidecar say to each other. Pure models, shared by both.

Every call carries `Authorization: Bearer TOKEN`. `GET /v1/report` returns a `Report`.
`PUT /v1/declaration` takes a `Declaration` and `PUT /v1/intent` an `Intent`; both can be repeated,
and return the `Report` that follows, or 409 with a `Finding`. So does `POST /v1/abort`, which ends
any reshard that has not switched. A wrong token gets 401, and a malformed body 400.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from uuid import UUID

from pydantic import BaseModel, ConfigDict

from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.topology.model import Routing, Topology
from kiwi_sidecar.topology.placement import Manifest, Placement
from kiwi_sidecar.topology.progress import Progress
from kiwi_sidecar.topology.request import ReshardRequest, SlotRange
from kiwi_sidecar.topology.state import Outcome, Phase, Plan, StoreState

API_PORT = 9379
ENGINE_PORT = 6379
STORE_DIRECTORY = "kiwistore"  # at the root of the claim
_MOST_RANGES = 512  # listed for all instances together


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


class InstanceReport(Message):
    slots: int
    pinned_slots: int = 0
    # Under Redis routing, the first runs of its slots, like "5" and "100-200", and how many follow.
    ranges: tuple[str, ...] = ()
    ranges_omitted: int = 0
    disk_bytes: int | None = None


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


def report_of(
    state: StoreState, progress: Progress | None = None, *, disk_bytes: Sequence[int] = ()
) -> Report:
    """What the state alone can tell."""
    instances = list(_instances_of(state.layout.placement))
    for number, size in enumerate(disk_bytes[: len(instances)]):
        instances[number] = instances[number].model_copy(update={"disk_bytes": size})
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
