"""A simulated shard: the real `Member`, with pretended clocks, disks, network and API server.

Each write is a number in the list of one instance. What a reply may hold is judged from those
lists alone, by `judge`.
"""

import heapq
import itertools
import random

from kiwi_model.replication.member import Member
from kiwi_model.replication.record import Adopt, Boot, Create, Propose, Record, Send
from tests.replication.judge import Judge, cut_at

API = "api"
INSTANCES = 2
EMPTY = ((),) * INSTANCES
TICK_SECONDS = 1


def position_of(logs):
    return tuple(map(len, logs))


class Node:
    """A volume, and the process that is running on it, if any."""

    def __init__(self, shard, name):
        self.shard, self.name = shard, name
        self.logs = self.synced = EMPTY
        self.history = ()
        self.member = None
        self.clock_rate = shard.luck.choice([0.98, 1, 1.02])
        self.paused_until = 0
        self.is_serving = False
        self.replies = []  # that are held back

    @property
    def now(self):
        return self._clock_offset + self.shard.now * self.clock_rate

    def start(self):
        shard = self.shard
        boot = Boot(self.name, str(next(shard.numbers)))
        self.member = shard.member_class(boot, shard.nodes, self.history, position_of(self.logs))
        self._clock_offset = shard.luck.uniform(0, 100)
        self.later(shard.luck.random() * TICK_SECONDS, self._tick)

    def stop(self):
        self.member, self.is_serving, self.replies, self.paused_until = None, False, [], 0

    def lose(self, logs, history):
        """The volume goes back to this, as after a power cut."""
        self.stop()
        self.shard.judge.note_loss(self.name, self.logs, logs)
        self.logs = self.synced = logs
        self.history = history

    def later(self, seconds, action, *arguments):
        """Not if the process has ended by then."""
        self.shard.later(seconds, self.run, self.member, action, *arguments)

    def run(self, member, action, *arguments):
        if member is None or member is not self.member:
            return
        if (left := self.paused_until - self.shard.now) > 0:
            self.later(left + self.shard.luck.random() / 100, action, *arguments)
            return
        self.carry_out(action(*arguments) or ())
        if self.replies:
            self._release()

    def carry_out(self, effects):
        shard = self.shard
        for effect in effects:
            match effect:
                case Send(to, message):
                    shard.carry(self.name, to, shard.nodes[to].deliver, Node.receive, message)
                case Propose():
                    self.synced = self.logs
                    shard.judge.note_proposal(effect.roles, self.logs)
                    shard.carry(self.name, API, shard.write_record, self, self.member, effect)
                case Create():
                    shard.carry(self.name, API, shard.create_record)
                case Adopt(history, position):
                    self.logs = self.synced = cut_at(self.logs, position)
                    self.history, self.is_serving, self.replies = history, False, []

    def deliver(self, method, *arguments):
        self.run(self.member, method, self, *arguments)

    def receive(self, message):
        return self.member.receive(message, self.now)

    def observe(self, record):
        return self.member.observe(record, self.now)

    def request(self):
        if not self.is_serving:
            return None
        shard, effects = self.shard, None
        if is_write := shard.luck.random() < 0.6:
            instance, logs = shard.luck.randrange(INSTANCES), list(self.logs)
            logs[instance] += (next(shard.numbers),)
            self.logs = tuple(logs)
            effects = self.member.advance(position_of(logs))
            self._ship()
        self.replies.append((self.logs, shard.judge.acknowledged, is_write))
        return effects

    def _ship(self):
        term = self.history[-1].term
        for other in self.shard.nodes.values():
            if other is not self:
                self.shard.carry(self.name, other.name, other.deliver, Node._take, term, self.logs)

    def _take(self, term, logs):
        """It appends what it lacks, by length alone. One instance may be ahead of another."""
        if logs == self.logs or not self.member.follows(term):
            return None
        self.logs = tuple(
            own + (() if self.shard.luck.random() < self.shard.lagging else sent[len(own) :])
            for own, sent in zip(self.logs, logs, strict=True)
        )
        return self.member.advance(position_of(self.logs))

    def _tick(self):
        shard, member = self.shard, self.member
        self.later(TICK_SECONDS, self._tick)
        effects = member.tick(self.now)
        self.is_serving = member.should_serve
        for _ in range(shard.requests_per_tick * self.is_serving):
            self.later(shard.luck.random() * TICK_SECONDS, self.request)
        if self.is_serving or effects:
            self._ship()
        if shard.luck.random() < 0.3:
            self.synced = self.logs
        shard.carry(self.name, API, shard.read_record, self, member)
        return effects

    def _release(self):
        shard, held = self.shard, []
        for reply in self.replies:
            logs, earlier, is_write = reply
            needs_copy = is_write and shard.is_copy_required
            if self.member.may_release(position_of(logs), self.now, needs_copy=needs_copy):
                shard.judge.check_reply(logs, earlier, needs_copy=needs_copy)
            else:
                held.append(reply)
        self.replies = held[-8:]  # clients give up


class Shard:
    def __init__(self, seed, size=3, *, is_copy_required=False, member_class=Member):
        self.luck, self.member_class = random.Random(seed), member_class
        self.is_copy_required = is_copy_required
        self.now, self.numbers, self._events = 0.0, itertools.count(1), []
        self.requests_per_tick = 3
        self.record = None
        self.calm_at = 0  # when the last fault will have ended
        self.cut = []  # each a sender and a receiver
        self.losing = self.delaying = self.repeating = self.lagging = 0  # shares of the messages
        self.nodes = {name: Node(self, name) for name in "abcde"[:size]}
        self.judge = Judge(self.nodes)
        for node in self.nodes.values():
            node.start()

    @property
    def primary(self):
        """The node that could answer a client now."""
        for node in self.nodes.values():
            if node.is_serving and node.member.may_release((0,) * INSTANCES, node.now):
                return node
        return None

    @property
    def is_whole(self):
        roles = self.record and self.record.roles
        boots = {node.member and node.member.me for node in self.nodes.values()}
        return bool(roles and roles.in_sync == boots and self.primary)

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self.numbers), action, arguments))

    def run(self, seconds):
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        self.now = end

    def run_until(self, is_done, seconds, step=0.5):
        """The time that it took, or None."""
        began = self.now
        while not is_done():
            if self.now - began >= seconds:
                return None
            self.run(step)
        return self.now - began

    def carry(self, sender, receiver, action, *arguments):
        chance = self.luck.random
        if (sender, receiver) in self.cut or chance() < self.losing:
            return
        self.later(chance() * (12 if chance() < self.delaying else 0.02), action, *arguments)
        if chance() < self.repeating:
            self.later(chance() * 12, action, *arguments)

    def read_record(self, node, member):
        self.carry(API, node.name, node.run, member, node.observe, self.record)

    def write_record(self, node, member, proposal):
        if self.record and self.record.version == proposal.version:
            self.judge.check_record(proposal.roles)
            self.record = Record(next(self.numbers), proposal.roles)
        self.read_record(node, member)

    def create_record(self):
        self.record = self.record or Record(next(self.numbers), None)
