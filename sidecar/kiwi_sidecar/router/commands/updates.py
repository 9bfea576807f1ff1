"""Changes of one value that the router works out itself: it reads, computes and writes.

That takes two steps, so a lock on the key would allow a busy counter some forty changes a second.
Here changes of different fields or members run side by side. Those of the same one queue, and the
first in the queue makes all that have gathered, with one read and one write.
"""

from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kiwi_sidecar.router.commands import expiry
from kiwi_sidecar.router.errors import NotRun, Rejection, StartAgain, unknown_outcome
from kiwi_sidecar.router.execution.database import Database
from kiwi_sidecar.router.execution.locks import Mode

Value = TypeVar("Value")

_PENDING = unknown_outcome("a write that carried it did not succeed")


@dataclass(eq=False)
class _Change(Generic[Value]):
    apply: Callable[[Value], tuple[Value, bytes]]
    reply: bytes | None = None  # until somebody takes it from the queue
    is_awaited: bool = True


async def update(
    db: Database,
    key: bytes,
    part: Hashable,
    *,
    load: Callable[[], Coroutine[Any, Any, Value]],
    apply: Callable[[Value], tuple[Value, bytes]],
    store: Callable[[Value, Value], Awaitable[object]],
) -> bytes:
    """`apply` gives the new value and the reply. `store` gets the old value and the new.

    All updates with the same `part` must load and store alike.
    """
    await db.lock(Mode.UPDATE)
    cell, queues, mine = (key, part), db.context.updates, _Change(apply)
    queues.setdefault(cell, []).append(mine)
    try:
        if not db.job.needs_no_locks:
            try:
                await db.job.acquire({cell: Mode.EXCLUSIVE})
            except NotRun:
                if mine.reply is None:
                    raise
        while mine.reply is None:
            old = await expiry.look(db, key, load)
            changes = queues.pop(cell)
            try:
                await _make_all(changes, old, store)
            except (Rejection, StartAgain) as error:
                if db.writes:
                    raise
                queues[cell] = [one for one in changes if one.is_awaited] + queues.get(cell, [])
                for change in changes:
                    change.reply = None
                if isinstance(error, Rejection):  # it may be ours alone
                    raise
    finally:
        mine.is_awaited = False
        if mine.reply is None:
            queues[cell].remove(mine)
            if not queues[cell]:
                del queues[cell]
    assert mine.reply is not None
    return mine.reply


async def _make_all(
    changes: list[_Change[Value]], old: Value, store: Callable[[Value, Value], Awaitable[object]]
) -> None:
    new, replies = old, []
    for change in changes:
        change.reply = _PENDING
    for change in changes:
        try:
            new, reply = change.apply(new)
        except Rejection as rejection:
            reply = rejection.reply
        replies.append(reply)
    if new is not old:
        await store(old, new)
    for change, reply in zip(changes, replies, strict=True):
        change.reply = reply
