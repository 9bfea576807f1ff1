"""What clients of a simulated shard get after one fault. Every reply is judged on the way."""

import pytest

from tests.replication.histories import both_ways, cut, delete_record
from tests.replication.shard import API, EMPTY, Node, Shard, position_of

FOR_GOOD = 10_000


def whole_shard(seed, size, requests_per_tick=3, **options):
    shard = Shard(seed, size, **options)
    shard.requests_per_tick = requests_per_tick
    shard.run(10)
    assert shard.is_whole
    return shard


@pytest.fixture(params=[(seed, size) for seed in range(4) for size in (2, 3)], ids=str)
def shard(request):
    return whole_shard(*request.param)


def standbys(shard):
    return [node for node in shard.nodes.values() if node is not shard.primary]


def replies_in(shard, seconds):
    before = shard.judge.replies
    shard.run(seconds)
    return shard.judge.replies - before


def test_a_primary_that_is_cut_off_is_replaced_with_all_its_acknowledged_writes(shard):
    old = shard.primary
    cut(shard, both_ways(old.name, [*shard.nodes, API]), FOR_GOOD)
    assert shard.run_until(lambda: shard.primary not in (old, None), 8, step=0.1)
    assert old.is_serving and replies_in(shard, 5) and not shard.judge.lost_writes


def test_the_primary_stays_when_only_its_links_to_the_standbys_fail(shard):
    old = shard.primary
    cut(shard, both_ways(old.name, shard.nodes), 20)
    shard.run(15)
    assert shard.primary is old and shard.record.roles.in_sync == {old.member.me}
    assert shard.run_until(lambda: shard.is_whole, 10) and shard.primary is old


def test_a_whole_set_serves_without_the_api_server_and_outlasts_a_partition(shard):
    cut(shard, both_ways(API, shard.nodes), FOR_GOOD)
    assert replies_in(shard, 300) > 850  # of three a second
    cut(shard, both_ways(shard.primary.name, shard.nodes), 20)
    shard.run(22)
    assert replies_in(shard, 10) > 25


def test_a_standby_that_answers_but_stores_nothing_is_struck(shard):
    shard.lagging = 1
    shard.run(6)
    assert len(shard.record.roles.in_sync) == 1 and replies_in(shard, 5) > 10


def test_a_primary_that_comes_back_empty_follows_and_is_not_followed(shard):
    old = shard.primary
    old.lose(EMPTY, ())
    old.start()
    assert shard.run_until(lambda: shard.is_whole, 15)
    assert shard.primary is not old and not shard.judge.lost_writes


def test_a_switchover_goes_to_the_chosen_standby_and_keeps_the_set(shard):
    chosen = standbys(shard)[-1]
    assert shard.primary.member.hand_over(chosen.name)
    assert shard.run_until(lambda: shard.primary is chosen, 5, step=0.1) and shard.is_whole


def test_a_switchover_to_a_member_that_has_died_is_given_up(shard):
    old, chosen = shard.primary, standbys(shard)[0]
    chosen.stop()
    for _ in range(20):  # some of which are writes that it lacks
        old.run(old.member, old.request)
    assert old.member.hand_over(chosen.name)
    assert shard.run_until(lambda: shard.primary is old, 8)
    assert not old.member.hand_over(chosen.name)


def test_a_deleted_record_is_made_again_by_the_primary(shard):
    old = shard.primary
    delete_record(shard, old)
    assert shard.run_until(lambda: shard.is_whole, 10)
    assert shard.primary is old and not shard.judge.lost_writes


def test_after_all_have_restarted_the_fullest_copy_serves(shard):
    for node in shard.nodes.values():
        node.stop()
        node.start()
    assert shard.run_until(lambda: shard.is_whole, 10) and not shard.judge.lost_writes


def test_volumes_from_before_the_last_change_of_the_set_wait_for_a_person(shard):
    old, snapshot = shard.primary, (shard.primary.logs, shard.primary.history)
    for node in standbys(shard):
        node.stop()
    shard.run(10)
    old.lose(*snapshot)
    old.start()
    assert replies_in(shard, 60) == 0
    shard.judge.forced.add(old.member.me)
    old.carry_out(old.member.promote())
    assert replies_in(shard, 5)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_blank_volumes_wait_for_a_person(size):
    shard = whole_shard(0, size, requests_per_tick=0)
    shard.requests_per_tick = 3
    shard.run(5)
    for node in shard.nodes.values():
        node.lose(EMPTY, ())
        node.start()
    assert replies_in(shard, 60) == 0


def test_a_volume_of_an_older_term_waits_for_a_person():
    shard = whole_shard(0, 1)
    (node,) = shard.nodes.values()
    node.stop()
    snapshot = node.logs, node.history
    node.start()
    assert replies_in(shard, 10)
    node.lose(*snapshot)
    node.start()
    assert replies_in(shard, 60) == 0


def test_a_volume_with_less_than_its_term_began_with_waits_for_a_person_without_a_record():
    shard = whole_shard(0, 1)
    (node,) = shard.nodes.values()
    snapshot = node.logs
    assert replies_in(shard, 10)
    node.stop()
    node.start()
    assert replies_in(shard, 10)
    node.lose(snapshot, node.history)
    delete_record(shard, node)
    node.start()
    assert replies_in(shard, 60) == 0


def test_a_record_of_an_older_term_undoes_no_write(shard):
    stale = shard.record
    shard.primary.stop()
    shard.run(15)
    node = shard.primary
    node.stop()
    node.start()
    before = node.logs
    node.deliver(Node.observe, stale)
    assert node.logs == before


def test_a_standby_takes_over_from_a_primary_that_cannot_strike_another():
    shard = whole_shard(0, 3)
    old, (healthy, dead) = shard.primary, standbys(shard)
    cut(shard, both_ways(old.name, [API]), FOR_GOOD)
    dead.stop()
    assert shard.run_until(lambda: shard.primary is healthy, 20)


def test_a_standbys_visit_does_not_stop_a_lone_primary_without_the_api_server():
    shard = whole_shard(0, 2)
    old, (visitor,) = shard.primary, standbys(shard)
    visitor.stop()
    shard.run(10)
    cut(shard, both_ways(old.name, [API]), FOR_GOOD)
    shard.run(10)
    visitor.start()
    shard.run(10)
    visitor.stop()
    shard.run(5)
    assert replies_in(shard, 10) > 25


def test_no_reply_is_ahead_of_what_a_joining_member_will_be_asked_for():
    node = whole_shard(0, 1).primary
    ahead = tuple(count + 1 for count in position_of(node.logs))
    assert not node.member.may_release(ahead, node.now)
    node.member.advance(ahead)
    assert node.member.may_release(ahead, node.now)


@pytest.mark.parametrize("is_copy_required", [False, True])
def test_writes_without_a_standby(is_copy_required):
    shard = whole_shard(0, 2, is_copy_required=is_copy_required)
    standbys(shard)[0].stop()
    shard.run(10)
    held = [is_write for *_, is_write in shard.primary.replies]
    assert held == [True] * 8 if is_copy_required else not held
