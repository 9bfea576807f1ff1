"""Lists. The elements are at consecutive indexes, which begin just after the meta's left one."""

from collections.abc import Sequence

from kiwi_sandbox.stand_in.commands.table import Session, command
from kiwi_sandbox.stand_in.records import INDEX, PADDING, Draft, list_indexes
from kiwi_sandbox.stand_in.resp import CommandError, integer
from kiwi_sidecar.formats.families import LIST_DATA
from kiwi_sidecar.native.kiwi import rows

FIRST_INDEX = 2**63


def _ends(indexes: range) -> bytes:
    return INDEX.pack(indexes.start - 1) + INDEX.pack(indexes.stop - 1) + PADDING


class List(Draft):
    def __init__(self, session: Session, name: bytes) -> None:
        super().__init__(
            session.key(name), rows.LIST, middle=_ends(range(FIRST_INDEX, FIRST_INDEX))
        )
        self.indexes = list_indexes(self.meta.encode())

    def read(self, indexes: range) -> list[bytes | None]:
        return [self.element(LIST_DATA, INDEX.pack(index)) for index in indexes]

    def put(self, start: int, elements: Sequence[bytes | None]) -> None:
        for index, element in enumerate(elements, start):
            self.set_row(LIST_DATA, INDEX.pack(index), element)

    def commit_as(self, indexes: range) -> int:
        self.meta.count, self.meta.middle = len(indexes), _ends(indexes)
        self.commit()
        return len(indexes)

    def keep_only(self, kept: range) -> None:
        kept = kept or self.indexes[:0]
        self.put(self.indexes.start, [None] * (kept.start - self.indexes.start))
        self.put(kept.stop, [None] * (self.indexes.stop - kept.stop))
        self.commit_as(kept)

    def between(self, start: int, stop: int) -> range:
        """Unlike in Redis, a start past the end means the last element."""
        return self.indexes[min(start, max(len(self.indexes) - 1, 0)) : stop + 1 or None]

    def at(self, position: int) -> range:
        return self.indexes[position : position + 1 or None]


@command()
def rpush(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    draft, new = List(session, name), (first, *others)
    draft.put(draft.indexes.stop, new)
    return draft.commit_as(range(draft.indexes.start, draft.indexes.stop + len(new)))


@command()
def lpush(session: Session, name: bytes, first: bytes, *others: bytes) -> object:
    """Like Kiwi, it rewrites the whole list under a new version, which fills the WAL."""
    draft, new = List(session, name), [*reversed(others), first]
    old = draft.stored.elements()
    draft.put(draft.indexes.start, [None] * len(old))
    draft.meta.renew_version()
    start = draft.indexes.start - len(new)
    draft.put(start, new + old)
    return draft.commit_as(range(start, draft.indexes.stop))


def _pop(session: Session, name: bytes, counts: tuple[bytes, ...], *, from_left: bool) -> object:
    count = integer(counts[0], least=1) if counts else 1
    draft = List(session, name)
    popped = draft.read((draft.indexes if from_left else draft.indexes[::-1])[:count])
    if not popped:
        return None
    draft.keep_only(draft.indexes[count:] if from_left else draft.indexes[:-count])
    return popped if counts else popped[0]


@command()
def lpop(session: Session, name: bytes, *counts: bytes) -> object:
    return _pop(session, name, counts, from_left=True)


@command()
def rpop(session: Session, name: bytes, *counts: bytes) -> object:
    return _pop(session, name, counts, from_left=False)


@command()
def llen(session: Session, name: bytes) -> object:
    return List(session, name).meta.count


@command()
def lindex(session: Session, name: bytes, position: bytes) -> object:
    number, draft = integer(position), List(session, name)
    return next(iter(draft.read(draft.at(number))), None)


@command()
def lrange(session: Session, name: bytes, start: bytes, stop: bytes) -> object:
    bounds, draft = (integer(start), integer(stop)), List(session, name)
    return draft.read(draft.between(*bounds))


@command()
def lset(session: Session, name: bytes, position: bytes, element: bytes) -> object:
    number, draft = integer(position), List(session, name)
    if not draft.at(number):
        raise CommandError("ERR index out of range" if draft.indexes else "ERR no such key")
    draft.put(draft.at(number).start, [element])
    draft.commit()
    return "OK"


@command()
def ltrim(session: Session, name: bytes, start: bytes, stop: bytes) -> object:
    bounds, draft = (integer(start), integer(stop)), List(session, name)
    draft.keep_only(draft.between(*bounds))
    return "OK"
