"""Times to live. Kiwi tells only the time that is left, in whole milliseconds."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar, cast

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.errors import Fault, Rejection
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode

Result = TypeVar("Result")

ABSENT = -2
LATEST_MILLISECONDS = 9 * 10**15  # Kiwi counts microseconds in 63 bits
_REMEMBERED_EXPIRIES = 20_000
_POSTPONEMENT_MILLISECONDS = 600_000
_STEP_MILLISECONDS = 50  # several times what one usually takes
_LONGEST_WAIT_MILLISECONDS = 2000


class Expiry(NamedTuple):
    """What a client asked for."""

    milliseconds: int
    is_relative: bool

    @property
    def moment(self) -> int:
        return self.milliseconds + now() if self.is_relative else self.milliseconds


def now() -> int:
    return time.time_ns() // 1_000_000


def parse(db: Database, text: bytes, unit: int, *, is_relative: bool, least: int = 1) -> Expiry:
    expiry = Expiry(numbers.integer(text) * unit, is_relative)
    if expiry.milliseconds < least or expiry.moment > LATEST_MILLISECONDS:
        raise Rejection(f"ERR invalid expire time in '{db.request.command.name}' command")
    return expiry


async def time_left(db: Database, key: bytes) -> int:
    return int((await db.read(b"PTTL", key))[1:])


async def moments(db: Database, key: bytes) -> range | None:
    """When the key may end: empty if never, and None if it is absent.

    We do not know just when Kiwi looked at its clock, unless we still know what time we gave it.
    """
    asked_at = now()
    if (left := await time_left(db, key)) < 0:
        return None if left == ABSENT else range(0)
    possible, given = (
        range(asked_at + left, now() + left + 2),
        db.context.expiries.get(hash(key), 0),
    )
    return range(given, given + 1) if given in possible else possible


def same_as(possible: range | None) -> Expiry | None:
    """Kiwi looks at its clock just before it replies, so one of the last moments is likeliest."""
    return Expiry(possible[-2:][0], is_relative=False) if possible else None


async def exists(db: Database, key: bytes) -> bool:
    """Kiwi's EXISTS and TYPE take a failed read for an absent key."""
    return await time_left(db, key) != ABSENT


async def outlast(db: Database, keys: Iterable[bytes], *, steps: int) -> None:
    """Waits for the end of each key that would expire during so many steps.

    Redis stops its clock for a command or a transaction. Otherwise a later step could make the key
    anew, with half of its data and no expiry.
    """
    await _outlast(db, await together(time_left(db, key) for key in keys), steps)


async def _outlast(db: Database, lefts: Sequence[int], steps: int) -> bool:
    """Whether it had to wait."""
    margin = min(steps * _STEP_MILLISECONDS, _LONGEST_WAIT_MILLISECONDS)
    first_kept = min((left for left in lefts if left > margin), default=math.inf)
    db.valid_until = time.monotonic() + (first_kept - _STEP_MILLISECONDS) / 1000
    longest = max((left for left in lefts if left <= margin), default=ABSENT)
    if longest >= 0:
        await asyncio.sleep((longest + 2) / 1000)
    return longest >= 0


@asynccontextmanager
async def postponed(db: Database, key: bytes) -> AsyncIterator[None]:
    """For more steps than it would be fair to wait out."""
    end = same_as(await moments(db, key))
    if end is None or end.moment > now() + _POSTPONEMENT_MILLISECONDS:
        yield
        return
    await apply(db, key, Expiry(end.moment + _POSTPONEMENT_MILLISECONDS, is_relative=False))
    yield
    await apply(db, key, end)


async def look(db: Database, key: bytes, read: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """A read that still holds for the write that follows it."""
    calls: list[Coroutine[Any, Any, Any]] = [read(), time_left(db, key)]
    seen, left = await together(calls)
    if await _outlast(db, [left], steps=2) or (left == ABSENT and _has_any(seen)):
        return await read()
    return cast(Result, seen)


def _has_any(seen: object) -> bool:
    return any(one is not None for one in seen) if isinstance(seen, list) else seen is not None


async def delete(db: Database, key: bytes) -> bytes:
    """Kiwi's DEL answers 0 when its write fails. Needs the key to itself."""
    reply = await db.write(b"DEL", key)
    if reply == resp.ZERO and await exists(db, key):
        raise Fault("the engine failed to delete a key")
    return reply


async def apply(db: Database, key: bytes, expiry: Expiry) -> bytes:
    """Kiwi ignores or refuses some times that have passed. It takes the first one of 1970."""
    if expiry.is_relative and expiry.milliseconds > 0:
        return await db.write(b"PEXPIRE", key, b"%d" % expiry.milliseconds)
    moment, known = 1 if expiry.is_relative else max(expiry.milliseconds, 1), db.context.expiries
    if len(known) >= _REMEMBERED_EXPIRIES:
        known.clear()
    known[hash(key)] = moment
    return await db.write(b"PEXPIREAT", key, b"%d" % moment)


def expire(unit: int, *, is_relative: bool) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, key: bytes, amount: bytes, *options: bytes) -> bytes:
        flags = _conditions(options)
        expiry = parse(db, amount, unit, is_relative=is_relative, least=numbers.INTEGERS.start)
        if flags:
            await db.lock(Mode.EXCLUSIVE)
            if not await _allows(db, key, flags, expiry):
                return resp.ZERO
        return await apply(db, key, expiry)

    return run


def _conditions(options: Iterable[bytes]) -> set[bytes]:
    flags = set()
    for option in options:
        if option.upper() not in (b"NX", b"XX", b"GT", b"LT"):
            raise Rejection(b"ERR Unsupported option " + option.partition(b"\0")[0])
        flags.add(option.upper())
    if b"NX" in flags and len(flags) > 1:
        raise Rejection("ERR NX and XX, GT or LT options at the same time are not compatible")
    if {b"GT", b"LT"} <= flags:
        raise Rejection("ERR GT and LT options at the same time are not compatible")
    return flags


async def _allows(db: Database, key: bytes, flags: set[bytes], expiry: Expiry) -> bool:
    if not (possible := await moments(db, key)):
        return possible is not None and flags.isdisjoint((b"XX", b"GT"))
    if expiry.is_relative:
        possible = possible[-2:][:1]
    return not (
        b"NX" in flags
        or (b"GT" in flags and expiry.moment <= possible[-1])
        or (b"LT" in flags and expiry.moment >= possible[0])
    )


async def ttl(db: Database, key: bytes) -> bytes:
    """Kiwi rounds down, and Redis to the nearest."""
    left = await time_left(db, key)
    return resp.integer(left if left < 0 else (left + 500) // 1000)


async def persist(db: Database, key: bytes) -> bytes:
    """Kiwi looks and then writes, with no lock between."""
    await db.lock(Mode.EXCLUSIVE)
    return await db.write(b"PERSIST", key)
