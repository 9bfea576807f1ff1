"""Where a copy of the data stands, and how much of it another copy shares."""

from typing import NamedTuple

Position = tuple[int, ...]  # each instance's last sequence number, with no gap before it

_KEPT_FORKS = 32  # a copy from before them is rebuilt


class Fork(NamedTuple):
    """The start of a term. It keeps the writes of the term before it up to `position`."""

    term: int  # the version of the record that it replaced, so no two terms share a number
    parent: int  # 0 for the data that was there before any term
    position: Position


History = tuple[Fork, ...]


def covers(position: Position, other: Position) -> bool:
    return all(map(int.__ge__, position, other))


def lowest(first: Position, second: Position) -> Position:
    return tuple(map(min, first, second))


def highest(first: Position, second: Position) -> Position:
    return tuple(map(max, first, second))


def term_of(history: History) -> int:
    return history[-1].term if history else 0


def forked(history: History, term: int, position: Position) -> History:
    return (*history, Fork(term, term_of(history), position))[-_KEPT_FORKS:]


def shared(position: Position, history: History, other: History) -> Position:
    """The part of a copy at `position` in `history` that belongs to `other` too."""
    forks = {fork.term: fork for fork in history + other}
    earlier, later = sorted((term_of(history), term_of(other)))
    while earlier != later:
        if (fork := forks.get(later)) is None:
            return (0,) * len(position)
        position = lowest(position, fork.position)
        earlier, later = sorted((earlier, fork.parent))
    return position
