"""Strings as rows of bits. Kiwi settles the ends of a range unlike Redis, so we settle them."""

import operator
from collections.abc import Sequence

from kiwi_sidecar.router import numbers, resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.commands.strings import LONGEST_STRING_BYTES, offsets, value_of
from kiwi_sidecar.router.errors import SYNTAX, Rejection
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode

_BAD_OFFSET = "ERR bit offset is not an integer or out of range"
_OPERATORS = {b"AND": operator.and_, b"OR": operator.or_, b"XOR": operator.xor}


def _check_offset(text: bytes) -> None:
    if numbers.integer(text, _BAD_OFFSET) not in range(8 * LONGEST_STRING_BYTES):
        raise Rejection(_BAD_OFFSET)


async def getbit(db: Database, key: bytes, offset: bytes) -> bytes:
    _check_offset(offset)
    return await db.read(b"GETBIT", key, offset)


async def setbit(db: Database, key: bytes, offset: bytes, bit: bytes) -> bytes:
    _check_offset(offset)
    if bit not in (b"0", b"1"):
        raise Rejection("ERR bit is not an integer or out of range")
    return await db.write(b"SETBIT", key, offset, bit)


def _range(words: Sequence[bytes]) -> tuple[int, int, int]:
    """Its start and its end, and the bits in their unit."""
    if len(words) > 3:
        raise Rejection(SYNTAX)
    start = numbers.integer(words[0]) if words else 0
    if (unit := words[2].upper() if words[2:] else b"BYTE") not in (b"BIT", b"BYTE"):
        raise Rejection(SYNTAX)
    return start, numbers.integer(words[1]) if words[1:] else -1, 1 if unit == b"BIT" else 8


async def bitcount(db: Database, key: bytes, *words: bytes) -> bytes:
    start, stop, unit = _range(words)
    if not words:
        return await db.read(b"BITCOUNT", key)
    await db.lock(Mode.STABLE)
    length = await expiry.look(db, key, lambda: db.fetch(b"STRLEN", key))
    if not (chosen := offsets(start, stop, length * 8 // unit)):
        return resp.ZERO
    first, before = divmod(chosen.start * unit, 8)
    last, within = divmod(chosen.stop * unit - 1, 8)
    ends = [b"%d" % first, b"%d" % last]
    calls = [db.fetch(b"BITCOUNT", key, *ends)]
    count, head, tail = await together(calls + [db.fetch(b"GETRANGE", key, at, at) for at in ends])
    outside = int.from_bytes(head) >> (8 - before), int.from_bytes(tail) & (0x7F >> within)
    return resp.integer(count - sum(map(int.bit_count, outside)))


async def bitpos(db: Database, key: bytes, bit: bytes, *words: bytes) -> bytes:
    if numbers.integer(bit) not in (0, 1):
        raise Rejection("ERR The bit argument must be 1 or 0.")
    start, stop, unit = _range(words)
    await db.lock(Mode.STABLE)
    length = await expiry.look(db, key, lambda: db.fetch(b"STRLEN", key))
    if not length and bit == b"0" and not await expiry.exists(db, key):
        return resp.ZERO
    units = length * 8 // unit
    if not (chosen := numbers.span(start, max(stop, -units), units)):
        return resp.integer(-1)
    first, last = chosen.start * unit, chosen.stop * unit - 1
    found = await db.fetch(b"BITPOS", key, bit, b"%d" % first, b"%d" % last, b"BIT")
    # Kiwi answers 0 when it finds no clear bit.
    if bit == b"0" and found <= 0 and (first or await db.fetch(b"GETBIT", key, b"0")):
        return resp.integer(-1 if words[1:] else last + 1)
    return resp.integer(found)


async def bitop(db: Database, name: bytes, destination: bytes, *keys: bytes) -> bytes:
    """Kiwi takes only keys of one instance, and stores an empty result where Redis deletes."""
    if (name := name.upper()) not in (b"NOT", *_OPERATORS):
        raise Rejection(SYNTAX)
    if name == b"NOT" and len(keys) > 1:
        raise Rejection("ERR BITOP NOT must be called with a single source key.")
    await db.lock(Mode.EXCLUSIVE)
    result, length = None, 0
    for key in keys:
        value = await value_of(db, key) or b""
        length, number = max(length, len(value)), int.from_bytes(value, "little")
        result = number if result is None else _OPERATORS[name](result, number)
        db.let_go()
        db.keep(length)
    assert result is not None
    if name == b"NOT":
        result ^= (1 << 8 * length) - 1
    if length:
        await db.write(b"SET", destination, result.to_bytes(length, "little"))
    else:
        await expiry.delete(db, destination)
    return resp.integer(length)
