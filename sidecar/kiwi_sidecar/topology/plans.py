"""What a change of topology means, whatever the data."""

import hashlib

from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.topology.placement import Placement
from kiwi_sidecar.topology.request import Approval, Origin, ReshardRequest
from kiwi_sidecar.topology.state import Reshard, StoreState


def target_placement(state: StoreState, request: ReshardRequest) -> Placement:
    version = state.layout.placement.manifest.slot_map_version + 1
    return Placement.generate(request.target, slot_map_version=version)


def count_moving_slots(source: Placement, target: Placement) -> int:
    return sum(old != new for old, new in zip(source.slot_map(), target.slot_map(), strict=True))


def plan_digest(state: StoreState, target: Placement, *, repair: bool) -> str:
    """Writes do not change it. Every commit does, so an old approval starts nothing."""
    facts = (state.store_id, state.epoch, target.routing, target.manifest.model_dump_json(), repair)
    return hashlib.sha256("\n".join(map(str, facts)).encode()).hexdigest()[:16]


def behaviour_changes(source: Topology, target: Topology) -> tuple[str, ...]:
    """Kiwi runs these commands inside one instance."""
    if target.db_instance_num == source.db_instance_num:
        return ()
    if target.db_instance_num == 1:
        return ("BITOP, RPOPLPUSH, ZINTERSTORE and ZUNIONSTORE start to work on any keys.",)
    if source.db_instance_num == 1:
        keys = "keys that no longer share an instance"
    else:
        keys = "keys in different instances, and other keys will share one than do now"
    return (
        f"BITOP and RPOPLPUSH fail on {keys}.",
        f"ZINTERSTORE and ZUNIONSTORE silently leave out {keys}.",
    )


def is_approved(reshard: Reshard) -> bool:
    request, plan = reshard.request, reshard.plan
    if request.origin is Origin.COMMAND or reshard.approved_by_command:
        return True
    if request.approved_plan == plan.digest:
        return True
    # Only on one instance can an application rely on those commands.
    breaks_commands = plan.source.db_instance_num == 1 and plan.target.db_instance_num > 1
    return request.approval is Approval.AUTOMATIC and not breaks_commands
