"""Lists. Kiwi takes a start past the end for the last element."""

import secrets
from collections.abc import Awaitable, Callable

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.commands.keys import has_type
from kiwi_sidecar.router.commands.paging import (
    Listing,
    check_readable,
    pages_by_index,
    singly,
    write_all,
)
from kiwi_sidecar.router.errors import SYNTAX, Rejection, wrong_arity
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.locks import Mode

_SIDES = {b"LEFT": b"L", b"RIGHT": b"R"}


def push(name: bytes) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, *elements: bytes) -> bytes:
        check_readable(db, items := singly(elements))
        return (await write_all(db, name, key, items))[-1]

    return run


def pop(name: bytes) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, *words: bytes) -> bytes:
        if len(words) > 1:
            raise wrong_arity(db.request.command.name)
        if words:
            return await _pop_many(db, key, numbers.count(words[0]), is_left=name == b"LPOP")
        reply = await db.write(name, key)
        return resp.null(db.protocol) if reply == resp.NULL else reply

    return run


async def _pop_many(db: Database, key: bytes, count: int, *, is_left: bool) -> bytes:
    """It reads first, since Kiwi would remove elements that it then fails to send."""
    await db.lock(Mode.EXCLUSIVE)
    if not count:
        is_there = await has_type(db, key, b"list")
        return resp.EMPTY_ARRAY if is_there else resp.null_array(db.protocol)
    ends = (0, count - 1) if is_left else (-count, -1)
    listing = Listing(db)
    words = [b"LRANGE", key, *map(numbers.text_of, ends)]
    async for page in pages_by_index(db, words, b"LLEN", is_suspect=False):
        listing.add(page if is_left else page[::-1])
    if not listing.count:
        return resp.null_array(db.protocol)
    if not is_left:
        listing.reverse_parts()
        await db.write(b"LTRIM", key, b"0", b"%d" % (-listing.count - 1))
    elif listing.count < count:
        await expiry.delete(db, key)
    else:
        await _trim(db, key, count, -1)
    return listing.as_array()


async def lrange(db: Database, key: bytes, start: bytes, stop: bytes) -> bytes:
    is_suspect = numbers.integer(start) > 0
    numbers.integer(stop)
    pages = pages_by_index(db, [b"LRANGE", key, start, stop], b"LLEN", is_suspect=is_suspect)
    return (await Listing(db).fill(pages)).as_array()


async def ltrim(db: Database, key: bytes, start: bytes, stop: bytes) -> bytes:
    return await _trim(db, key, numbers.integer(start), numbers.integer(stop))


async def _trim(db: Database, key: bytes, start: int, stop: int) -> bytes:
    if start > 0:
        await db.lock(Mode.EXCLUSIVE)
        if not (length := await db.fetch(b"LLEN", key)):
            return resp.OK
        if start >= length:
            await expiry.delete(db, key)
            return resp.OK
    return await db.write(b"LTRIM", key, b"%d" % start, b"%d" % stop)


async def _is_index(db: Database, key: bytes, index: bytes) -> bool:
    """False if it is none and the key is absent, which Redis notices first."""
    try:
        numbers.integer(index)
    except Rejection:
        if await has_type(db, key, b"list"):
            raise
        return False
    return True


async def lindex(db: Database, key: bytes, index: bytes) -> bytes:
    """Kiwi reads the length and the element at different moments."""
    await db.lock(Mode.STABLE)
    element = await db.fetch(b"LINDEX", key, index) if await _is_index(db, key, index) else None
    return resp.optional(element, db.protocol)


async def lset(db: Database, key: bytes, index: bytes, element: bytes) -> bytes:
    check_readable(db, [(element,)])
    if not await _is_index(db, key, index):
        raise Rejection("ERR no such key")
    return await db.write(b"LSET", key, index, element)


async def lrem(db: Database, key: bytes, count: bytes, element: bytes) -> bytes:
    numbers.negatable(count)
    return await db.write(b"LREM", key, count, element)


async def linsert(db: Database, key: bytes, side: bytes, pivot: bytes, element: bytes) -> bytes:
    """Kiwi takes the last of equal pivots. So the first is made unique for a moment."""
    if side.upper() not in (b"BEFORE", b"AFTER"):
        raise Rejection(SYNTAX)
    check_readable(db, [(element,)])
    await db.lock(Mode.EXCLUSIVE)
    await expiry.outlast(db, [key], steps=4)
    length, first, repeats = 0, 0, 0
    async for page in pages_by_index(db, [b"LRANGE", key, b"0", b"-1"], b"LLEN", is_suspect=False):
        if not repeats and pivot in page:
            first = length + page.index(pivot)
        length, repeats = length + len(page), repeats + page.count(pivot)
    if not repeats:
        return resp.integer(-1 if length else 0)
    if repeats == 1:
        return await db.write(b"LINSERT", key, side, pivot, element)
    marker = b"kiwi-store:pivot:%b" % secrets.token_hex(16).encode()
    await db.write(b"LSET", key, b"%d" % first, marker)
    reply = await db.write(b"LINSERT", key, side, marker, element)
    await db.write(b"LSET", key, b"%d" % (first + (side.upper() == b"BEFORE")), pivot)
    return reply


async def rpoplpush(db: Database, source: bytes, destination: bytes) -> bytes:
    return await lmove(db, source, destination, b"RIGHT", b"LEFT")


async def lmove(db: Database, source: bytes, destination: bytes, *sides: bytes) -> bytes:
    """Kiwi pops first, and loses the element if the push then fails. A kill here leaves two."""
    if not all(side.upper() in _SIDES for side in sides):
        raise Rejection(SYNTAX)
    taken_from, put_at = (_SIDES[side.upper()] for side in sides)
    await db.lock(Mode.EXCLUSIVE)
    index = b"0" if taken_from == b"L" else b"-1"
    element = await expiry.look(db, source, lambda: db.fetch(b"LINDEX", source, index))
    if element is not None:
        await db.write(put_at + b"PUSH", destination, element)
        await db.write(taken_from + b"POP", source)
    return resp.optional(element, db.protocol)
