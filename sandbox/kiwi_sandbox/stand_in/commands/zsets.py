"""Sorted sets. A member has one row with its score as text, and one that is ordered by score."""

import math

from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.records import SCORE, Draft
from kiwi_sandbox.stand_in.resp import (
    SYNTAX_ERROR,
    CommandError,
    finite,
    integer,
    number_text,
    pairs,
)
from kiwi_sidecar.formats.families import ZSET_DATA, ZSET_SCORE
from kiwi_sidecar.native.kiwi import rows


class SortedSet(Draft):
    def __init__(self, session: Session, name: bytes) -> None:
        super().__init__(session.key(name), rows.ZSET)

    def score_of(self, member: bytes) -> float | None:
        text = self.element(ZSET_DATA, member)
        return None if text is None else float(text)

    def set_score(self, member: bytes, score: float | None) -> int:
        """None removes the member. Returns by how much the set grew."""
        if (old := self.score_of(member)) is not None:
            self.set_row(ZSET_SCORE, SCORE.pack(old) + member, None)
        if score is None:
            return -self.remove(ZSET_DATA, member)
        self.set_row(ZSET_SCORE, SCORE.pack(score) + member, b"")
        return self.add(ZSET_DATA, member, number_text(score))


@command()
def zadd(session: Session, name: bytes, *arguments: bytes) -> object:
    # Of a member given twice, Kiwi takes the first score.
    scores = {member: finite(score) for score, member in reversed(pairs("zadd", arguments))}
    draft = SortedSet(session, name)
    changed = [pair for pair in scores.items() if draft.score_of(pair[0]) != pair[1]]
    added = sum(draft.set_score(*pair) for pair in changed)
    draft.commit()
    return added


@command()
def zincrby(session: Session, name: bytes, amount: bytes, member: bytes) -> object:
    score, draft = finite(amount), SortedSet(session, name)
    if (old := draft.score_of(member)) is not None:
        score += old
    if math.isinf(score):
        raise CommandError("ERR ERR increment would produce NaN or Infinity")
    draft.set_score(member, score)
    draft.commit()
    return number_text(score)


@command()
def zrem(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    draft = SortedSet(session, name)
    removed = -sum(draft.set_score(member, None) for member in (first, *others))
    draft.commit()
    return removed


@command()
def zcard(session: Session, name: bytes) -> object:
    return SortedSet(session, name).meta.count


@command()
def zscore(session: Session, name: bytes, member: bytes) -> object:
    return SortedSet(session, name).element(ZSET_DATA, member)


@command(bare_wrong_type=True)
def zmscore(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    return [zscore(session, name, member) for member in (first, *others)]


@command()
def zrank(session: Session, name: bytes, member: bytes) -> object:
    members = [one for one, _ in SortedSet(session, name).stored.ranking()]
    return members.index(member) if member in members else None


@command()
def zrange(session: Session, name: bytes, start: bytes, stop: bytes, *options: bytes) -> object:
    first, last = integer(start), integer(stop)
    if options and options[0].upper() != b"WITHSCORES":
        raise CommandError(SYNTAX_ERROR)
    ranking = SortedSet(session, name).stored.ranking()
    if last < 0:
        last = max(len(ranking) + last, 0)  # unlike in Redis, never before the first member
    chosen = ranking[first : last + 1]
    if options:
        return [part for member, score in chosen for part in (member, number_text(score))]
    return [member for member, _ in chosen]
