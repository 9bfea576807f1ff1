"""A plan, as the store's sidecar makes it. Nothing here changes anything."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from kiwi_model.protocol import Capability
from kiwi_model.reshard.request import Approval, Origin, ReshardRequest, SlotRange
from kiwi_model.state import Compaction, Layout, Phase, Plan, Reshard, StoreState
from kiwi_model.terminal import format_bytes
from kiwi_model.topology import plans
from kiwi_model.topology.model import Routing, Topology, read_leniently
from kiwi_model.topology.placement import Placement
from kiwi_operator.plugin import Json, output
from kiwi_operator.plugin.failure import Failure
from kiwi_operator.plugin.goals import Goal, Pin, Shape
from kiwi_operator.plugin.picture import SlotMap, draw_change
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Snapshot
from kiwi_operator.plugin.store import Store


@dataclass(frozen=True)
class Proposal:
    plan: Json | None  # None if no slot would move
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
            raise Failure(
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
    options = [f"--to={goal.shape.instances}", f"--routing={goal.shape.routing}"]
    options += (f"--move={pin}" for pin in goal.pins)
    if (rate := reshard.get("rateLimit")) and "P" not in rate:  # petabytes are no limit
        options.append(f"--rate-limit={rate}")
    is_met = goal.is_met_by(snapshot.live)
    plan = {} if is_met else store.ask("reshard", "--dry-run", *options)
    if "digest" not in plan:
        text = f"The store has {snapshot.shape}. There is nothing to move."
        return Proposal(None, False, text + " Only the pins would change." * (not is_met))
    request = ReshardRequest(
        target=_topology(goal.shape),
        origin=Origin.SPEC,
        slots=tuple(SlotRange(**pin._asdict()) for pin in goal.pins),
        approval=Approval(reshard.get("approval", Approval.AUTOMATIC)),
        approved_plan=reshard.get("approvedPlan"),
    )
    needs_approval = not _is_approved(request, plan)
    rows = _rows(plan, snapshot) | _terms(reshard, needs_approval) | {"Digest": plan["digest"]}
    changes = "".join(f"\n  {change}" for change in plan["behaviour_changes"])
    text = output.paragraphs(
        output.fields(rows),
        _picture(snapshot.live, request, plan["digest"]),
        changes and f"Commands will behave differently:{changes}",
    )
    return Proposal(plan, needs_approval, text)


def _check_is_plannable(store: Store, snapshot: Snapshot, goal: Goal) -> None:
    """A command's commit would change the digest. A dry run takes on a running reshard's pins."""
    if (running := snapshot.running) is None:
        return
    other = Goal.of_request(running["request"])
    inherits_pins = other.shape == goal.shape and other.pins and not goal.pins
    is_commands = running["request"]["origin"] != Origin.SPEC
    if not running["committed"] and (is_commands or inherits_pins):
        raise Failure(
            Reason.RESHARD_IN_PROGRESS,
            expected="no reshard but the one that the spec asks for",
            found=f"a {'repair' if running['request']['repair'] else 'reshard'} to {other.shape}",
            next_step=f"Let it finish, or stop it with {store.suggest('abort')}.",
        )


def _topology(shape: Shape) -> Topology:
    return Topology.model_validate({"db_instance_num": shape.instances, "routing": shape.routing})


def _is_approved(request: ReshardRequest, plan: Json) -> bool:
    reshard = Reshard(
        request=request,
        plan=read_leniently(Plan, json.dumps(plan)),
        phase=Phase.PREPARING,
        migration_epoch=0,
        target=Placement.generate(request.target, slot_map_version=0),
        started_at=datetime.now(UTC),
    )
    return plans.is_approved(reshard)


def _picture(live: Json, request: ReshardRequest, digest: str) -> str:
    """The new map is worked out here, and is drawn only if the sidecar's digest vouches for it."""
    before = SlotMap.of(live)
    owners = bytes(owner for owner in before.owners if owner is not None)
    if len(owners) == len(before.owners) and before.shape.routing in tuple(Routing):
        placement = Placement.of(
            _topology(before.shape),
            owners,
            slot_map_version=live["slot_map_version"],
            pinned=tuple(SlotRange(**Pin.of(pin)._asdict()) for pin in live["pinned"]),
        )
        layout = Layout(placement=placement, instances=())
        state = StoreState(store_id=live["store_id"], epoch=live["epoch"], layout=layout)
        if due := live.get("compaction"):  # which the digest counts
            compaction = read_leniently(Compaction, json.dumps(due))
            state = state.model_copy(update={"compaction": compaction})
        target = plans.target_placement(state, request)
        if plans.plan_digest(state, target, repair=False) == digest:
            after = SlotMap(Shape.of(dict(request.target)), list(target.slot_map()))
            return draw_change(before, after)
    return "The slot map is not drawn: it is too finely split, or has just changed."


def _rows(plan: Json, snapshot: Snapshot) -> Json:
    holds_requests = (
        Capability.ROUTER in snapshot.recorded.get("sidecar", {}).get("capabilities", ())
        or plan["source"]["routing"] == plan["target"]["routing"] == "Redis"
    )
    return {
        "From": Shape.of(plan["source"]),
        "To": Shape.of(plan["target"]),
        "Slots that move": f"{plan['moving_slots']:,}",
        "Data that moves": format_bytes(plan["moving_bytes"]),
        "Data to copy": format_bytes(plan["copied_bytes"]),
        "Disk needed": format_bytes(plan["disk_bytes_needed"]),
        "Memory needed": f"{format_bytes(plan['memory_bytes_needed'])}, in the sidecar",
        "Estimated time": output.duration(plan["estimated_seconds"]),
        "At the switch": "requests wait, and none fails"
        if holds_requests
        else "Kiwi restarts, and clients must reconnect",
    }


def _terms(reshard: Json, needs_approval: bool) -> Json:
    window, rate = reshard.get("switchWindow"), reshard.get("rateLimit")
    return {
        "Switch window": window and "{start} to {end} {timeZone}".format_map(window),
        "Rate limit": rate and f"{rate} a second",
        "Approval": "needed" if needs_approval else None,
    }
