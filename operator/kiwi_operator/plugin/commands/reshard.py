import re
from typing import TYPE_CHECKING

import click

from kiwi_operator.plugin import Json, blocks, editing, options, output, watching
from kiwi_operator.plugin.failure import Failure
from kiwi_operator.plugin.goals import Goal, Shape
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Snapshot
from kiwi_operator.plugin.store import Store

if TYPE_CHECKING:
    from kiwi_model.reshard.request import SlotRange

_TIME = r"([01]?[0-9]|2[0-3]):([0-5][0-9])"


def _as_window(_: click.Context, __: click.Parameter, text: str | None) -> Json | str | None:
    if text is None or (text := text.strip().lower()) == options.NONE:
        return text
    if (match := re.fullmatch(rf"{_TIME} *- *{_TIME}", text)) is None:
        raise click.BadParameter(f"{text!r} is not a daily span like 02:00-04:30, or `none`.")
    return {"start": f"{match[1]:0>2}:{match[2]}", "end": f"{match[3]:0>2}:{match[4]}"}


def _as_zone(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    from zoneinfo import available_timezones

    if zone := {one.lower(): one for one in available_timezones()}.get(name.lower()):
        return zone
    raise click.BadParameter(f"{name!r} is not a time zone like Europe/Paris.")


@click.command("reshard", short_help="Change the number of instances, the routing or the slots.")
@options.store
@options.target
@click.option(
    "--approval",
    type=click.Choice(["Automatic", "Manual"], case_sensitive=False),
    help="With manual, the plan waits for `approve`.",
)
@click.option(
    "--approved-plan",
    callback=options.as_digest,
    metavar="DIGEST",
    help="Approve the plan that `plan` showed, and refuse if it is now another.",
)
@click.option(
    "--switch-window",
    callback=_as_window,
    metavar="START-END",
    help="Switch only in this daily span, like 02:00-04:30, or `none`.",
)
@click.option("--time-zone", callback=_as_zone, metavar="ZONE", help="The window's. UTC at first.")
@click.option(
    "--fold",
    is_flag=True,
    help="Move the topology to the top of the spec, and remove spec.reshard. "
    "With a target, wait for the reshard first.",
)
@options.watch
@options.timeout
@options.print_patch
def command(
    store: Store,
    to: int | None,
    routing: str | None,
    slots: tuple["SlotRange", ...],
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
    """Show the plan, and set spec.reshard of NAME. The store serves while its data moves.

    What is not given stays as it is, so this also changes the terms of a running reshard.
    """
    if time_zone and not isinstance(switch_window, dict):
        raise click.UsageError("--time-zone needs a --switch-window.")
    terms = {
        "approval": approval,
        "approvedPlan": approved_plan,
        "switchWindow": switch_window,
        "rateLimit": rate_limit,
    }
    is_request = bool(to or routing or slots or any(terms.values()))
    if not (is_request or fold):
        raise click.UsageError("Give a target with --to, --routing or --move, or give --fold.")
    waits = watch or (fold and is_request)
    options.check_waiting(waits=waits, timeout=timeout, print_patch=print_patch)
    snapshot = store.look()
    if not is_request:
        snapshot = watching.await_rest(store, timeout) if watch else snapshot
        _fold_only(store, snapshot, print_patch)
        return

    from kiwi_operator.plugin.planning import propose

    if isinstance(switch_window, dict):
        former = snapshot.spec.get("reshard", {}).get("switchWindow", {})
        switch_window["timeZone"] = time_zone or former.get("timeZone", "UTC")
    goal = blocks.choose_goal(snapshot, to, routing, slots)
    block = blocks.block_for(snapshot, goal, terms)
    proposal = propose(store, snapshot, block)
    if approved_plan:
        proposal.check_is(approved_plan, store)
    _check_is_not_stopped(store, snapshot, block)
    asked = Goal.of_spec(snapshot.spec) or Goal(Shape.of(snapshot.spec))
    is_there = goal.is_met_by(snapshot.live) and asked.is_met_by(snapshot.live)
    changes = {} if is_there and not any(terms.values()) else {"reshard": block}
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
        document["live"], text = after.live, watching.describe_arrival(snapshot, after)
        if fold:
            _fold(store, after)
            text += " Its spec says so too."
    elif proposal.plan:
        text += f" To follow it: {store.suggest('status', '--watch')}"
    output.emit(document, text)


def _check_is_not_stopped(store: Store, snapshot: Snapshot, block: Json) -> None:
    """The sidecar does not repeat a request that has failed or was aborted."""
    outcome = snapshot.live["last_reshard"]
    is_repeated = (
        block == snapshot.spec.get("reshard") and snapshot.pending and not snapshot.running
    )
    if is_repeated and (snapshot.stall or {}).get("reason") == Reason.RESHARD_STOPPED:
        cause = f" ({outcome['cause']['reason']})" if outcome["cause"] else ""
        raise Failure(
            Reason.RESHARD_STOPPED,
            expected="a request that has not been tried",
            found=f"the one in the spec, which has {outcome['result'].lower()}{cause}",
            next_step=f"Remove the cause, clear the request with {store.suggest('abort')}, "
            "and ask again.",
        )


def _warn_of_effects(snapshot: Snapshot, goal: Goal) -> None:
    if snapshot.spec["paused"]:
        output.warn("spec.paused is set, so the operator will not act on this until it is unset.")
    running = snapshot.running
    if running and not running["committed"] and Goal.of_request(running["request"]) != goal:
        output.warn(f"this replaces the running reshard ({watching.describe_move(running)}).")


def _fold_only(store: Store, snapshot: Snapshot, print_patch: bool) -> None:
    if print_patch:
        editing.show_patch(snapshot.resource, _folded(store, snapshot))
    else:
        is_changed = _fold(store, snapshot)
        output.emit({"changed": is_changed}, f"The spec of {store.name} says {snapshot.shape}.")


def _folded(store: Store, snapshot: Snapshot) -> Json:
    """A refused store's spec is corrected whatever it asks for, since no reshard can start."""
    if snapshot.running or (snapshot.pending and not snapshot.live["refusal"]):
        raise Failure(
            Reason.RESHARD_IN_PROGRESS,
            expected="a finished reshard to fold",
            found="one that has not finished",
            next_step=f"Add --watch to wait for it, or drop it with {store.suggest('abort')}.",
        )
    return snapshot.shape.fields | {"reshard": None}


def _fold(store: Store, snapshot: Snapshot) -> bool:
    """The API server allows only the topology that status has, so that may need a moment."""
    changes, recorded = _folded(store, snapshot), snapshot.recorded
    try:
        for _ in watching.ticks(store, "status", watching.OPERATOR_SECONDS):
            known = (snapshot.spec, recorded.get("manifest", snapshot.spec))
            if snapshot.shape in map(Shape.of, known):
                break
            recorded = store.read().get("status", {})
    except Failure as failure:
        if failure.reason != Reason.TIMED_OUT:
            raise
        raise Failure(
            Reason.STATUS_STALE,
            expected=f"status.manifest to say {snapshot.shape}, without which no fold is allowed",
            found=f"that the operator has not written it in {watching.OPERATOR_SECONDS} s",
            next_step="Start the operator, and fold then. The store is well without a fold.",
        ) from None
    return editing.edit(store, snapshot.resource, changes) is not snapshot.resource
