import sys

import click

from kiwi_model.refusal import Refusal
from kiwi_operator.plugin import Json, editing, options, output, planning, watching
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.store import Store


def run(
    store: Store, digest: str | None, watch: bool, timeout: float | None, print_patch: bool
) -> None:
    options.check_waiting(waits=watch, timeout=timeout, print_patch=print_patch)
    snapshot = store.look()
    if (goal := snapshot.pending) is None:
        raise Refusal(
            Reason.NOTHING_TO_APPROVE,
            expected="a reshard that the spec asks for",
            found=f"none, and the store has {snapshot.topology}",
            next_step=f"Ask for one with {store.suggest('reshard', '--to', 'N')}.",
        )
    block = snapshot.spec["reshard"]
    proposal = planning.propose(store, snapshot, block)
    output.note(proposal.text + "\n")
    if digest:
        proposal.check_is(digest, store)
    changes = (
        {"reshard": block | {"approvedPlan": proposal.digest}} if proposal.needs_approval else {}
    )
    if print_patch:
        editing.show_patch(snapshot.resource, changes)
        return
    if changes and not (digest or _is_confirmed(str(proposal.digest))):
        raise Refusal(
            Reason.NOT_APPROVED,
            expected=f"your approval of plan {proposal.digest}",
            found="none",
            next_step=f"To give it: {store.suggest('approve', str(proposal.digest))}",
        )
    editing.edit(store, snapshot.resource, changes)
    document: Json = {"plan": proposal.plan, "changed": bool(changes)}
    text = f"Approved plan {proposal.digest}." if changes else "The plan waits for no approval."
    if watch:
        output.note(text)
        after = watching.await_goal(store, goal, timeout)
        document["live"], text = after.live.document, watching.describe_arrival(snapshot, after)
    output.emit(document, text)


def _is_confirmed(digest: str) -> bool:
    """Only somebody who can see the plan is asked."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    return click.confirm(f"Approve plan {digest}?", err=True)
