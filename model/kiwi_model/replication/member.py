"""One start of one member: it follows a primary, replaces it, or is it."""

import math
from collections.abc import Collection

from kiwi_model.replication.history import History, Position, covers, forked, shared, term_of
from kiwi_model.replication.primary import PROMISE_SECONDS, Primary
from kiwi_model.replication.record import (
    Ack,
    Adopt,
    Boot,
    Create,
    Effect,
    Heartbeat,
    Message,
    Offer,
    Propose,
    Record,
    Roles,
    Send,
)


class Member:
    """Times are seconds on the member's own clock, which must go on during a pause.

    The caller has checked that the volume is this shard's or blank, and that no other process has
    it. `history` and `position` are the volume's.
    """

    def __init__(
        self, me: Boot, names: Collection[str], history: History, position: Position
    ) -> None:
        self.me = me
        self._names = frozenset(names)
        self._others = sorted(self._names - {me.name})
        self._history, self._position = history, position
        self._record = Record(0, None)
        self._primary: Primary | None = None
        self._heartbeat: Heartbeat | None = None
        self._primary_name = ""  # outlasts a deleted record
        self._heard_at = self._read_at = -math.inf
        self._is_fenced = False  # its position may become a fork, so it takes no more writes
        self._offers: dict[str, Offer] = {}

    @property
    def should_serve(self) -> bool:
        """Whether its engine should run."""
        return self._primary is not None and self._primary.successor is None

    def may_release(self, position: Position, now: float, *, needs_copy: bool = False) -> bool:
        """The last check before a reply leaves. `position` is the engine's after the command.

        It is False until `advance` has been told of that much.
        """
        if self._primary is None or (needs_copy and len(self._primary.roles.in_sync) == 1):
            return False
        return covers(self._position, position) and self._primary.may_release(position, now)

    def follows(self, term: int) -> bool:
        """Whether it takes files from the primary of that term."""
        return term == term_of(self._history) and not self._is_fenced

    def advance(self, position: Position) -> list[Effect]:
        """Its files have grown, by its engine's writes or by what it has received."""
        self._position = position
        return self._acknowledge()

    def receive(self, message: Message, now: float) -> list[Effect]:
        if isinstance(message, Ack):
            if self._primary:
                self._primary.take(message, self._position, now)
        elif isinstance(message, Offer):
            if message.version == self._record.version:
                self._offers[message.name] = message
        elif self.follows(message.term):
            self._heartbeat, self._heard_at = message, now
            return self._acknowledge()
        return []

    def tick(self, now: float) -> list[Effect]:
        """Call it at least once a second."""
        if (primary := self._primary) is None:
            return []
        heartbeat, version = primary.heartbeat(self._position, now), self._record.version
        # A stalled primary falls silent for the others, so that one of them can take over.
        hearers = sorted(primary.stalled_by(now) - {self.me.name}) or self._others
        effects: list[Effect] = [Send(name, heartbeat) for name in hearers]
        handover = primary.next_term(version, self._position)
        if self._record.roles:
            # It could not take an addition back while the API server is away.
            is_in_touch = now - self._read_at < PROMISE_SECONDS
            roles = handover or primary.next_set(self._position, now, may_add=is_in_touch)
        elif primary.is_confirmed(version):
            # The deleted record may have had a later term that never began. To outrank it, the
            # primary hands over to itself: it stops now, and proposes at the next tick.
            roles = handover
            primary.successor = self.me
        else:
            roles = None
            if not primary.has_promises(now):
                self._primary = None  # all members now compare their copies
        return effects + ([Propose(version, roles)] if roles else [])

    def observe(self, record: Record | None, now: float) -> list[Effect]:
        """Give it each read of the record, at least once a second unless it hears a primary.

        Only a read starts a promotion, so an absent API server fences nobody.
        """
        if record is None:
            return [Create()]
        self._read_at = now
        if record.roles and term_of(record.roles.history) < term_of(self._history):
            return []  # following it would undo the writes of a later term
        effects = self._learn(record, now) if record.version > self._record.version else []
        if self._primary or now - self._heard_at < PROMISE_SECONDS:
            return effects
        roles = self._record.roles
        if roles and self.me in roles.in_sync:
            return effects + self._claim_term(self._history)
        return effects + self._compare_copies()

    def hand_over(self, name: str) -> bool:
        """Begins a switchover. False unless this is the primary and that one is in sync.

        No reply leaves from now on, so let the running commands end first.
        """
        if not (self._primary and self.should_serve and self._record.roles):
            return False
        standbys = self._primary.roles.in_sync - {self.me}
        self._primary.successor = min((one for one in standbys if one.name == name), default=None)
        return self._primary.successor is not None

    def promote(self) -> list[Effect]:
        """A person's decision, which may lose writes. The former primary must have ended.

        The proposal may be lost, so repeat this until the record has changed.
        """
        return [] if self._primary else self._claim_term(self._history)

    def _learn(self, record: Record, now: float) -> list[Effect]:
        self._record, self._is_fenced, self._offers = record, False, {}
        if (roles := record.roles) is None:
            return []
        effects: list[Effect] = []
        self._primary_name = roles.primary.name
        if roles.history != self._history:
            self._position = shared(self._position, self._history, roles.history)
            self._history, self._primary, self._heartbeat = roles.history, None, None
            effects.append(Adopt(self._history, self._position))
            if self.me in roles.in_sync:
                self._heard_at = now  # the new primary gets its time
        if self._primary:
            self._primary.learn(roles)
        elif roles.primary == self.me:
            self._primary = Primary(roles, now)
        return effects

    def _acknowledge(self) -> list[Effect]:
        if not (self._heartbeat and self._primary_name):
            return []
        ack = Ack(self.me, self._heartbeat, self._position, self._record.version)
        return [Send(self._primary_name, ack)]

    def _claim_term(self, history: History) -> list[Effect]:
        self._is_fenced, version = True, self._record.version
        position = shared(self._position, self._history, history)
        roles = Roles(forked(history, version, position), self.me, frozenset({self.me}), position)
        return [Propose(version, roles)]

    def _compare_copies(self) -> list[Effect]:
        """When all of the set have restarted, or the record is new, the fullest copy takes over."""
        version, roles = self._record
        self._is_fenced |= roles is None  # it may still count as in sync, so its offer must hold
        own = self._offers[self.me.name] = Offer(
            self.me.name, version, self._history, self._position
        )
        effects: list[Effect] = [Send(name, own) for name in self._others]
        names = {one.name for one in roles.in_sync} if roles else self._names
        if self.me.name not in names or not names <= self._offers.keys():
            return effects
        offers = [self._offers[name] for name in names]
        history = max((offer.history for offer in offers), key=term_of)
        needed = [shared(offer.position, offer.history, history) for offer in offers]
        needed += [roles.floor] if roles else [fork.position for fork in history[-1:]]
        position = shared(self._position, self._history, history)
        if all(covers(position, one) for one in needed):
            effects += self._claim_term(history)
        return effects
