"""Turns a command's options into a `reshard` block, and asks the sidecar for its plan. No edits."""

import json
from dataclasses import dataclass

from kiwi_model.protocol import Capability
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Approval, Origin, ReshardRequest, SlotRange
from kiwi_model.state import Layout, Plan, StoreState
from kiwi_model.status import StoreStatus
from kiwi_model.terminal import format_bytes
from kiwi_model.topology import plans
from kiwi_model.topology.model import Routing, Topology, read_leniently
from kiwi_model.topology.placement import Placement
from kiwi_operator.plugin import Json, output
from kiwi_operator.plugin.options import NONE
from kiwi_operator.plugin.picture import SlotMap, draw_change
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Goal, Snapshot, topology_of
from kiwi_operator.plugin.store import Store

_KEPT_SETTINGS = ("approval", "switchWindow", "rateLimit")


def choose_goal(
    snapshot: Snapshot, count: int | None, routing: str | None, slots: tuple[SlotRange, ...]
) -> Goal:
    """What is not given stays as the pending reshard has it, or else as the volume has it."""
    former, pins = snapshot.pending or Goal(snapshot.topology)
    topology = Topology(
        db_instance_num=count or former.db_instance_num,
        routing=Routing(routing) if routing else former.routing,
    )
    return Goal(topology, slots or (pins if topology == former else ()))


def block_for(snapshot: Snapshot, goal: Goal, settings: Json) -> Json:
    """The spec's settings stay unless they are given, but an approval stays only with its goal."""
    block = snapshot.spec.get("reshard", {})
    if Goal.of_spec(snapshot.spec) != goal:
        block = goal.fields | {name: block[name] for name in _KEPT_SETTINGS if name in block}
    block = block | {name: value for name, value in settings.items() if value is not None}
    return {name: value for name, value in block.items() if value != NONE}


def block_for_abort(snapshot: Snapshot) -> Json | None:
    """Asks for what the volume has. Removal is right only if the top level names that."""
    if topology_of(snapshot.spec) == snapshot.topology:
        return None
    return block_for(snapshot, Goal(snapshot.topology), {"approvedPlan": NONE})


@dataclass(frozen=True)
class Proposal:
    plan: Json | None  # as the pod printed it. None if no slot would move
    needs_approval: bool
    text: str

    @property
    def digest(self) -> str | None:
        return str(self.plan["digest"]) if self.plan else None

    @property
    def document(self) -> Json:
        return {"plan": self.plan, "needs_approval": self.needs_approval}

    def check_is(self, seen: str, store: Store) -> None:
        if seen != self.digest:
            raise Refusal(
                Reason.PLAN_DIFFERS,
                expected=f"plan {seen}",
                found=f"plan {self.digest}" if self.plan else "nothing to move",
                next_step=f"Nothing was changed. Read the plan again: {store.suggest('plan')}, "
                "with the options that give the target.",
            )


def propose(store: Store, snapshot: Snapshot, reshard: Json) -> Proposal:
    """`reshard` is the block that the spec has, or would have."""
    goal = Goal.of_spec(snapshot.spec | {"reshard": reshard})
    assert goal
    _check_is_plannable(store, snapshot, goal)
    options = [f"--to={goal.topology.db_instance_num}", f"--routing={goal.topology.routing}"]
    for one in goal.slots:
        instance = "any" if one.instance is None else one.instance
        options.append(f"--move={one.first}-{one.last}:{instance}")
    if (rate := reshard.get("rateLimit")) and "P" not in rate:  # petabytes are no limit
        options.append(f"--rate-limit={rate}")
    is_met = snapshot.live.has_reached(*goal)
    answer = {} if is_met else store.ask("reshard", "--dry-run", *options)
    if "digest" not in answer:
        text = f"The store has {snapshot.topology}. There is nothing to move."
        return Proposal(None, False, text + " Only the pins would change." * (not is_met))
    request = ReshardRequest(
        target=goal.topology,
        origin=Origin.SPEC,
        slots=goal.slots,
        approval=Approval(reshard.get("approval", Approval.AUTOMATIC)),
        approved_plan=reshard.get("approvedPlan"),
    )
    plan = read_leniently(Plan, json.dumps(answer))
    needs_approval = not plans.approves(request, plan)
    rows = _rows(plan, snapshot) | _settings(reshard, needs_approval) | {"Digest": plan.digest}
    changes = "".join(f"\n  {change}" for change in plan.behaviour_changes)
    text = output.paragraphs(
        output.fields(rows),
        _picture(snapshot.live, request, plan.digest),
        changes and f"Commands will behave differently:{changes}",
    )
    return Proposal(answer, needs_approval, text)


def _check_is_plannable(store: Store, snapshot: Snapshot, goal: Goal) -> None:
    """A command's commit would change the digest. A dry run takes on a running reshard's pins."""
    if (running := snapshot.running) is None:
        return
    other = Goal.of_request(running.request)
    inherits_pins = other.topology == goal.topology and other.slots and not goal.slots
    is_commands = running.request.origin != Origin.SPEC
    if not running.committed and (is_commands or inherits_pins):
        raise Refusal(
            Reason.RESHARD_IN_PROGRESS,
            expected="no reshard but the one that the spec asks for",
            found=f"a {'repair' if running.request.repair else 'reshard'} to {other.topology}",
            next_step=f"Let it finish, or stop it with {store.suggest('abort')}.",
        )


def _picture(live: StoreStatus, request: ReshardRequest, digest: str) -> str:
    """The new map is worked out here, and is drawn only if it gives the sidecar's digest."""
    before = SlotMap.of(live)
    owners = bytes(owner for owner in before.owners if owner is not None)
    if len(owners) == len(before.owners) and live.topology.routing.is_known:
        version = live.manifest.slot_map_version
        placement = Placement.of(
            live.topology, owners, slot_map_version=version, pinned=live.pinned
        )
        layout = Layout(placement=placement, instances=())
        state = StoreState(
            store_id=live.store_id, epoch=live.epoch, layout=layout, compaction=live.compaction
        )
        target = plans.target_placement(state, request)
        if plans.plan_digest(state, target, repair=False) == digest:
            return draw_change(before, SlotMap(request.target, list(target.slot_map())))
    return "The slot map is not drawn: it is too finely split, or has just changed."


def _rows(plan: Plan, snapshot: Snapshot) -> Json:
    holds_requests = (
        Capability.ROUTER in snapshot.recorded.get("sidecar", {}).get("capabilities", ())
        or plan.source.routing == plan.target.routing == Routing.REDIS
    )
    return {
        "From": plan.source,
        "To": plan.target,
        "Slots that move": f"{plan.moving_slots:,}",
        "Data that moves": format_bytes(plan.moving_bytes),
        "Data to copy": format_bytes(plan.copied_bytes),
        "Disk needed": format_bytes(plan.disk_bytes_needed),
        "Memory needed": f"{format_bytes(plan.memory_bytes_needed)}, in the sidecar",
        "Estimated time": output.duration(plan.estimated_seconds),
        "At the switch": "requests wait, and none fails"
        if holds_requests
        else "Kiwi restarts, and clients must reconnect",
    }


def _settings(reshard: Json, needs_approval: bool) -> Json:
    window, rate = reshard.get("switchWindow"), reshard.get("rateLimit")
    return {
        "Switch window": window and "{start} to {end} {timeZone}".format_map(window),
        "Rate limit": rate and f"{rate} a second",
        "Approval": "needed" if needs_approval else None,
    }
