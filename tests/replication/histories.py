"""Seeded histories of faults in a simulated shard, each followed by a time without any.

.venv/bin/python -m tests.replication.histories [--histories N] [--seed N]
"""

import math
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click

from kiwi_model.replication.history import covers
from kiwi_model.replication.member import Member
from tests.replication.judge import Violation, cut_at, holds, require
from tests.replication.shard import API, EMPTY, Node, Shard, position_of

_RECOVERY_SECONDS = 40


def cut(shard, links, seconds):
    for link in links:
        shard.cut.append(link)
        shard.later(seconds, shard.cut.remove, link)


def both_ways(name, others):
    return [link for other in others for link in ((name, other), (other, name))]


def _some_time(shard):
    seconds = shard.luck.choice([0.5, 3, 6, 9, 15, 25]) * shard.luck.uniform(0.8, 1.2)
    shard.calm_at = max(shard.calm_at, shard.now + seconds)
    return seconds


def _start_again(shard, node):
    shard.later(_some_time(shard) / 2, lambda: node.member or node.start())


def cut_one_way(shard, node):
    other = shard.luck.choice([*shard.nodes, API])
    cut(shard, [shard.luck.choice(both_ways(node.name, [other]))], _some_time(shard))


def cut_off(shard, node):
    others = shard.luck.choice([[*shard.nodes], [*shard.nodes, API], [API]])
    cut(shard, both_ways(node.name, others), _some_time(shard))


def stop_api_server(shard, node):
    cut(shard, both_ways(API, shard.nodes), _some_time(shard))


def pause(shard, node):
    node.paused_until = shard.now + _some_time(shard)


def kill(shard, node):
    node.stop()
    _start_again(shard, node)


def cut_power(shard, node):
    ends = map(shard.luck.randint, position_of(node.synced), position_of(node.logs))
    node.lose(cut_at(node.logs, ends), node.history)
    _start_again(shard, node)


def cut_all_power(shard, node):
    for one in shard.nodes.values():
        cut_power(shard, one)


def replace_disk(shard, node):
    node.lose(EMPTY, ())
    _start_again(shard, node)


def restore_snapshot(shard, node):
    def restore(logs, history):
        node.lose(logs, history)
        _start_again(shard, node)

    shard.later(_some_time(shard), restore, node.synced, node.history)


def delete_record(shard, node):
    shard.record, shard.judge.was_deleted = None, True


def switch_over(shard, node):
    if node.member:
        node.member.hand_over(shard.luck.choice([*shard.nodes]))


FAULTS = [
    cut_one_way,
    cut_off,
    stop_api_server,
    pause,
    kill,
    cut_power,
    cut_all_power,
    replace_disk,
    restore_snapshot,
    delete_record,
    switch_over,
]


def _promote_if_stuck(shard):
    """A person is needed only if data was lost, and no copy of the set has all that is left."""
    judge, nodes = shard.judge, shard.nodes.values()
    if not judge.was_deleted:
        is_running = any(node.member.me in judge.roles.in_sync for node in nodes)
        require(not is_running, "a member of the set does not take over")
        nodes = [shard.nodes[boot.name] for boot in judge.roles.in_sync]
    require(any(judge.lost[node.name] for node in nodes), "it is stuck with nothing lost")
    for node in nodes:
        is_fullest = all(holds(node.logs, other.logs) for other in nodes)
        # A volume with less than its own term began with shows by itself that it has gone back.
        floors = [judge.roles.floor, *(fork.position for fork in node.history[-1:])]
        is_recent = all(covers(position_of(node.logs), floor) for floor in floors)
        is_newest = all(node.history == other.history for other in nodes)
        require(not (is_fullest and is_recent and is_newest), "the fullest copy does not take over")
    node = max(shard.nodes.values(), key=lambda one: (one.history[-1:], position_of(one.logs)))
    judge.forced.add(node.member.me)
    node.carry_out(node.member.promote())


def play(seed, member_class=Member):
    """Raises `Violation`. Each history has only some kinds of fault, so that those pile up."""
    luck = random.Random(f"faults {seed}")
    size, is_copy_required = luck.choice([1, 2, 2, 2, 3, 3, 3, 5]), luck.random() < 0.2
    shard = Shard(seed, size, is_copy_required=is_copy_required, member_class=member_class)
    shard.run(luck.uniform(0, 6))
    shard.losing, shard.delaying, shard.repeating, shard.lagging = (
        luck.choice([0, 0, 0.05, 0.3]) for _ in range(4)
    )
    faults = luck.sample(FAULTS, luck.randint(1, 5))
    for _ in range(luck.randint(3, 12)):
        anyone = luck.choice([*shard.nodes.values()])
        luck.choice(faults)(shard, luck.choice([shard.primary or anyone, anyone]))
        shard.run(luck.choice([0.1, 1, 3, 7]) * luck.uniform(0.5, 1.5))
    shard.losing = shard.delaying = shard.repeating = shard.lagging = 0
    shard.run_until(lambda: shard.now > shard.calm_at, math.inf)
    needs_person = shard.run_until(lambda: shard.is_whole, _RECOVERY_SECONDS) is None
    if needs_person:
        _promote_if_stuck(shard)
        require(shard.run_until(lambda: shard.is_whole, 20), "a promotion does not help")
    judge, before = shard.judge, shard.judge.acknowledged
    if size > 1 or not is_copy_required:
        is_written = shard.run_until(lambda: judge.acknowledged != before, _RECOVERY_SECONDS)
        require(is_written, "it takes no writes")
    return Counter(
        {
            "histories": 1,
            "replies": judge.replies,
            "changes of term": judge.terms,
            "promotions by a person": int(needs_person),
            "writes lost with all their copies, or by such a promotion": judge.lost_writes,
        }
    )


def play_a_late_offer(member_class=Member):
    """Too rare to be drawn: a standby offers its copy, hears its primary again, and is outbid."""
    shard = Shard(0, 2, member_class=member_class)
    shard.run(10)
    first = shard.primary
    (second,) = set(shard.nodes.values()) - {first}
    cut(shard, both_ways(first.name, [API]), 12)
    cut(shard, [(first.name, second.name)], 7)
    delete_record(shard, first)
    shard.run(6.5)
    late, snapshot = second.member.observe(shard.record, second.now), second.logs
    shard.run(5.5)
    first.lose(snapshot, first.history)
    first.start()
    cut(shard, [(second.name, first.name)], 4)
    shard.run(2)
    for send in late:
        first.deliver(Node.receive, send.message)
    require(shard.run_until(lambda: shard.is_whole, _RECOVERY_SECONDS), "it does not recover")


def play_all(seeds):
    totals = Counter()
    for seed in seeds:
        try:
            totals += play(seed)
        except Violation as violation:
            raise Violation(f"{violation}, with the seed {seed}") from violation
    return totals


@click.command(help=__doc__)
@click.option("--histories", type=click.IntRange(min=1), default=100_000, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True, help="That of the first history.")
def main(histories, seed):
    seeds = range(seed, seed + histories)
    with ProcessPoolExecutor() as pool:
        parts = (seeds[start : start + 200] for start in range(0, histories, 200))
        totals = sum(pool.map(play_all, parts), Counter())
    click.echo("\n".join(f"{count:>12,} {what}" for what, count in totals.items()))


if __name__ == "__main__":
    main()
