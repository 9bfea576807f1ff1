import sys

import click

from kiwi_operator.plugin import editing, options, output, watching
from kiwi_operator.plugin.failure import Failure
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.store import Store


@click.command("approve", short_help="Approve the plan that a reshard waits for.")
@options.store
@click.argument("digest", required=False, callback=options.as_digest)
@options.watch
@options.timeout
@options.print_patch
def command(
    store: Store, digest: str | None, watch: bool, timeout: float | None, print_patch: bool
) -> None:
    """Show the plan that the spec of NAME asks for, and approve it if it has this DIGEST.

    Without a DIGEST, it asks on the terminal.
    """
    from kiwi_operator.plugin.planning import propose

    options.check_waiting(waits=watch, timeout=timeout, print_patch=print_patch)
    snapshot = store.look()
    if (goal := snapshot.pending) is None:
        raise Failure(
            Reason.NOTHING_TO_APPROVE,
            expected="a reshard that the spec asks for",
            found=f"none, and the store has {snapshot.shape}",
            next_step=f"Ask for one with {store.suggest('reshard', '--to', 'N')}.",
        )
    block = snapshot.spec["reshard"]
    proposal = propose(store, snapshot, block)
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
        raise Failure(
            Reason.NOT_APPROVED,
            expected=f"your approval of plan {proposal.digest}",
            found="none",
            next_step=f"To give it: {store.suggest('approve', str(proposal.digest))}",
        )
    editing.edit(store, snapshot.resource, changes)
    document = {"plan": proposal.plan, "changed": bool(changes)}
    text = f"Approved plan {proposal.digest}." if changes else "The plan waits for no approval."
    if watch:
        output.note(text)
        after = watching.await_goal(store, goal, timeout)
        document["live"], text = after.live, watching.describe_arrival(snapshot, after)
    output.emit(document, text)


def _is_confirmed(digest: str) -> bool:
    """Only somebody who can see the plan is asked."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    return click.confirm(f"Approve plan {digest}?", err=True)
