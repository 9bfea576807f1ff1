import click

from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import SlotRange
from kiwi_operator.plugin import Json, editing, options, output, planning, watching
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Goal, Snapshot, topology_of
from kiwi_operator.plugin.store import Store


def run(
    store: Store,
    to: int | None,
    routing: str | None,
    slots: tuple[SlotRange, ...],
    rate_limit: str | None,
    approval: str | None,
    approved_plan: str | None,
    switch_window: Json | str | None,
    time_zone: str | None,
    fold: bool,
    watch: bool,
    timeout: float | None,
    print_patch: bool,
) -> None:
    if time_zone and not isinstance(switch_window, dict):
        raise click.UsageError("--time-zone needs a --switch-window.")
    settings = {
        "approval": approval,
        "approvedPlan": approved_plan,
        "switchWindow": switch_window,
        "rateLimit": rate_limit,
    }
    is_request = bool(to or routing or slots or any(settings.values()))
    if not (is_request or fold):
        raise click.UsageError("Give a target with --to, --routing or --move, or give --fold.")
    waits = watch or (fold and is_request)
    options.check_waiting(waits=waits, timeout=timeout, print_patch=print_patch)
    snapshot = store.look()
    if not is_request:
        snapshot = watching.await_idle(store, timeout) if watch else snapshot
        _only_update_spec(store, snapshot, print_patch)
        return

    if isinstance(switch_window, dict):
        former = snapshot.spec.get("reshard", {}).get("switchWindow", {})
        switch_window["timeZone"] = time_zone or former.get("timeZone", "UTC")
    goal = planning.choose_goal(snapshot, to, routing, slots)
    if fold and goal.topology != topology_of(snapshot.spec):
        editing.check_may_fold(store, snapshot.resource)
    block = planning.block_for(snapshot, goal, settings)
    proposal = planning.propose(store, snapshot, block)
    if approved_plan:
        proposal.check_is(approved_plan, store)
    _check_is_not_stopped(store, snapshot, block)
    asked = Goal.of_spec(snapshot.spec) or Goal(topology_of(snapshot.spec))
    is_there = snapshot.live.has_reached(*goal) and snapshot.live.has_reached(*asked)
    changes = {} if is_there and not any(settings.values()) else {"reshard": block}
    output.note(proposal.text + "\n")
    _warn_of_effects(snapshot, goal)
    if print_patch:
        editing.show_patch(snapshot.resource, changes)
        return
    is_changed = editing.edit(store, snapshot.resource, changes) is not snapshot.resource
    document = proposal.document | {"changed": is_changed}
    text = f"{'Set spec.reshard of' if is_changed else 'Changed nothing in'} {store.name}."
    if proposal.needs_approval:
        text += f" The plan waits for {store.suggest('approve', str(proposal.digest))}."
    if waits:
        output.note(text)
        after = watching.await_goal(store, goal, timeout)
        document["live"], text = after.live.document, watching.describe_arrival(snapshot, after)
        if fold:
            _update_spec(store, after)
            text += " Its spec says so too."
    elif proposal.plan:
        text += f" To follow it: {store.suggest('status', '--watch')}"
    output.emit(document, text)


def _check_is_not_stopped(store: Store, snapshot: Snapshot, block: Json) -> None:
    """The sidecar does not repeat a request that has failed or was aborted."""
    outcome = snapshot.live.last_reshard
    is_repeated = (
        block == snapshot.spec.get("reshard") and snapshot.pending and not snapshot.running
    )
    if is_repeated and outcome and (snapshot.stall or {}).get("reason") == Reason.RESHARD_STOPPED:
        cause = f" ({outcome.cause.reason})" if outcome.cause else ""
        raise Refusal(
            Reason.RESHARD_STOPPED,
            expected="a request that has not been tried",
            found=f"the one in the spec, which has {outcome.result.lower()}{cause}",
            next_step=f"Remove the cause, clear the request with {store.suggest('abort')}, "
            "and ask again.",
        )


def _warn_of_effects(snapshot: Snapshot, goal: Goal) -> None:
    if snapshot.spec["paused"]:
        output.warn("spec.paused is set, so the operator will not act on this until it is unset.")
    running = snapshot.running
    if running and not running.committed and Goal.of_request(running.request) != goal:
        output.warn(f"this replaces the running reshard ({watching.describe_move(running)}).")


def _only_update_spec(store: Store, snapshot: Snapshot, print_patch: bool) -> None:
    if print_patch:
        editing.show_patch(snapshot.resource, _spec_changes(store, snapshot))
    else:
        is_changed = _update_spec(store, snapshot)
        output.emit({"changed": is_changed}, f"The spec of {store.name} says {snapshot.topology}.")


def _spec_changes(store: Store, snapshot: Snapshot) -> Json:
    """A refused store's spec is corrected whatever it asks for, since no reshard can start."""
    if snapshot.running or (snapshot.pending and not snapshot.live.refusal):
        raise Refusal(
            Reason.RESHARD_IN_PROGRESS,
            expected="a finished reshard to fold",
            found="one that has not finished",
            next_step=f"Add --watch to wait for it, or drop it with {store.suggest('abort')}.",
        )
    return Goal(snapshot.topology).fields | {"reshard": None}


def _update_spec(store: Store, snapshot: Snapshot) -> bool:
    """The API server allows only the topology that status has, so that may need a moment."""
    changes, recorded = _spec_changes(store, snapshot), snapshot.recorded
    # A refused store is down, which outweighs a failing sync.
    if snapshot.topology != topology_of(snapshot.spec) and not snapshot.live.refusal:
        editing.check_may_fold(store, snapshot.resource)
    try:
        for _ in watching.ticks(store, "status", watching.OPERATOR_SECONDS):
            known = (snapshot.spec, recorded.get("manifest", snapshot.spec))
            if snapshot.topology in map(topology_of, known):
                break
            recorded = store.read().get("status", {})
    except Refusal as failure:
        if failure.reason != Reason.TIMED_OUT:
            raise
        raise Refusal(
            Reason.STATUS_STALE,
            expected=f"status.manifest to say {snapshot.topology}, "
            "without which no fold is allowed",
            found=f"that the operator has not written it in {watching.OPERATOR_SECONDS} s",
            next_step="Start the operator, and fold then. The store is well without a fold.",
        ) from None
    return editing.edit(store, snapshot.resource, changes) is not snapshot.resource
