"""Sends the same seeded commands to a store and to Valkey, and reports every difference.

python -m tests.compatibility.differential --commands 100000 --routing Redis --protocol 3
"""

import asyncio
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import click
import uvloop

from kiwi_sandbox.tools import find_engine
from tests.compatibility import episodes
from tests.compatibility.playing import Play
from tests.compatibility.valkey import valkey_server
from tests.compatibility.wire import abridge
from tests.support.engines import Server
from tests.support.routing import RoutedStore

# Each kind's share of the commands, and how many of its episodes run at once. A kind whose share is
# less than an episode is left out.
_SHARES = {"keys": (0.98, 200), "store": (0.007, 1), "vector": (0.01, 100), "huge": (0.003, 2)}
_EPISODE_COMMANDS = 40
_SHOWN_FOR_A_COMMAND = 4


class Report:
    def __init__(self):
        self.compared = Counter()
        self.allowed = Counter()
        self.differences = defaultdict(lambda: defaultdict(list))  # by command, then by likeness

    def add(self, episode, difference):
        if allowance := difference.allowance:
            self.allowed[allowance.reason] += 1
            return
        likeness = bool(difference.probe), _likeness(difference.ours), _likeness(difference.theirs)
        is_placed = not difference.probe or len(difference.story) < len(episode.steps)
        name = difference.name.decode() if is_placed else "(some command)"
        self.differences[name][likeness].append((episode.name, difference))

    def __str__(self):
        lines = []
        for name, groups in sorted(self.differences.items()):
            lines.append(f"\n== {name}: {sum(map(len, groups.values()))}, of {len(groups)} sorts")
            for group in sorted(groups.values(), key=len, reverse=True)[:_SHOWN_FOR_A_COMMAND]:
                episode, one = min(group, key=lambda each: len("".join(each[1].story)))
                lines.append(f"-- {len(group)} like {episode}")
                lines += [f"   {line}" for line in one.story]
                if one.probe:
                    lines.append(f"   then  {abridge(one.probe)}")
                elif not one.story[-1].endswith("  " + abridge(one.words)):
                    lines.append(f"   at    {abridge(one.words)}")
                lines += [f"   ours  {one.ours}", f"   judge {one.theirs}"]
        lines += [f"allowed {times} times: {reason}" for reason, times in self.allowed.items()]
        found = sum(len(group) for some in self.differences.values() for group in some.values())
        lines.append(f"{self.compared.total()} commands compared, {found} differences")
        return "\n".join(lines)


def _likeness(reply):
    if reply.kind in "-?":
        return re.sub(rb"['`:].*", b"", reply.value)[:40]
    return reply.kind, reply.value in (None, ())


@dataclass
class Comparison:
    """`kiwi` is the address of the judge of vector commands. Without it they are left out."""

    ours: tuple
    valkey: tuple
    kiwi: tuple | None = None
    protocol: int = 2
    seed: int = 0
    only: set | None = None

    def run(self, commands):
        report = Report()
        for kind, (share, at_once) in _SHARES.items():
            is_possible = commands * share >= _EPISODE_COMMANDS and (self.kiwi or kind != "vector")
            if is_possible and episodes.is_wanted(kind, self.only):
                uvloop.run(self._phase(report, kind, int(commands * share), at_once))
        return report

    def replay(self, name):
        report = Report()
        uvloop.run(self._judge(report, name))
        return report

    async def _phase(self, report, kind, commands, at_once):
        numbers, goal = count(), report.compared.total() + commands

        async def work():
            while report.compared.total() < goal:
                await self._judge(report, f"{kind}-{next(numbers)}")

        await asyncio.gather(*(work() for _ in range(min(at_once, commands // _EPISODE_COMMANDS))))

    async def _judge(self, report, name):
        episode = episodes.generate(self.seed, name, self.protocol, self.only)
        servers = self.ours, self.kiwi if name.startswith("vector") else self.valkey
        # Some are careful from the start, since a later write can hide wrong data.
        play = Play(episode, *servers, self.protocol, is_careful=name.endswith("00"))
        found = await play.run()
        report.compared.update(play.compared)
        if not found:
            return
        # Looks for the one command at fault, or sees that an allowed refusal changed nothing.
        for again in [episode.one_by_one()] + [episode] * (not found.allowance):
            closer = await Play(again, *servers, self.protocol, is_careful=True).run()
            if closer and not closer.allowance:
                found = closer
                break
        report.add(episode, found)


def _start(stack, folder, against):
    if against == "valkey":
        return stack.enter_context(valkey_server(folder))
    if against == "direct":
        return stack.enter_context(Server(folder / "direct", instances=3)).address
    return stack.enter_context(RoutedStore(folder / "store", instances=3, routing=against)).address


@click.command(help=__doc__)
@click.option("--commands", default=20_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--routing",
    type=click.Choice(["Kiwi", "Redis", "direct", "valkey"]),
    default="Kiwi",
    help="`direct` is Kiwi with no router, and `valkey` a second Valkey.",
)
@click.option("--protocol", type=click.IntRange(2, 3), default=2)
@click.option("--only", help="Commands, with commas between. Keys are still filled and read.")
@click.option("--episode", help="Only this one of a report, with that run's other options.")
def main(commands, seed, routing, protocol, only, episode):
    only = only and set(only.upper().split(","))
    with tempfile.TemporaryDirectory() as path, ExitStack() as stack:
        folder, kiwi = Path(path), None
        ours = _start(stack, folder, routing)
        if routing != "valkey" and find_engine().is_real:
            kiwi = stack.enter_context(Server(folder / "judge", instances=3)).address
        judge = stack.enter_context(valkey_server(folder))
        comparison = Comparison(ours, judge, kiwi, protocol, seed, only)
        started = time.monotonic()
        report = comparison.replay(episode) if episode else comparison.run(commands)
        print(f"{report}, in {time.monotonic() - started:.0f} s", flush=True)
        print(f"seed {seed}, {routing}, RESP{protocol}, {find_engine().description}", flush=True)
    sys.exit(bool(report.differences))


if __name__ == "__main__":
    main()
