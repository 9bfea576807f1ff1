"""Slot maps under Redis routing."""

import random
from collections import Counter

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import SlotRange
from kiwi_model.state import Layout, StoreState
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Placement
from kiwi_model.topology.plans import Move, moving_slots, target_placement
from tests.support.resharding import request_for

SLOTS = 16384


def fresh(count, routing="Redis"):
    return Placement.generate(Topology(db_instance_num=count, routing=routing), slot_map_version=1)


def planned(placement, count, *slots, routing="Redis"):
    state = StoreState.model_construct(layout=Layout(placement=placement, instances=()))
    ranges = [SlotRange(first=first, last=last, instance=one) for first, last, one in slots]
    return target_placement(state, request_for(count, routing=routing, slots=ranges))


def test_a_new_map_is_even_runs_of_slots():
    assert fresh(3).slot_map() == bytes([0] * 5462 + [1] * 5461 + [2] * 5461)


def test_three_to_four_moves_a_quarter():
    moves = list(moving_slots(fresh(3), planned(fresh(3), 4)))
    assert (len(moves), {new for _, _, new in moves}) == (4096, {3})


def test_each_plan_is_even_and_moves_the_fewest_slots():
    choices, placement = random.Random(7), fresh(1)
    for count in (256, 255, 1, *(choices.randint(1, 40) for _ in range(20))):
        target = planned(placement, count)
        sizes = Counter(target.slot_map())
        assert sorted(sizes) == list(range(count))
        assert max(sizes.values()) - min(sizes.values()) <= 1
        # The most that any even map can leave in place: the odd slots go to the fullest.
        held = sorted((placement.slot_map().count(one) for one in range(count)), reverse=True)
        staying = sum(
            min(size, SLOTS // count + (n < SLOTS % count)) for n, size in enumerate(held)
        )
        assert len(list(moving_slots(placement, target))) == SLOTS - staying
        placement = target


def test_chosen_slots_move_alone_and_touch_only_their_instances():
    target = planned(fresh(4), 4, (10, 19, 2))
    assert list(moving_slots(fresh(4), target)) == [(slot, 0, 2) for slot in range(10, 20)]
    assert Move.between(fresh(4), target, repair=False) == Move((0, 2), (0,), (0, 2), (0, 2))


def test_later_plans_respect_chosen_slots_until_they_are_freed():
    pinned = planned(fresh(2), 2, (0, 9999, 1))
    grown = planned(pinned, 5)
    assert grown.slot_map()[:10000] == bytes([1] * 10000)
    assert Counter(grown.slot_map()) == {1: 10000, 0: 1596, 2: 1596, 3: 1596, 4: 1596}
    assert set(Counter(planned(grown, 4, (0, 9999, None)).slot_map()).values()) == {4096}
    assert planned(grown, 1).pinned == ()


@pytest.mark.parametrize(
    ("slots", "routing", "found"),
    [
        ([(0, 5, 3)], "Redis", "instance 3 for slots 0-5"),
        ([(0, 5, 1), (5, 6, 2)], "Redis", "both 0-5 and 5-6"),
        ([(0, 5, 1)], "Kiwi", "Kiwi routing"),
    ],
)
def test_an_impossible_choice_is_refused(slots, routing, found):
    with pytest.raises(Refusal, match=f"SlotChoiceInvalid.*found {found}"):
        planned(fresh(3, routing), 3, *slots, routing=routing)
