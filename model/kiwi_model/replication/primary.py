"""One term as its primary sees it: whom a reply waits for, and how the record should change."""

import math
from collections import deque
from dataclasses import dataclass

from kiwi_model.replication.history import Position, covers, forked, highest, lowest, term_of
from kiwi_model.replication.record import Ack, Boot, Heartbeat, Roles

PROMISE_SECONDS = 5.0
_TRUSTED_SECONDS = 0.95 * PROMISE_SECONDS  # the two clocks may each be 2% off
_STRIKE_SECONDS = PROMISE_SECONDS / 2  # so the primary wins when only their link has failed
_STALLED_SECONDS = 2 * PROMISE_SECONDS  # a strike should have landed long before
_REMEMBERED_HEARTBEATS = 64


@dataclass
class _Standby:
    position: Position
    caught_up_at: float = -math.inf  # it has all that the primary had then
    promised_at: float = -math.inf
    version: int = 0


class Primary:
    def __init__(self, roles: Roles, now: float) -> None:
        self.roles = roles
        self.successor: Boot | None = None
        self._term, self._me = term_of(roles.history), roles.primary
        self._nothing = (0,) * len(roles.floor)
        self._standbys = {one: _Standby(self._nothing, caught_up_at=now) for one in roles.in_sync}
        self._proposed: set[Boot] = set()  # in a write of the record that may still land
        self._joining: dict[Boot, Position] = {}  # and where replies began to wait for each
        self._sent: deque[tuple[float, Position]] = deque(maxlen=_REMEMBERED_HEARTBEATS)

    @property
    def _awaited(self) -> set[Boot]:
        return {*self.roles.in_sync, *self._proposed, *self._joining} - {self._me}

    def may_release(self, position: Position, now: float) -> bool:
        has_arrived = all(covers(self._standbys[one].position, position) for one in self._awaited)
        return has_arrived and self.successor is None and self.has_promises(now)

    def has_promises(self, now: float) -> bool:
        """Then no other member can have become the primary, so a read is not stale."""
        since = now - _TRUSTED_SECONDS
        return all(self._standbys[one].promised_at > since for one in self._awaited)

    def is_confirmed(self, version: int) -> bool:
        """Whether all still followed this term after reading that version of the record."""
        return all(self._standbys[one].version == version for one in self._awaited)

    def stalled_by(self, now: float) -> set[str]:
        """The members that hold up all replies, because the record cannot be written."""
        since = now - _STALLED_SECONDS
        return {one.name for one in self._awaited if self._standbys[one].caught_up_at < since}

    def heartbeat(self, position: Position, now: float) -> Heartbeat:
        self._sent.appendleft((now, position))
        self._joining = {one: at for one, at in self._joining.items() if self._keeps_up(one, now)}
        return Heartbeat(self._term, now)

    def take(self, ack: Ack, position: Position, now: float) -> None:
        if ack.heartbeat.term != self._term:
            return
        standby = self._standbys.setdefault(ack.sender, _Standby(self._nothing))
        standby.position = highest(standby.position, ack.position)
        standby.promised_at = max(standby.promised_at, ack.heartbeat.sent_at)
        standby.version = max(standby.version, ack.version)
        reached = (at for at, then in self._sent if covers(standby.position, then))
        caught_up_at = min(next(reached, -math.inf), standby.promised_at)
        standby.caught_up_at = max(standby.caught_up_at, caught_up_at)
        if ack.sender not in self.roles.in_sync and self._keeps_up(ack.sender, now):
            self._joining.setdefault(ack.sender, position)

    def learn(self, roles: Roles) -> None:
        """A later version of the record, in the same term. No earlier write can land any more."""
        self.roles, self._proposed = roles, set()
        self._joining = {one: at for one, at in self._joining.items() if one not in roles.in_sync}
        if self.successor not in roles.in_sync:
            self.successor = None

    def next_set(self, position: Position, now: float, *, may_add: bool) -> Roles | None:
        """Strikes those that have fallen behind, and adds those that lack no acknowledged write.

        It also raises the floor after a term's first write, to above any volume of an older term.
        """
        staying = {one for one in self.roles.in_sync - {self._me} if self._keeps_up(one, now)}
        joining = self._joining.items() if may_add else ()
        joined = {one for one, at in joining if covers(self._standbys[one].position, at)}
        in_sync = frozenset({self._me, *staying, *joined})
        for one in staying | joined:
            position = lowest(position, self._standbys[one].position)
        floor = highest(self.roles.floor, position)
        is_first_write = floor != self.roles.floor == self.roles.history[-1].position
        if in_sync == self.roles.in_sync and not (self._proposed or is_first_write):
            return None
        self._proposed |= joined
        return self.roles._replace(in_sync=in_sync, floor=floor)

    def next_term(self, version: int, last: Position) -> Roles | None:
        """For the successor, once it has all that the engine wrote."""
        standbys = self.roles.in_sync - {self._me}
        level = (one for one in standbys if covers(self._standbys[one].position, last))
        in_sync = frozenset({self._me, *level})
        if self.successor is None or self.successor not in in_sync:
            return None
        history = forked(self.roles.history, version, last)
        return Roles(history, self.successor, in_sync, last)

    def _keeps_up(self, standby: Boot, now: float) -> bool:
        return now - self._standbys[standby].caught_up_at < _STRIKE_SECONDS
