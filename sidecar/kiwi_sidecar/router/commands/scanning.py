"""Lists the store's keys, engine after engine.

An engine's cursors count from 1 in each process, so one that outlives its engine may name another
scan's place. A `Place` therefore names a slot map, an engine, one start of it and its cursor. Where
any of these no longer holds, the scan goes back far enough to miss no key.
"""

import random
import re
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.commands.keys import has_type
from kiwi_sidecar.router.commands.paging import Listing, PageSize
from kiwi_sidecar.router.errors import SYNTAX, Rejection, Rerouted, StartAgain, quote
from kiwi_sidecar.router.execution.cursors import INVALID_CURSOR
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.locks import Mode
from kiwi_sidecar.router.messages import Engine

_CURSOR = re.compile(rb"\s*\+?0*(\d{1,20})")
_TYPES = (b"string", b"list", b"set", b"zset", b"hash", b"stream", b"vectorset")
_FLAGS = {b"NOVALUES": "hscan", b"NOSCORES": "zscan"}
_PAGE_SECONDS = 0.1  # an engine runs nothing else meanwhile, and reads each string's value too
_MOST_ROWS = 100_000
_RANDOM_ROWS = 100


class Place(NamedTuple):
    slot_map: bytes
    number: int
    engine: Engine | None
    cursor: bytes


class Options(NamedTuple):
    pattern: bytes = b"*"
    size: int = 10
    type_name: bytes | None = None
    is_bare: bool = False  # without values or scores


def parse_cursor(text: bytes) -> int:
    if not (found := _CURSOR.fullmatch(text)) or int(found[1]) >> 64:
        raise Rejection(INVALID_CURSOR)
    return int(found[1])


def parse_options(db: Database, words: Sequence[bytes]) -> Options:
    options, remaining, command = Options(), iter(words), db.request.command.name
    for name in map(bytes.upper, remaining):
        if name in _FLAGS:
            if _FLAGS[name] != command:
                raise Rejection(
                    f"ERR {name.decode()} option can only be used in {_FLAGS[name].upper()}"
                )
            options = options._replace(is_bare=True)
        elif (argument := next(remaining, None)) is None:
            raise Rejection(SYNTAX)
        elif name == b"MATCH":
            options = options._replace(pattern=argument)
        elif name == b"COUNT" and (size := numbers.integer(argument)) > 0:
            options = options._replace(size=min(size, _MOST_ROWS))
        elif name == b"TYPE" and command == "scan":
            if argument.lower() not in _TYPES:
                raise Rejection(b"ERR unknown type name '%b'" % quote(argument))
            options = options._replace(type_name=argument)
        else:
            raise Rejection(SYNTAX)
    return options


async def member_options(
    db: Database, key: bytes, type_name: bytes, words: Sequence[bytes]
) -> Options | None:
    """None if the key is absent, for which Redis does not look at the options."""
    try:
        return parse_options(db, words)
    except Rejection:
        if await has_type(db, key, type_name):
            raise
        return None


def scan_reply(cursor: int, words: Sequence[bytes]) -> bytes:
    return b"*2\r\n%b*%d\r\n%b" % (resp.bulk(b"%d" % cursor), len(words), resp.strings(words))


async def next_page(
    db: Database, place: object, size: PageSize, *filters: bytes
) -> tuple[Place | None, list[bytes], bool]:
    """The next place, the keys, and whether the scan went back. None is both start and end."""
    engines = db.context.engines
    while True:
        table = engines.table
        number, cursor = engines.owners[0], b"0"
        if isinstance(place, Place) and place.slot_map == table.slot_map:
            number = place.number
            cursor = place.cursor if place.engine == table.engines[number] else b"0"
        start = Place(table.slot_map, number, table.engines[number], cursor)
        try:
            began = monotonic()
            cursor, keys = await size.read(partial(_ask, db, start, filters))
        except Rerouted:
            continue
        affordable = int(size.asked * _PAGE_SECONDS / (monotonic() - began))
        size.count = min(size.count, max(affordable, _RANDOM_ROWS), _MOST_ROWS)
        went_back = isinstance(place, Place) and (
            place.slot_map != start.slot_map or place.cursor != start.cursor
        )
        if cursor != b"0":
            return start._replace(cursor=cursor), keys, went_back
        later = [one for one in sorted(set(table.slot_map)) if one > number]
        return (Place(table.slot_map, later[0], None, b"0") if later else None), keys, went_back


async def _ask(db: Database, place: Place, filters: Sequence[bytes], count: int) -> bytes:
    engines = db.context.engines

    def is_valid() -> bool:
        table = engines.table
        return table.slot_map == place.slot_map and table.engines[place.number] == place.engine

    words = (b"SCAN", place.cursor, b"COUNT", b"%d" % count, *filters)
    return await db.read(*words, place=place.number, is_valid=is_valid)


async def scan(db: Database, cursor: bytes, *words: bytes) -> bytes:
    number, options = parse_cursor(cursor), parse_options(db, words)
    filters = [b"MATCH", options.pattern]
    if options.type_name:
        filters += [b"TYPE", options.type_name]
    place = db.context.cursors.recall(number)
    following, keys, _ = await next_page(db, place, PageSize(options.size), *filters)
    return scan_reply(db.context.cursors.remember(following) if following else 0, keys)


async def keys(db: Database, pattern: bytes) -> bytes:
    await db.lock(Mode.STABLE)
    listing, size, place = Listing(db), PageSize(), None
    while True:
        place, page, went_back = await next_page(db, place, size, b"MATCH", pattern)
        if went_back:
            raise StartAgain
        listing.add(page)
        if place is None:
            return listing.as_array()


async def randomkey(db: Database) -> bytes:
    """Kiwi always gives its first key. We choose from a page, and go on to the next each time."""
    await db.lock(Mode.STABLE)
    context, size = db.context, PageSize(_RANDOM_ROWS)
    place = context.random_key_cursor
    is_whole_round = place is None
    while True:
        try:
            place, page, _ = await next_page(db, place, size)
        except Rejection as rejection:
            if place is None or rejection.reply != resp.error(INVALID_CURSOR):
                raise
            place, page = None, []  # the engine has forgotten its cursor
        context.random_key_cursor = place
        if page:
            return resp.bulk(random.choice(page))
        if place is None:
            if is_whole_round:
                return resp.null(db.protocol)
            is_whole_round = True
