"""Sets. Of Kiwi's reads, only SSCAN keeps bytes that are not UTF-8.

Kiwi loads and sorts the whole set for each page of an SSCAN, and its cursor is an index into that.
"""

import random
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from kiwi_sidecar.router import numbers, patterns, resp
from kiwi_sidecar.router.commands import expiry, scanning
from kiwi_sidecar.router.commands.paging import (
    Listing,
    Pages,
    PageSize,
    check_readable,
    collect,
    in_small_groups,
    keep_for_good,
    look_up,
    pages_by_offset,
    singly,
    total,
    write_all,
)
from kiwi_sidecar.router.errors import SYNTAX, CutShort, Rejection
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode
from kiwi_sidecar.router.resp import LOST_BYTE

_ALL = range(1 << 62)
_FEW = 100  # Kiwi builds a reply of any size that it is asked for
_LEAST_PAGE, _GROWN_PAGE = 128, 10_000


class _Place(NamedTuple):
    offset: int
    last: bytes


def _scan(key: bytes, offset: int, count: int) -> list[bytes]:
    return [b"SSCAN", key, b"%d" % offset, b"COUNT", b"%d" % count]


def member_pages(db: Database, key: bytes) -> Pages:
    return pages_by_offset(db, key, lambda *part: _scan(key, *part), _ALL, is_scan=True)


async def size_of(db: Database, key: bytes) -> int:
    try:
        return int((await db.read(b"SCARD", key))[1:])
    except Rejection as rejection:
        if rejection.is_for_absent_key:
            return 0
        raise


async def scard(db: Database, key: bytes) -> bytes:
    return resp.integer(await size_of(db, key))


async def smembers(db: Database, key: bytes) -> bytes:
    await db.lock(Mode.STABLE)
    return (await Listing(db).fill(member_pages(db, key))).as_set()


async def smismember(db: Database, key: bytes, *members: bytes) -> bytes:
    return resp.array(list(map(resp.integer, await look_up(db, b"SMISMEMBER", key, members))))


