"""The fewest moves that show each fault that random walks, or a look at their model, have found."""

import pytest

from tests.end_to_end.walk.model import BAD_SETTING
from tests.end_to_end.walk.walker import Walk

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("routing", "slots"),
    [("Kiwi", [{"first": 7}]), ("Redis", [{"first": 200, "last": 209}, {"first": 209}])],
    ids=["under Kiwi routing", "overlapping"],
)
def test_bad_slots_are_reported_even_if_they_would_move_nothing(unapplied, routing, slots):
    walk = Walk(unapplied, routing)
    walk.apply(reshard={"slots": slots})
    walk.checks.await_verdict()


def test_a_connection_secret_that_is_deleted_while_a_plan_waits_is_made_to_work(unapplied):
    walk = Walk(unapplied, "Kiwi")
    walk.apply(reshard={"dbInstanceNum": 4, "approval": "Manual"})
    walk.rest()
    unapplied.kubectl("delete", "secret/orders-connection")
    walk.rest()


def test_a_revert_to_the_present_count_aborts_whatever_else_is_wrong_with_the_spec(store):
    store.edit(reshard={"dbInstanceNum": 4, "approval": "Manual"})
    store.wait_until("to plan", lambda status: status.reshard)
    store.edit(reshard={"dbInstanceNum": 3}, config=BAD_SETTING)
    assert store.wait_until("to end", lambda one: one.last_reshard).last_reshard.result == "Aborted"
