from typing import TYPE_CHECKING

import click

from kiwi_operator.plugin import blocks, options, output
from kiwi_operator.plugin.store import Store

if TYPE_CHECKING:
    from kiwi_model.reshard.request import SlotRange


@click.command("plan", short_help="Show what a reshard would do, and change nothing.")
@options.store
@options.target
def command(
    store: Store,
    to: int | None,
    routing: str | None,
    slots: tuple["SlotRange", ...],
    rate_limit: str | None,
) -> None:
    """Show what a reshard of NAME would move and cost, and the digest that approves it.

    With no target, it shows the plan that the spec asks for. It changes nothing.
    """
    from kiwi_operator.plugin.planning import propose

    snapshot = store.look()
    goal = blocks.choose_goal(snapshot, to, routing, slots)
    proposal = propose(store, snapshot, blocks.block_for(snapshot, goal, {"rateLimit": rate_limit}))
    output.emit(proposal.document, proposal.text)
