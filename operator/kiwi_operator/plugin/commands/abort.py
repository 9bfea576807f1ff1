"""The sidecar is told first, and the spec edited second.

Only the sidecar can abort without racing the commit, and it needs no operator. It remembers the
abort, so the spec does not start the reshard again in between.
"""

import json

from kiwi_model.protocol import ReshardReport
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin
from kiwi_model.state import Outcome, Result
from kiwi_operator.plugin import editing, output, planning, watching
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Goal, Snapshot
from kiwi_operator.plugin.store import Store


def run(store: Store, print_patch: bool) -> None:
    snapshot = store.look()
    if failure := snapshot.unreachable:
        raise _with_way_out(store, failure)
    running = snapshot.running
    is_abortable = running is not None and not running.committed
    is_request_running = running and is_abortable and running.request.origin is Origin.SPEC
    changes = {"reshard": planning.block_for_abort(snapshot)} if snapshot.pending else {}
    if not (is_abortable or changes):
        _check_is_not_too_late(store, snapshot)
    if print_patch:
        if running and running.request.origin is not Origin.SPEC:
            output.warn("no edit stops what a command has started. Abort without --print-patch.")
        elif is_abortable:
            output.warn("the reshard goes on until this is applied, and may commit first.")
        editing.show_patch(snapshot.resource, changes)
        return
    text = "Withdrew the request." if changes else "No reshard is in progress."
    if running and is_abortable:
        editing.edit(store, snapshot.resource, changes, dry_run=True)
        _abort_in_pod(store, snapshot, running)
        text = f"Aborted the reshard ({watching.describe_move(running)})."
        if changes and not is_request_running:
            text += " Withdrew the request that waited behind it."
        output.note(f"The sidecar of {store.name} has dropped its work.")
    editing.edit(store, snapshot.resource, changes)
    if changes and not is_request_running:
        _catch_late_start(store, snapshot)
    document = {"aborted": is_abortable, "changed": bool(changes)}
    output.emit(document, f"{text} The store has {snapshot.topology}.")


def _abort_in_pod(store: Store, snapshot: Snapshot, running: ReshardReport) -> None:
    try:
        after = store.ask("reshard", "--abort")
    except Refusal as failure:
        if failure.reason == Reason.RESHARD_COMMITTED:
            raise _too_late(store, running) from None
        raise
    if after["epoch"] != snapshot.live.epoch:  # it has finished since we looked
        raise _too_late(store, running)


def _catch_late_start(store: Store, before: Snapshot) -> None:
    """The operator may have passed the request on between our look and our edit."""
    live = store.status()
    if live.epoch != before.live.epoch:
        raise Refusal(
            Reason.RESHARD_COMMITTED,
            expected="a request that had not been acted on",
            found=f"that the store switched to {live.topology} while it was being withdrawn",
            next_step=f"The spec asks for {before.topology} again. See {store.suggest('status')}.",
        )
    running = live.reshard
    if running and not running.committed and running.request.origin is Origin.SPEC:
        _abort_in_pod(store, before, running)


def _check_is_not_too_late(store: Store, snapshot: Snapshot) -> None:
    outcome, goal = snapshot.live.last_reshard, Goal.of_spec(snapshot.spec)
    if snapshot.running:
        raise _too_late(store, snapshot.running)
    if outcome and outcome.result is Result.FINISHED and Goal.of_request(outcome.request) == goal:
        raise _too_late(store, outcome)


def _too_late(store: Store, reshard: ReshardReport | Outcome) -> Refusal:
    source = reshard.plan.source
    back = store.suggest("reshard", f"--to={source.db_instance_num}", f"--routing={source.routing}")
    if source == reshard.plan.target:
        back = store.suggest("reshard", "--move", "SLOTS:INSTANCE")
    way_back = "" if reshard.request.repair else f" To move the data back: {back}"
    return Refusal(
        Reason.RESHARD_COMMITTED,
        expected="a reshard that has not switched yet",
        found=f"one that has ({watching.describe_move(reshard)})",
        next_step=f"See {store.suggest('status')}.{way_back}",
    )


def _with_way_out(store: Store, failure: Refusal) -> Refusal:
    removal = json.dumps({"spec": {"reshard": None}})
    patch = store.kubectl.suggest("patch", "kiwistore", store.name, "--type=merge", "-p", removal)
    next_step = (
        f"{failure.finding.next_step} Only the pod knows whether the reshard has switched. "
        f"If you cannot wait, {patch} never moves data, "
        "but may leave the store Stalled until a fold."
    )
    return Refusal.of(failure.finding.model_copy(update={"next_step": next_step}))
