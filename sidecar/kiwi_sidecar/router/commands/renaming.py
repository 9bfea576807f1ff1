"""RENAME, as a copy and then a deletion. A kill leaves the old key whole."""

from collections.abc import Awaitable, Callable

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.commands import expiry, keys, strings
from kiwi_sidecar.router.commands.collections import hashes, sets, zsets
from kiwi_sidecar.router.commands.paging import collect, pages_by_index, singly, write_all
from kiwi_sidecar.router.errors import Rejection, StartAgain
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.locks import Mode

Writer = Callable[[bytes], Awaitable[object]]


async def _copy_of(db: Database, key: bytes, type_reply: bytes) -> Writer:
    """Reads a collection, and returns what writes it under a name that is absent."""
    if type_reply == b"+hash\r\n":
        words = await collect(db, hashes.pages(db, key))
        pairs = list(zip(words[::2], words[1::2], strict=True))
        return lambda name: write_all(db, b"HMSET", name, pairs)
    if type_reply == b"+list\r\n":
        whole = [b"LRANGE", key, b"0", b"-1"]
        elements = await collect(db, pages_by_index(db, whole, b"LLEN", is_suspect=False))
        return lambda name: write_all(db, b"RPUSH", name, singly(elements))
    if type_reply == b"+set\r\n":
        members = await collect(db, sets.member_pages(db, key))
        return lambda name: sets.add(db, name, members)
    if type_reply == b"+zset\r\n":
        scores = await zsets.scores_of(db, key, is_set=False)
        return lambda name: zsets.add(db, name, scores)
    raise Rejection("ERR a vector set cannot be renamed")


async def rename(db: Database, key: bytes, name: bytes) -> bytes:
    await _rename(db, key, name, may_replace=True)
    return resp.OK


async def renamenx(db: Database, key: bytes, name: bytes) -> bytes:
    return resp.integer(await _rename(db, key, name, may_replace=False))


async def _rename(db: Database, key: bytes, name: bytes, *, may_replace: bool) -> bool:
    await db.lock(Mode.EXCLUSIVE)
    if (type_reply := await keys.type_(db, key)) == b"+none\r\n":
        raise Rejection("ERR no such key")
    if key == name or (not may_replace and await expiry.exists(db, name)):
        return False
    value = await strings.value_of(db, key) if type_reply == b"+string\r\n" else None
    write = None if type_reply == b"+string\r\n" else await _copy_of(db, key, type_reply)
    if (ends := await expiry.moments(db, key)) is None:
        raise StartAgain
    lifetime = expiry.same_as(ends)
    if write:
        await expiry.delete(db, name)
        await write(name)
        if lifetime:
            await expiry.apply(db, name, lifetime)
    else:
        assert value is not None
        await strings.store(db, name, value, lifetime)
    await expiry.delete(db, key)
    return True
