"""The simulation breaks no invariant, and breaks one if any safety rule is taken away."""

import inspect
import sys
from types import ModuleType

import pytest

from kiwi_model.replication import history, member, primary
from tests.replication.histories import play, play_a_late_offer, play_all
from tests.replication.judge import Violation

# Each is a module, the text of a rule in it, and what stands there without the rule.
RULES = {
    "a reply waits for the standbys": (primary, "return has_arrived and ", "return "),
    "a reply needs promises": (primary, " and self.has_promises(now)", ""),
    "a promise counts from its sending": (primary, "ack.heartbeat.sent_at)", "now)"),
    "clocks drift": (primary, "0.95 * PROMISE_SECONDS", "PROMISE_SECONDS"),
    "a switchover holds replies": (primary, " and self.successor is None and", " and"),
    "an ack is for one term": (primary, "ack.heartbeat.term != self._term", "False"),
    "a record's write may land late": (primary, "*self._proposed, ", ""),
    "a joining member is waited for": (primary, ", *self._joining}", "}"),
    "it catches up first": (primary, " if covers(self._standbys[one].position, at)", ""),
    "it is struck before it is left behind": (
        primary,
        "self._proposed |= joined",
        "self._proposed |= joined; self.roles = self.roles._replace(in_sync=staying | {self._me})",
    ),
    "a successor has the tail": (primary, " if covers(self._standbys[one].position, last)", ""),
    "the floor rises": (primary, ", floor=floor", ""),
    "a standby keeps its promise": (
        member,
        "self._heard_at < PROMISE_SECONDS",
        "self._heard_at < 4",
    ),
    "only the set is promoted": (member, "roles and self.me in roles.in_sync", "roles"),
    "a restart ends membership": (
        member,
        "roles and self.me in roles.in_sync",
        "roles and self.me.name in {one.name for one in roles.in_sync}",
    ),
    "a candidate refuses the old term": (member, "version = True,", "version = False,"),
    "files are for one term": (member, "term == term_of(self._history) and ", ""),
    "an old read is ignored": (member, "record.version > self", "record.version != self"),
    "an offer is for one version": (member, "message.version == self._record.version", "True"),
    "an offer holds": (member, "self._is_fenced |= roles is None", "pass"),
    "all offers are compared": (
        member,
        "else self._names\n",
        "else self._names\n        names = names & self._offers.keys()\n",
    ),
    "the fullest copy takes over": (
        member,
        "for one in needed)",
        "for one in needed[len(offers):])",
    ),
    "the latest history counts": (member, "max((offer.history", "min((offer.history"),
    "a volume is above the floor": (member, "[roles.floor] if", "[] if"),
    "a deleted record needs all to confirm": (member, "primary.is_confirmed(version)", "True"),
    "a write can require a copy": (member, "(needs_copy and ", "(False and "),
    "a copy is cut at the fork": (history, "lowest(position, fork.position)", "position"),
}


def member_without(rule, monkeypatch):
    changed, old, new = RULES[rule]
    for module in history, primary, member:
        source = inspect.getsource(module)
        if module is changed:
            assert source.count(old) == 1, (
                "the rule has been reworded, so say here how to remove it"
            )
            source = source.replace(old, new)
        copy = ModuleType(module.__name__)
        monkeypatch.setitem(sys.modules, module.__name__, copy)
        exec(source, copy.__dict__)
    return copy.Member


def test_no_history_breaks_an_invariant():
    count = 500  # `make simulation` plays 100,000
    totals = play_all(range(count))
    assert totals["replies"] > 10 * count and totals["changes of term"] > count


def test_a_late_offer_loses_nothing():
    play_a_late_offer()


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_is_needed(rule, monkeypatch):
    member_class = member_without(rule, monkeypatch)
    with pytest.raises(Violation):
        play_a_late_offer(member_class)
        for seed in range(5000):
            play(seed, member_class)
