"""Vector sets. The replies are Kiwi's own, with the types that it gives them in RESP3."""

from collections.abc import Awaitable, Callable

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.execution.database import Database


def yes_or_no(name: bytes) -> Callable[..., Awaitable[bytes]]:
    async def run(db: Database, *words: bytes) -> bytes:
        reply = await (db.write if db.request.command.is_write else db.read)(name, *words)
        if db.protocol == 2:
            return reply
        return b"#f\r\n" if reply == resp.ZERO else b"#t\r\n"

    return run


async def vemb(db: Database, *words: bytes) -> bytes:
    if (values := await db.fetch(b"VEMB", *words)) is None:
        return resp.null(db.protocol)
    return resp.array([resp.double(value, db.protocol) for value in values])


async def vinfo(db: Database, key: bytes) -> bytes:
    head, _, fields = (await db.read(b"VINFO", key)).partition(b"\r\n")
    if not fields:
        return resp.null_array(db.protocol)
    return resp.map_header(int(head[1:]) // 2, db.protocol) + fields


async def vsim(db: Database, key: bytes, kind: bytes, query: bytes, *words: bytes) -> bytes:
    reply = await db.read(b"VSIM", key, kind, query, *words)
    if (
        db.protocol == 2
        or reply == resp.EMPTY_ARRAY
        or b"WITHSCORES" not in map(bytes.upper, words)
    ):
        return reply
    found = resp.decode(reply)
    scores = (resp.double(score, 3) for score in found[1::2])
    return resp.mapping(dict(zip(found[::2], scores, strict=True)), 3)
