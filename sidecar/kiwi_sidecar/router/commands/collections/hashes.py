"""Hashes. Of Kiwi's reads, only HSCAN keeps bytes that are not UTF-8."""

import secrets
from contextlib import suppress
from functools import partial

from kiwi_sidecar.router import numbers, patterns, resp
from kiwi_sidecar.router.commands import scanning, strings
from kiwi_sidecar.router.commands.paging import (
    Listing,
    Pages,
    PageSize,
    check_readable,
    confirm,
    in_pairs,
    singly,
    total,
    write_all,
)
from kiwi_sidecar.router.commands.updates import update
from kiwi_sidecar.router.engines import parse_budget
from kiwi_sidecar.router.errors import CutShort, Rejection
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode
from kiwi_sidecar.router.resp import LOST_BYTE

_EVERY_ROW = b"%d" % 2**31
_FIELDS_AT_FIRST = b"5000"
# Kiwi resumes before fields that differ only by final NULs, so a small page could repeat for ever.
_LEAST_PAGE = 128


def _new_cursor() -> bytes:
    """Kiwi counts a scan's cursors on from the first, and starts at the beginning for one that it
    does not know. Two scans that both began at 0 would take each other's places."""
    return b"%d" % (1 + secrets.randbits(52))


async def _scan(db: Database, key: bytes, cursor: bytes, pattern: bytes, count: int) -> bytes:
    return await db.read(b"HSCAN", key, cursor, b"MATCH", pattern, b"COUNT", b"%d" % count)


async def _exactly(db: Database, key: bytes, field: bytes) -> bytes | None:
    """In one command. Kiwi seeks to a prefix with no special characters, or reads all rows."""
    if field and patterns.is_literal(field) and not field.endswith(b"\0"):
        options = [b"MATCH", field + b"*", b"COUNT", b"1"]
    else:
        options = [b"MATCH", patterns.escape(field), b"COUNT", _EVERY_ROW if field else b"1"]
    _, found = await db.fetch(b"HSCAN", key, b"0", *options)
    return found[1] if found and found[0] == field else None


async def value_of(db: Database, key: bytes, field: bytes) -> bytes | None:
    with suppress(CutShort):  # each lost byte becomes three
        value: bytes | None = await db.fetch(b"HGET", key, field)
        if value is None or LOST_BYTE not in value:
            return value
    return await _exactly(db, key, field)


async def hget(db: Database, key: bytes, field: bytes) -> bytes:
    return resp.optional(await value_of(db, key, field), db.protocol)


async def hstrlen(db: Database, key: bytes, field: bytes) -> bytes:
    return resp.integer(len(await value_of(db, key, field) or b""))


async def hmget(db: Database, key: bytes, *fields: bytes) -> bytes:
    async def one(field: bytes) -> bytes:
        reply = await hget(db, key, field)
        db.keep(len(reply), 1)
        return reply

    # With repeats, a small request could make Kiwi build a reply of any size.
    is_small = db.request.size <= parse_budget.ALWAYS_FITS_BYTES
    if len(set(fields)) == len(fields) and (is_small or parse_budget.fits(db.request.words)):
        with suppress(CutShort):
            reply = await db.read(b"HMGET", key, *fields)
            if LOST_BYTE not in reply:
                if db.protocol == 2:
                    return reply
                return resp.array([resp.optional(value, 3) for value in resp.decode(reply)])
    await db.lock(Mode.STABLE)
    replies = await together(map(one, fields))
    if replies.count(resp.null(db.protocol)) not in (0, len(replies)):
        await confirm(db, key)
    return resp.array(replies)


async def pages(db: Database, key: bytes) -> Pages:
    """Of fields and their values."""
    with suppress(CutShort):
        cursor, page = await db.fetch(b"HSCAN", key, b"0", b"COUNT", _FIELDS_AT_FIRST)
        if cursor == b"0":
            yield page
            return
    await db.lock(Mode.STABLE)
    size, cursor, last, fresh_pages, repeats = PageSize(), _new_cursor(), None, 0, 0
    while cursor != b"0":
        cursor, page = await size.read(partial(_scan, db, key, cursor, b"*"))
        # An engine that has restarted begins again, so its fields up to the last are passed over.
        fresh = 0
        while last is not None and fresh < len(page) and page[fresh] <= last:
            fresh += 2
        if fresh < len(page):
            last, fresh_pages, repeats = page[-2], fresh_pages + 1, 0
            yield page[fresh:]
        elif (repeats := repeats + 1) > 2 * fresh_pages + 10:
            raise CutShort
    if fresh_pages:
        await confirm(db, key)


async def hgetall(db: Database, key: bytes) -> bytes:
    return (await Listing(db).fill(pages(db, key))).as_map()


async def hvals(db: Database, key: bytes) -> bytes:
    return (await Listing(db).fill(page[1::2] async for page in pages(db, key))).as_array()


async def hkeys(db: Database, key: bytes) -> bytes:
    await db.lock(Mode.STABLE)
    with suppress(CutShort):
        if LOST_BYTE not in (reply := await db.read(b"HKEYS", key)):
            return reply
    return (await Listing(db).fill(page[::2] async for page in pages(db, key))).as_array()


async def hscan(db: Database, key: bytes, cursor: bytes, *words: bytes) -> bytes:
    number = scanning.parse_cursor(cursor)
    if (options := await scanning.member_options(db, key, b"hash", words)) is None:
        return scanning.scan_reply(0, [])
    start = b"%d" % number if number else _new_cursor()
    size = PageSize(max(options.size, _LEAST_PAGE))
    following, page = await size.read(partial(_scan, db, key, start, options.pattern))
    return scanning.scan_reply(int(following), page[::2] if options.is_bare else page)


async def hset(db: Database, key: bytes, *words: bytes) -> bytes:
    """Kiwi writes each field by itself, so others could come between."""
    check_readable(db, pairs := in_pairs(db, words))
    if len(pairs) == 1:
        return await db.write(b"HSET", key, *words)
    await db.lock(Mode.EXCLUSIVE)
    return total(await write_all(db, b"HSET", key, pairs))


async def hmset(db: Database, key: bytes, *words: bytes) -> bytes:
    check_readable(db, pairs := in_pairs(db, words))
    await write_all(db, b"HMSET", key, pairs)
    return resp.OK


async def hsetnx(db: Database, key: bytes, field: bytes, value: bytes) -> bytes:
    check_readable(db, [(field, value)])
    return await db.write(b"HSETNX", key, field, value)


async def hdel(db: Database, key: bytes, *fields: bytes) -> bytes:
    return total(await write_all(db, b"HDEL", key, singly(fields)))


async def hincrby(db: Database, key: bytes, field: bytes, amount: bytes) -> bytes:
    check_readable(db, [(field, amount)])
    return await strings.increment(db, key, field, numbers.integer(amount))


async def hincrbyfloat(db: Database, key: bytes, field: bytes, amount: bytes) -> bytes:
    """As for INCRBYFLOAT."""
    if (increment := numbers.long_double(amount)) is None:
        raise Rejection("ERR value is NaN or Infinity")
    check_readable(db, [(field, amount)])

    def add(old: bytes | None) -> tuple[bytes | None, bytes]:
        start = numbers.long_double(b"0" if old is None else old, "ERR hash value is not a float")
        text = numbers.long_sum(start, increment)
        db.context.watches.touch([key])  # even if adding 0 needs no write
        return text, resp.bulk(text)

    return await update(
        db,
        key,
        ("field", field),
        load=lambda: value_of(db, key, field),
        apply=add,
        store=lambda _, new: db.write(b"HSET", key, field, new or b""),
    )