async def sscan(db: Database, key: bytes, cursor: bytes, *words: bytes) -> bytes:
    """Removals move members to earlier indexes, so a page must reach back to the last one given."""
    number = scanning.parse_cursor(cursor)
    if (options := await scanning.member_options(db, key, b"set", words)) is None:
        return scanning.scan_reply(0, [])
    matches = patterns.glob(options.pattern)
    await db.lock(Mode.STABLE)
    place = db.context.cursors.recall(number)
    offset, last = place if isinstance(place, _Place) else (0, None)
    wanted = max(options.size, _LEAST_PAGE, min(offset // 4, _GROWN_PAGE))
    size, back = PageSize(wanted), 1

    async def read_at(start: int) -> tuple[bytes, list[bytes]]:
        size.count = min(size.count, wanted)
        following, page = await size.read(lambda count: db.read(*_scan(key, start, count)))
        return following, page

    while True:
        following, page = await read_at(start := max(offset - back, 0))
        if last is None or not start or (page and page[0] <= last):
            break
        back = max(4 * back, wanted)
    while last is not None and following != b"0" and page[-1] <= last:
        following, page = await read_at(start := start + len(page))
    found = list(filter(matches, page if last is None else page[bisect_right(page, last) :]))
    if following == b"0":
        return scanning.scan_reply(0, found)
    place = _Place(start + len(page), page[-1])
    return scanning.scan_reply(db.context.cursors.remember(place, len(place.last)), found)


async def _choose(db: Database, key: bytes, count: int) -> list[bytes]:
    """As SRANDMEMBER does. Needs a lock that keeps writes out."""
    if -_FEW <= count <= _FEW:
        with suppress(CutShort):
            if LOST_BYTE not in (reply := await db.read(b"SRANDMEMBER", key, b"%d" % count)):
                db.keep(len(reply))
                chosen: list[bytes] = resp.decode(reply)
                return chosen
    if not (size := await size_of(db, key)):
        return []
    db.keep(0, min(count, size) if count > 0 else -count)
    if count > 0:
        indexes = sorted(random.sample(range(size), min(count, size)))
    else:
        indexes = sorted(random.choices(range(size), k=-count))
    chosen, start = [], indexes[0]
    wanted = range(start, indexes[-1] + 1)
    async for page in pages_by_offset(db, key, lambda *at: _scan(key, *at), wanted, is_scan=True):
        within = indexes[bisect_left(indexes, start) : bisect_left(indexes, start + len(page))]
        members = [page[index - start] for index in within]
        db.keep(sum(map(len, members)))
        chosen += members
        start += len(page)
    random.shuffle(chosen)
    return chosen


async def srandmember(db: Database, key: bytes, *words: bytes) -> bytes:
    if len(words) > 1:
        raise Rejection(SYNTAX)
    count = numbers.negatable(words[0]) if words else 1
    await db.lock(Mode.STABLE)
    chosen = await _choose(db, key, count)
    if words:
        return b"*%d\r\n%b" % (len(chosen), resp.strings(chosen))
    return resp.optional(chosen[0] if chosen else None, db.protocol)


async def spop(db: Database, key: bytes, *words: bytes) -> bytes:
    """It reads first, since Kiwi would remove members that it then garbles or fails to send."""
    if len(words) > 1:
        raise Rejection(SYNTAX)
    count = numbers.count(words[0]) if words else 1
    await db.lock(Mode.EXCLUSIVE)
    chosen = await _choose(db, key, count)
    await write_all(db, b"SREM", key, singly(chosen))
    if words:
        return resp.set_header(len(chosen), db.protocol) + resp.strings(chosen)
    return resp.optional(chosen[0] if chosen else None, db.protocol)


async def sadd(db: Database, key: bytes, *members: bytes) -> bytes:
    check_readable(db, singly(members))
    return await add(db, key, dict.fromkeys(members))


async def add(db: Database, key: bytes, members: Collection[bytes]) -> bytes:
    """In one command, Kiwi takes members that differ only in bytes that are not UTF-8 as one."""
    rounds: dict[int, list[bytes]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for member in members:
        earlier = 0
        if not member.isascii():
            text = member.decode(errors="replace")
            earlier, seen[text] = seen[text], seen[text] + 1
        rounds[earlier].append(member)
    if len(rounds) > 1:
        await db.lock(Mode.EXCLUSIVE)
        await expiry.outlast(db, [key], steps=1 + len(rounds) // 100)
    replies = await together(write_all(db, b"SADD", key, singly(one)) for one in rounds.values())
    return total(reply for some in replies for reply in some)


async def srem(db: Database, key: bytes, *members: bytes) -> bytes:
    """Kiwi counts a repeated member twice, and then takes the set for empty too early."""
    return total(await write_all(db, b"SREM", key, singly(dict.fromkeys(members))))


async def smove(db: Database, source: bytes, destination: bytes, member: bytes) -> bytes:
    """A kill leaves the member in both."""
    await db.lock(Mode.EXCLUSIVE)
    if not await size_of(db, source):
        return resp.ZERO
    is_member, _ = await together(
        db.fetch(b"SISMEMBER", key, member) for key in (source, destination)
    )
    if is_member and source != destination:
        await db.write(b"SADD", destination, member)
        await db.write(b"SREM", source, member)
    return resp.integer(is_member)


async def _sifted(
    db: Database, first: bytes, others: Sequence[bytes], *, keeps_common: bool
) -> list[bytes]:
    """The other sets are only asked about members, so they may be of any size."""
    members = await collect(db, member_pages(db, first))
    for key in others:
        answers = await look_up(db, b"SMISMEMBER", key, members)
        members = [
            one for one, is_in in zip(members, answers, strict=True) if is_in == keeps_common
        ]
    return members


async def union(db: Database, keys: Sequence[bytes], sizes: Sequence[int]) -> Collection[bytes]:
    members: set[bytes] = set()

    async def read(key: bytes) -> None:
        async for page in member_pages(db, key):
            fresh = [member for member in page if member not in members]
            db.work_on(sum(map(len, fresh)), len(fresh))
            members.update(fresh)

    for group in in_small_groups(dict(zip(keys, sizes, strict=True)).items()):
        await together(map(read, group))
    return members


async def intersection(
    db: Database, keys: Sequence[bytes], sizes: Sequence[int]
) -> Collection[bytes]:
    smallest, *others = dict.fromkeys(key for _, key in sorted(zip(sizes, keys, strict=True)))
    return await _sifted(db, smallest, others, keeps_common=True)


async def difference(
    db: Database, keys: Sequence[bytes], sizes: Sequence[int]
) -> Collection[bytes]:
    others = [key for key, size in zip(keys[1:], sizes[1:], strict=True) if size]
    return await _sifted(db, keys[0], others, keeps_common=False)


Operation = Callable[[Database, Sequence[bytes], Sequence[int]], Awaitable[Collection[bytes]]]


async def _result(db: Database, operation: Operation, keys: Sequence[bytes]) -> Collection[bytes]:
    return await operation(db, keys, await together(size_of(db, key) for key in keys))


def combine(operation: Operation) -> Callable[..., Awaitable[bytes]]:
    """Kiwi refuses keys that do not share its own slot, which a hash tag does not bring about."""

    async def run(db: Database, *keys: bytes) -> bytes:
        await db.lock(Mode.STABLE)
        members = list(await _result(db, operation, keys))
        db.let_go()
        db.keep(sum(map(len, members)), len(members))
        return resp.set_header(len(members), db.protocol) + resp.strings(members)

    return run


def store(operation: Operation) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, destination: bytes, *keys: bytes) -> bytes:
        await db.lock(Mode.EXCLUSIVE)
        members = await _result(db, operation, keys)
        if members and destination in keys:  # a kill must not take a source away
            old, new = set(await collect(db, member_pages(db, destination))), set(members)
            await keep_for_good(db, destination, was_there=bool(old))
            await add(db, destination, new - old)
            await write_all(db, b"SREM", destination, singly(old - new))
            db.context.watches.touch([destination])
        else:
            await expiry.delete(db, destination)
            await add(db, destination, members)
        return resp.integer(len(members))

    return run
