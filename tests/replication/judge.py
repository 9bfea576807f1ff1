"""The invariants of a simulated shard. They look at the data, and not at what members believe."""

from collections import defaultdict


class Violation(Exception):
    pass


def require(condition, invariant):
    if not condition:
        raise Violation(invariant)


def holds(logs, others):
    return all(log[: len(other)] == other for log, other in zip(logs, others, strict=True))


def cut_at(logs, position):
    return tuple(log[:end] for log, end in zip(logs, position, strict=True))


def writes_in(logs):
    return {write for log in logs for write in log}


class Judge:
    def __init__(self, nodes):
        self.nodes = nodes
        self.acknowledged = next(iter(nodes.values())).logs  # every write that a client has seen
        self.replies = self.terms = self.lost_writes = 0
        self.roles = None  # the latest, even if their record has been deleted
        self.was_deleted = False
        self.forced = set()  # the boots that a person has promoted
        self.lost = defaultdict(set)  # by node, what faults have taken from its volume
        self._acknowledged_before = {}  # each proposal
        self._forks = {}  # the data with which each term begins

    def note_loss(self, name, before, after):
        self.lost[name] |= writes_in(before) - writes_in(after)

    def note_proposal(self, roles, logs):
        self._acknowledged_before.setdefault(roles, self.acknowledged)
        self._forks.setdefault(roles.history, cut_at(logs, roles.history[-1].position))

    def check_reply(self, logs, earlier, *, needs_copy):
        """`earlier` had been acknowledged when the request began."""
        require(holds(logs, earlier), "a reply lacks a write that was acknowledged before")
        merged = tuple(max(pair, key=len) for pair in zip(logs, self.acknowledged, strict=True))
        require(holds(merged, logs) and holds(merged, self.acknowledged), "two histories diverge")
        self.acknowledged, self.replies = merged, self.replies + 1
        self._check_copies(self.roles)
        if needs_copy:
            copies = sum(self._has_had(name, logs) for name in self.nodes)
            require(copies > 1, "a write that needs a copy has none")

    def check_record(self, roles):
        before, self.roles = self.roles, roles
        if before and before.history != roles.history:
            self.terms += 1
            old = self.nodes[before.primary.name]
            if old.member and old.member.me == before.primary:
                nothing = (0,) * len(old.logs)
                require(not old.member.may_release(nothing, old.now), "two primaries can reply")
            self._check_fork(before, roles)
        self.was_deleted = False
        self._check_copies(roles)

    def _check_fork(self, before, roles):
        inherited = writes_in(self._forks[roles.history])
        kept = tuple(tuple(one for one in log if one in inherited) for log in self.acknowledged)
        dropped = writes_in(self.acknowledged) - writes_in(kept)
        if roles.primary not in self.forced:
            for boot in before.in_sync:
                require(dropped <= self.lost[boot.name], "an acknowledged write is lost")
            recorded = writes_in(self._acknowledged_before[before])
            require(self.was_deleted or not dropped & recorded, "a volume that went back serves")
        self.acknowledged, self.lost_writes = kept, self.lost_writes + len(dropped)

    def _check_copies(self, roles):
        for boot in roles.in_sync:
            node = self.nodes[boot.name]
            if node.member and node.member.me == boot:
                require(holds(node.logs, self.acknowledged), "a member of the set lacks a write")

    def _has_had(self, name, logs):
        return writes_in(logs) <= writes_in(self.nodes[name].logs) | self.lost[name]
