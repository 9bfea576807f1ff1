"""Commands for keys of any type."""

from itertools import chain

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.commands.paging import singly, total
from kiwi_sidecar.router.errors import SYNTAX, WRONG_TYPE, Fault, Rejection, Rerouted
from kiwi_sidecar.router.execution.database import Database, together
from kiwi_sidecar.router.execution.locks import Mode


async def delete(db: Database, *keys: bytes) -> bytes:
    """Kiwi counts a key that it failed to delete as absent."""
    if len(distinct := singly(dict.fromkeys(keys))) == 1:
        await db.lock(Mode.WRITE)
        reply, left = await together([db.write(b"DEL", keys[0]), db.read(b"PTTL", keys[0])])
        if reply != resp.ZERO or int(left[1:]) == expiry.ABSENT:
            return reply
        db.writes = 0  # it changed nothing. Either it failed, or somebody has just set the key
        await db.lock(Mode.EXCLUSIVE)
        return await expiry.delete(db, keys[0])
    await db.lock(Mode.EXCLUSIVE)
    replies = await db.each_engine(
        distinct, lambda share, is_valid: db.write(b"DEL", *chain(*share), is_valid=is_valid)
    )
    if (deleted := total(replies)) != resp.integer(len(distinct)):
        left_over = await db.each_engine(
            distinct, lambda share, is_valid: db.read(b"EXISTS", *chain(*share), is_valid=is_valid)
        )
        if total(left_over) != resp.ZERO:
            raise Fault("the engine failed to delete a key")
    return deleted


async def exists(db: Database, *keys: bytes) -> bytes:
    if len(keys) > 1:
        await db.lock(Mode.STABLE)
    return resp.integer(sum(await together(expiry.exists(db, key) for key in keys)))


async def type_(db: Database, key: bytes) -> bytes:
    """Kiwi gives `none` for a key that it failed to read. PTTL shows the failure."""
    await db.lock(Mode.READ)
    return (await together([db.read(b"TYPE", key), db.read(b"PTTL", key)]))[0]


async def has_type(db: Database, key: bytes, name: bytes) -> bool:
    """False if it is absent. Another type is refused."""
    if (found := (await type_(db, key))[1:-2]) not in (name, b"none"):
        raise Rejection(WRONG_TYPE)
    return found == name


async def flush(db: Database, *words: bytes) -> bytes:
    if [word.upper() for word in words] not in ([], [b"SYNC"], [b"ASYNC"]):
        raise Rejection(SYNTAX)
    await db.lock(Mode.EXCLUSIVE)
    try:
        await _flush_each_engine(db)
    finally:
        if db.writes:
            db.context.watches.touch_stored()
            db.context.key_count = None
    return resp.OK


async def _flush_each_engine(db: Database) -> None:
    engines, slot_map = db.context.engines, db.context.engines.slot_map
    try:
        await together(
            db.write(b"FLUSHALL", place=number, is_valid=lambda: engines.slot_map == slot_map)
            for number in engines.owners
        )
    except Rerouted:
        await _flush_each_engine(db)
