"""Strings and counters."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import chain

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.commands.expiry import Expiry
from kiwi_sidecar.router.commands.paging import ELEMENT_BYTES, confirm, in_pairs, singly
from kiwi_sidecar.router.commands.updates import update
from kiwi_sidecar.router.errors import SYNTAX, CutShort, Rejection
from kiwi_sidecar.router.execution.database import MOST_AT_ONCE, Check, Database, together
from kiwi_sidecar.router.execution.locks import Mode

LONGEST_STRING_BYTES = 512 << 20
_NOT_A_COUNTER = "ERR hash value is not an integer"
_LARGEST_PIECE_BYTES = 16 << 20
_EXPIRIES = {b"EX": (1000, True), b"PX": (1, True), b"EXAT": (1000, False), b"PXAT": (1, False)}
# Of each group, a command may have one, which it may repeat unless that is IFEQ.
_CONDITIONS = frozenset({b"NX", b"XX", b"IFEQ"})
_LIFETIMES = frozenset({*_EXPIRIES, b"KEEPTTL", b"PERSIST"})
_SET_OPTIONS = (_CONDITIONS | _LIFETIMES | {b"GET"}) - {b"PERSIST"}
_GETEX_OPTIONS = _LIFETIMES - {b"KEEPTTL"}


async def get(db: Database, key: bytes) -> bytes:
    try:
        reply = await db.read(b"GET", key)
    except CutShort:
        return resp.optional(await _large_value(db, key), db.protocol)
    return resp.null(db.protocol) if reply == resp.NULL else reply


async def value_of(db: Database, key: bytes) -> bytes | None:
    try:
        value: bytes | None = await db.fetch(b"GET", key)
    except CutShort:
        return await _large_value(db, key)
    db.keep(len(value or b""))
    return value


async def _large_value(db: Database, key: bytes) -> bytes | None:
    """It may have been deleted or emptied before the lock was taken."""
    return await _in_pieces(db, key, 0, -1) or await value_of(db, key)


async def getrange(db: Database, key: bytes, start: bytes, stop: bytes) -> bytes:
    first, last = numbers.integer(start), numbers.integer(stop)
    try:
        return await db.read(b"GETRANGE", key, start, stop)
    except CutShort:
        return resp.bulk(await _in_pieces(db, key, first, last))


def offsets(start: int, stop: int, length: int) -> range:
    """Unlike with a list, an end before the beginning stands for the first byte or bit."""
    if stop < start < 0:
        return range(0)
    return numbers.span(start, max(stop, -length), length)


async def _in_pieces(db: Database, key: bytes, start: int, stop: int) -> bytes:
    """Kiwi loads the whole string for each piece, so they are as large as its socket takes."""
    await db.lock(Mode.STABLE)
    left = wanted = offsets(start, stop, await db.fetch(b"STRLEN", key))
    db.require_room(len(wanted))
    size = min(max((len(wanted) + 1) // 2, ELEMENT_BYTES), _LARGEST_PIECE_BYTES)
    pieces: list[bytes] = []
    while part := left[:size]:
        try:
            pieces.append(await db.fetch(b"GETRANGE", key, b"%d" % part[0], b"%d" % part[-1]))
        except CutShort:
            if not (size := len(part) // 2):
                raise
        else:
            db.keep(len(part))
            left = left[size:]
    if sum(map(len, pieces)) < len(wanted):
        await confirm(db, key)
    return b"".join(pieces)


async def mget(db: Database, *keys: bytes) -> bytes:
    values: dict[bytes, bytes | None] = {}

    async def read(share: Sequence[Sequence[bytes]], is_valid: Check) -> None:
        names = [key for (key,) in share]
        try:
            reply = await db.read(b"MGET", *names, is_valid=is_valid)
        except CutShort:
            if half := len(share) // 2:
                await read(share[:half], is_valid)
                await read(share[half:], is_valid)
            else:
                values[names[0]] = await value_of(db, names[0])
        else:
            db.keep(len(reply))
            values.update(zip(names, resp.decode(reply), strict=True))

    await db.lock(Mode.STABLE)
    await db.each_engine(singly(dict.fromkeys(keys)), read)
    db.let_go()
    db.keep(sum(len(values[key] or b"") for key in keys))
    return resp.array([resp.optional(values[key], db.protocol) for key in keys])


async def mset(db: Database, *words: bytes) -> bytes:
    pairs = list(dict(in_pairs(db, words)).items())
    await db.lock(Mode.EXCLUSIVE if len(pairs) > 1 else Mode.WRITE)
    await db.each_engine(
        pairs,
        lambda share, is_valid: db.write(b"MSET", *chain.from_iterable(share), is_valid=is_valid),
    )
    return resp.OK


async def msetnx(db: Database, *words: bytes) -> bytes:
    keys = [key for key, _ in in_pairs(db, words)]
    await db.lock(Mode.EXCLUSIVE)
    for first in range(0, len(keys), MOST_AT_ONCE):
        if any(
            await together(expiry.exists(db, key) for key in keys[first : first + MOST_AT_ONCE])
        ):
            return resp.ZERO
    await mset(db, *words)
    return resp.ONE


async def set_(db: Database, key: bytes, value: bytes, *words: bytes) -> bytes:
    if not words:
        return await db.write(b"SET", key, value)
    options = _options(words, _SET_OPTIONS)
    lifetime, null = _lifetime(db, options), resp.null(db.protocol)
    if lifetime and lifetime.is_relative and len(options) == 1:
        return await store(db, key, value, lifetime)
    # Those who poll for a lock that is taken must not keep its holder from freeing it.
    is_polling = b"NX" in options and b"GET" not in options and not db.job.needs_no_locks
    is_polling = is_polling and not db.context.jobs.locks.is_free(key, Mode.EXCLUSIVE)
    if is_polling and await expiry.exists(db, key):
        return null
    await db.lock(Mode.EXCLUSIVE)
    old = ends = None
    if b"GET" in options or b"IFEQ" in options:
        old = await value_of(db, key)
        is_there = old is not None
    if b"KEEPTTL" in options or (b"GET" not in options and options.keys() & {b"NX", b"XX"}):
        ends = await expiry.moments(db, key)
        is_there = ends is not None
        old = old if is_there else None
    is_refused = (
        (b"NX" in options and is_there)
        or (b"XX" in options and not is_there)
        or (b"IFEQ" in options and old != options[b"IFEQ"])
    )
    if b"KEEPTTL" in options:
        lifetime = expiry.same_as(ends)
    if not is_refused:
        await store(db, key, value, lifetime)
    if b"GET" in options:
        return resp.optional(old, db.protocol)
    return null if is_refused else resp.OK


async def store(db: Database, key: bytes, value: bytes, lifetime: Expiry | None) -> bytes:
    """The value is never without its expiry, even after a kill."""
    if lifetime is None:
        return await db.write(b"SET", key, value)
    left = lifetime.milliseconds if lifetime.is_relative else lifetime.moment - expiry.now()
    if left > 0:
        await db.write(b"PSETEX", key, b"%d" % left, value)
    if not lifetime.is_relative:  # PSETEX counted from when it ran
        await expiry.apply(db, key, lifetime)
    return resp.OK


def setex(unit: int) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, amount: bytes, value: bytes) -> bytes:
        return await store(db, key, value, expiry.parse(db, amount, unit, is_relative=True))

    return run


async def getset(db: Database, key: bytes, value: bytes) -> bytes:
    return await set_(db, key, value, b"GET")


async def getdel(db: Database, key: bytes) -> bytes:
    await db.lock(Mode.EXCLUSIVE)
    if (value := await value_of(db, key)) is not None:
        await expiry.delete(db, key)
    return resp.optional(value, db.protocol)


async def getex(db: Database, key: bytes, *words: bytes) -> bytes:
    options = _options(words, _GETEX_OPTIONS)
    lifetime = _lifetime(db, options)
    await db.lock(Mode.EXCLUSIVE)
    if (value := await expiry.look(db, key, lambda: value_of(db, key))) is not None:
        if lifetime:
            await expiry.apply(db, key, lifetime)
        elif options:
            await db.write(b"PERSIST", key)
    return resp.optional(value, db.protocol)


def _options(words: Sequence[bytes], known: frozenset[bytes]) -> dict[bytes, bytes]:
    options, remaining = {}, iter(words)
    for name in map(bytes.upper, remaining):
        argument = next(remaining, None) if name in _EXPIRIES or name == b"IFEQ" else b""
        if name not in known or argument is None or (name == b"IFEQ" and name in options):
            raise Rejection(SYNTAX)
        options[name] = argument
    if len(_CONDITIONS.intersection(options)) > 1 or len(_LIFETIMES.intersection(options)) > 1:
        raise Rejection(SYNTAX)
    return options


def _lifetime(db: Database, options: dict[bytes, bytes]) -> Expiry | None:
    for name, argument in options.items():
        if name in _EXPIRIES:
            unit, is_relative = _EXPIRIES[name]
            return expiry.parse(db, argument, unit, is_relative=is_relative)
    return None


async def setrange(db: Database, key: bytes, offset: bytes, value: bytes) -> bytes:
    """With no bytes to write, Kiwi would still pad the string."""
    if (start := numbers.integer(offset)) < 0:
        raise Rejection("ERR offset is out of range")
    if value and start + len(value) <= LONGEST_STRING_BYTES:
        return await db.write(b"SETRANGE", key, offset, value)
    length = await db.read(b"STRLEN", key)
    if value:
        raise Rejection("ERR string exceeds maximum allowed size (proto-max-bulk-len)")
    return length


async def increment(db: Database, key: bytes, field: bytes | None, amount: int) -> bytes:
    """Kiwi counts on from a stored `007` or `+7`, which Redis refuses. So the first looks."""
    await db.lock(Mode.COUNT)
    place = (key,) if field is None else (key, field)
    prefix, error = (b"", numbers.NOT_AN_INTEGER) if field is None else (b"H", _NOT_A_COUNTER)
    if not (is_known := db.context.counters.has(key, field)):
        try:
            stored = await db.fetch(prefix + b"GET", *place)
        except CutShort:
            raise Rejection(error) from None
        numbers.integer(b"0" if stored is None else stored, error)
    reply = await db.write(prefix + b"INCRBY", *place, b"%d" % amount)
    if not is_known:
        db.context.counters.add(key, field)
    return reply


async def incrby(db: Database, key: bytes, amount: bytes = b"1") -> bytes:
    return await increment(db, key, None, numbers.integer(amount))


async def decrby(db: Database, key: bytes, amount: bytes = b"1") -> bytes:
    if (number := numbers.integer(amount)) == numbers.INTEGERS.start:
        raise Rejection("ERR decrement would overflow")
    return await increment(db, key, None, -number)


async def incrbyfloat(db: Database, key: bytes, amount: bytes) -> bytes:
    """Kiwi adds with less precision, so that three times 0.1 is not 0.3."""

    async def load() -> bytes | None:
        with suppress(CutShort):
            value: bytes | None = await db.fetch(b"GET", key)
            return value
        raise Rejection(numbers.NOT_A_FLOAT)

    def add(old: bytes | None) -> tuple[bytes | None, bytes]:
        start = numbers.long_double(b"0" if old is None else old)
        total = numbers.long_sum(start, numbers.long_double(amount))
        db.context.watches.touch([key])  # even if adding 0 needs no write
        return total, resp.bulk(total)

    async def save(old: bytes | None, new: bytes | None) -> None:
        assert new is not None
        if len(new) >= len(old or b""):  # this keeps the expiry as it is
            await db.write(b"SETRANGE", key, b"0", new)
        elif (ends := await expiry.moments(db, key)) is not None:
            await store(db, key, new, expiry.same_as(ends))

    return await update(db, key, "string", load=load, apply=add, store=save)
