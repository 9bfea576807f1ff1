"""Reads and writes that are too large for one of Kiwi's commands, in parts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TypeVar

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.engines import parse_budget
from kiwi_sidecar.router.errors import CutShort, Rejection, StartAgain, wrong_arity
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode

Pages = AsyncIterator[list[bytes]]
Source = TypeVar("Source")

# Kiwi sends what its socket's buffer takes at once. With Linux's defaults that is a little more.
ELEMENT_BYTES = 2 << 20
_PAGE_BYTES = 3 << 19
_MOST_GROWTH = 16
_TRIES_OF_ONE = 3  # a connection's buffer grows with use
_FIRST_PAGE = 1000
_KEYS_AT_ONCE = 16  # so many of Kiwi's largest replies are within the limit of one of ours


class PageSize:
    """How many elements to ask for, judged by the replies so far."""

    def __init__(self, count: int = _FIRST_PAGE) -> None:
        self.count = count

    async def read(self, ask: Callable[[int], Awaitable[bytes]], most: int = 1 << 30) -> Any:
        """Asks for `count` elements or fewer. Afterwards `asked` says for how many."""
        tries = 0
        while True:
            self.asked = min(self.count, most)
            try:
                reply = await ask(self.asked)
            except CutShort:
                tries += self.asked == 1
                if tries == _TRIES_OF_ONE:
                    raise
                self.count = max(self.asked // 8, 1)
            else:
                fitting = self.asked * _PAGE_BYTES // len(reply)
                self.count = max(min(fitting, self.asked * _MOST_GROWTH, 1 << 20), 1)
                return resp.decode(reply)


class Listing:
    """An array reply, which is kept packed while it grows."""

    def __init__(self, db: Database) -> None:
        self.count = 0
        self._db = db
        self._parts: list[bytes] = []

    def add(self, words: Sequence[bytes]) -> None:
        self.add_packed(resp.strings(words), len(words))

    def add_packed(self, part: bytes, count: int) -> None:
        self._db.keep(len(part))
        self._parts.append(part)
        self.count += count

    async def fill(self, pages: Pages) -> "Listing":
        async for page in pages:
            self.add(page)
        return self

    def reverse_parts(self) -> None:
        self._parts.reverse()

    def as_array(self) -> bytes:
        return b"".join([b"*%d\r\n" % self.count, *self._parts])

    def as_set(self) -> bytes:
        return b"".join([resp.set_header(self.count, self._db.protocol), *self._parts])

    def as_map(self) -> bytes:
        return b"".join([resp.map_header(self.count // 2, self._db.protocol), *self._parts])


async def collect(db: Database, pages: Pages) -> list[bytes]:
    words: list[bytes] = []
    async for page in pages:
        db.work_on(sum(map(len, page)), len(page))
        words += page
    return words


def in_small_groups(sizes: Iterable[tuple[Source, int]]) -> Iterator[list[Source]]:
    """The collections that have members, in order. A group is read in one round trip."""
    group: list[Source] = []
    members = 0
    for source, size in sizes:
        if group and (members + size > _FIRST_PAGE or len(group) == _KEYS_AT_ONCE):
            yield group
            group, members = [], 0
        if size:
            group.append(source)
            members += size
    if group:
        yield group


async def confirm(db: Database, key: bytes) -> None:
    """Call it after several reads of a key that existed. Under a lock only expiry can change it."""
    if not await expiry.exists(db, key):
        raise StartAgain


async def keep_for_good(db: Database, key: bytes, *, was_there: bool) -> None:
    """The first write of a command that changes a collection in place, by what it has read."""
    if await db.write(b"PERSIST", key) == resp.ZERO and was_there:
        db.writes = 0  # that changed nothing, so the command can still start again
        await confirm(db, key)


async def pages_by_offset(
    db: Database,
    key: bytes,
    command: Callable[[int, int], Sequence[bytes]],
    offsets: range,
    width: int = 1,
    *,
    is_scan: bool = False,
) -> Pages:
    """`command` is given an offset and a count. Each element takes `width` words.

    With `is_scan`, each reply has a cursor before its page.
    """
    size, offset, is_first = PageSize(), offsets.start, True

    async def ask(count: int) -> bytes:
        return await db.read(*command(offset, count))

    while offset < offsets.stop:
        page = await size.read(ask, offsets.stop - offset)
        offset += size.asked
        cursor, page = page if is_scan else (None, page)
        is_last = cursor == b"0" or len(page) < size.asked * width or offset >= offsets.stop
        if is_last and not is_first:
            await confirm(db, key)
        yield page
        if is_last:
            return
        is_first = False


async def pages_by_index(
    db: Database, words: Sequence[bytes], length_command: bytes, *, is_suspect: bool
) -> Pages:
    """For LRANGE and its like. Where `is_suspect`, Kiwi may give one element in place of none."""
    name, key, start, stop, *options = words
    width, whole = 1 + len(options), None
    await db.lock(Mode.STABLE)
    with suppress(CutShort):
        whole = await db.fetch(*words)
    if whole is not None and not (is_suspect and len(whole) == width):
        yield whole
        return
    indexes = numbers.span(int(start), int(stop), await db.fetch(length_command, key))
    if whole is not None:
        yield whole if indexes else []
        return

    def command(offset: int, count: int) -> list[bytes]:
        return [name, key, b"%d" % offset, b"%d" % (offset + count - 1), *options]

    async for page in pages_by_offset(db, key, command, indexes, width):
        yield page


async def look_up(db: Database, name: bytes, key: bytes, members: Iterable[bytes]) -> list[Any]:
    """For SMISMEMBER and ZMSCORE, whose replies are small unless a score is long."""

    async def ask(part: Sequence[Sequence[bytes]]) -> list[Any]:
        try:
            found: list[Any] = await db.fetch(name, key, *chain.from_iterable(part))
        except CutShort:
            half = len(part) // 2
            if not half:
                raise
            await db.lock(Mode.STABLE)
            return await ask(part[:half]) + await ask(part[half:])
        return found

    parts = list(parse_budget.split([(member,) for member in members], key))
    if len(parts) == 1:
        return await ask(parts[0]) if parts[0] else []
    await db.lock(Mode.STABLE)
    answers = list(chain.from_iterable(await together(map(ask, parts))))
    if any(answers):
        await confirm(db, key)
    return answers


async def write_all(
    db: Database, name: bytes, key: bytes, items: Sequence[Sequence[bytes]]
) -> list[bytes]:
    """The reply to each part, in order."""

    async def write(part: Sequence[Sequence[bytes]]) -> bytes:
        return await db.write(name, key, *chain.from_iterable(part))

    first, *others = parse_budget.split(items, key)
    if not others:
        return [await write(first)] if first else []
    await db.lock(Mode.EXCLUSIVE)
    await expiry.outlast(db, [key], steps=20)
    replies = [await write(first)]  # which is refused if the key has another type
    async with expiry.postponed(db, key):
        return replies + [await write(part) for part in others]


def total(replies: Iterable[bytes]) -> bytes:
    return resp.integer(sum(int(reply[1:]) for reply in replies))


def singly(words: Iterable[bytes]) -> list[tuple[bytes]]:
    return [(word,) for word in words]


def in_pairs(db: Database, words: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
    if len(words) % 2:
        raise wrong_arity(db.request.command.name)
    return list(zip(words[::2], words[1::2], strict=True))


def check_readable(db: Database, elements: Iterable[Iterable[bytes]]) -> None:
    """No command reads a part of an element, so one that Kiwi cannot send must not be stored."""
    if db.request.size > ELEMENT_BYTES and any(
        sum(map(len, words)) > ELEMENT_BYTES for words in elements
    ):
        raise Rejection(
            f"ERR a member, a list's element, or a field with its value may have at most "
            f"{ELEMENT_BYTES} bytes; store it as a string, or split it"
        )
