"""Ranges of a sorted set: by rank, by score and by name.

Kiwi takes a rank before the first for the first. It has no open ends for scores, no reverse order
for names, and reads a negative LIMIT unlike Redis.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.commands.paging import Listing, Pages, pages_by_index, pages_by_offset
from kiwi_sidecar.router.errors import SYNTAX, Rejection
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.locks import Mode

BY_RANK, BY_SCORE, BY_NAME = b"", b"BYSCORE", b"BYLEX"
_NO_LIMIT = 1 << 62

Ends = tuple[bytes, bytes] | None  # as Kiwi takes them, lowest first; None if nothing is between


class _Query(NamedTuple):
    order: bytes
    is_reversed: bool
    with_scores: bool
    offsets: range


def _score_ends(low: bytes, high: bytes) -> Ends:
    ends = []
    for text, inwards in ((low, math.inf), (high, -math.inf)):
        number = text.removeprefix(b"(").partition(b"\0")[0] or b"0"
        score = numbers.double(number, "ERR min or max is not a float", may_round_off=True)
        ends.append(math.nextafter(score, inwards) if text.startswith(b"(") else score)
    return (repr(ends[0]).encode(), repr(ends[1]).encode()) if ends[0] <= ends[1] else None


def _name_ends(low: bytes, high: bytes) -> Ends:
    """Kiwi refuses an empty name as an end, and takes `+` and `-` each for both."""
    if not all(end in (b"-", b"+") or end[:1] in (b"(", b"[") for end in (low, high)):
        raise Rejection("ERR min or max not valid string range item")
    if low == b"+" or high in (b"-", b"("):
        return None
    return {b"[": b"-", b"(": b"[\0"}.get(low, low), b"(\0" if high == b"[" else high


_ENDS = {BY_SCORE: _score_ends, BY_NAME: _name_ends}


def rank_pages(
    db: Database, key: bytes, start: int, stop: int, *, is_reversed: bool, with_scores: bool
) -> Pages:
    words = [b"ZREVRANGE" if is_reversed else b"ZRANGE", key, b"%d" % start, b"%d" % stop]
    words += [b"WITHSCORES"] * with_scores
    return pages_by_index(db, words, b"ZCARD", is_suspect=stop < -1)


def add_scored(listing: Listing, page: Sequence[bytes], protocol: int, *, is_nested: bool) -> None:
    members, scores = page[::2], map(numbers.respelt_score, page[1::2])
    head = b"*2\r\n" if is_nested else b""
    pairs = (
        b"%b%b%b" % (head, resp.bulk(member), resp.double(score, protocol))
        for member, score in zip(members, scores, strict=True)
    )
    listing.add_packed(b"".join(pairs), len(members) if is_nested else len(page))


def _parse(words: Sequence[bytes], order: bytes | None, is_reversed: bool | None) -> _Query:
    """None stands for what the options may choose."""
    with_scores, offset, limit, position = False, 0, -1, 0
    while position < len(words):
        name, position = words[position].upper(), position + 1
        if name == b"WITHSCORES":
            with_scores = True
        elif name == b"LIMIT" and position + 2 <= len(words):
            offset, limit = map(numbers.integer, words[position : position + 2])
            position += 2
        elif name == b"REV" and is_reversed is None:
            is_reversed = True
        elif name in _ENDS and order is None:
            order = name
        else:
            raise Rejection(SYNTAX)
    if limit != -1 and not order:
        raise Rejection(
            f"{SYNTAX}, LIMIT is only supported in combination with either BYSCORE or BYLEX"
        )
    if with_scores and order == BY_NAME:
        raise Rejection(f"{SYNTAX}, WITHSCORES not supported in combination with BYLEX")
    stop = _NO_LIMIT if limit < 0 else min(offset + limit, _NO_LIMIT)
    offsets = range(offset, stop) if offset >= 0 else range(0)
    return _Query(order or BY_RANK, bool(is_reversed), with_scores, offsets)


async def _pages_between(db: Database, key: bytes, query: _Query, ends: Ends) -> Pages:
    """By name, a reversed range comes in the usual order."""
    await db.lock(Mode.STABLE)
    offsets = query.offsets
    if ends is None or not offsets:
        await db.read(b"ZCARD", key)  # for its type
        return
    if query.order == BY_NAME:
        words = [b"ZRANGEBYLEX", key, *ends]
        if query.is_reversed:
            count = await db.fetch(b"ZLEXCOUNT", key, *ends)
            offsets = range(max(count - offsets.stop, 0), count - offsets.start)
    elif query.is_reversed:
        words = [b"ZREVRANGEBYSCORE", key, *reversed(ends)]
    else:
        words = [b"ZRANGEBYSCORE", key, *ends]
    words += [b"WITHSCORES"] * query.with_scores

    def command(offset: int, count: int) -> list[bytes]:
        return [*words, b"LIMIT", b"%d" % offset, b"%d" % count]

    async for page in pages_by_offset(db, key, command, offsets, 1 + query.with_scores):
        yield page


def zrange(order: bytes | None, is_reversed: bool | None) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, start: bytes, stop: bytes, *words: bytes) -> bytes:
        query, listing = _parse(words, order, is_reversed), Listing(db)
        if query.order == BY_RANK:
            ranks = numbers.integer(start), numbers.integer(stop)
            pages = rank_pages(
                db, key, *ranks, is_reversed=query.is_reversed, with_scores=query.with_scores
            )
        else:
            ends = _ENDS[query.order](*((stop, start) if query.is_reversed else (start, stop)))
            pages = _pages_between(db, key, query, ends)
        is_backwards = query.order == BY_NAME and query.is_reversed
        async for page in pages:
            if query.with_scores:
                add_scored(listing, page, db.protocol, is_nested=db.protocol == 3)
            else:
                listing.add(page[::-1] if is_backwards else page)
        if is_backwards:
            listing.reverse_parts()
        return listing.as_array()

    return run


def between(name: bytes, order: bytes) -> Callable[..., Awaitable[bytes]]:
    """Counts or removes the members between two ends."""

    async def run(db: Database, key: bytes, low: bytes, high: bytes) -> bytes:
        if (ends := _ENDS[order](low, high)) is None:
            await db.read(b"ZCARD", key)  # for its type
            return resp.ZERO
        if db.request.command.is_write:
            return await db.write(name, key, *ends)
        await db.lock(Mode.STABLE)
        return await db.read(name, key, *ends)

    return run


async def zremrangebyrank(db: Database, key: bytes, start: bytes, stop: bytes) -> bytes:
    first, last = numbers.integer(start), numbers.integer(stop)
    if last < -1:
        await db.lock(Mode.EXCLUSIVE)
        if not numbers.span(first, last, await db.fetch(b"ZCARD", key)):
            return resp.ZERO
    return await db.write(b"ZREMRANGEBYRANK", key, start, stop)


def zpop(*, is_reversed: bool) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, *words: bytes) -> bytes:
        if len(words) > 1:
            raise Rejection(SYNTAX)
        if not (count := numbers.count(words[0]) if words else 1):
            await db.read(b"ZCARD", key)  # for its type
            return resp.EMPTY_ARRAY
        await db.lock(Mode.EXCLUSIVE)
        listing, is_nested = Listing(db), bool(words) and db.protocol == 3
        pages = rank_pages(db, key, 0, count - 1, is_reversed=is_reversed, with_scores=True)
        async for page in pages:
            add_scored(listing, page, db.protocol, is_nested=is_nested)
        if listing.count:
            ranks = (-count, -1) if is_reversed else (0, count - 1)
            await db.write(b"ZREMRANGEBYRANK", key, *map(numbers.text_of, ranks))
        return listing.as_array()

    return run
