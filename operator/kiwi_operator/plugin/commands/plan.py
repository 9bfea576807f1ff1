from kiwi_model.reshard.request import SlotRange
from kiwi_operator.plugin import output, planning
from kiwi_operator.plugin.store import Store


def run(
    store: Store,
    to: int | None,
    routing: str | None,
    slots: tuple[SlotRange, ...],
    rate_limit: str | None,
) -> None:
    snapshot = store.look()
    goal = planning.choose_goal(snapshot, to, routing, slots)
    proposal = planning.propose(
        store, snapshot, planning.block_for(snapshot, goal, {"rateLimit": rate_limit})
    )
    output.emit(proposal.document, proposal.text)
