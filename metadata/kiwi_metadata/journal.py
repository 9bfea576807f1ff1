"""The durable side of a value: what each operation appends, and in which order.

Every change is at most one data record and then a meta block, each flushed.

- The chain alone decides the value. A prepare appends a record flagged as prepared, which never
  counts; confirming appends it again without the flag, and that flush is the commit.
- A change starts only from a settled medium: no disowned bytes, and a block that is current.
  So recovery meets at most one unfinished change.
- A change that fails is undone, and the fields here advance only when it has succeeded.

The caller serialises all calls.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .block import MetaBlock
from .chain import Chain, Entry
from .errors import InDoubtError, UsageError, storage_error, storage_errors
from .guard import ReaderGuard
from .meta import MetaStore
from .record import Address, Kind, Record
from .recovery import Recovered

# Dead bytes that share a segment with live ones are left until copying is worth its flushes.
RECLAIM_SLACK_BYTES = 64 << 10


class Prepared(NamedTuple):
    sequence: int
    entry: Entry | None  # None if the content was durable already.
    undo_to: Address


class Journal:
    def __init__(
        self, chain: Chain, meta: MetaStore | None, recovered: Recovered, keep: int
    ) -> None:
        self.chain = chain
        self.meta = meta
        self.versions = deque(recovered.versions, maxlen=keep)
        self.lowest = recovered.lowest
        self.last_committed = recovered.last_committed
        self.opaque = recovered.block.opaque
        self.registered_opaque: bytes | None = None
        self.prepared: Prepared | None = None
        self._retired: deque[tuple[int, int]] = deque()  # A guard's moment and a segment number.
        self._is_in_doubt = False
        chain.resume_at(recovered.tail)
        if recovered.decided:
            self.prepared = Prepared(self.last_committed, recovered.decided, recovered.tail)
            self.last_committed = recovered.block.last_committed
        self._is_block_stale = self._block()._replace(lowest=None) != recovered.block._replace(
            lowest=None
        )

    @property
    def head(self) -> Address | None:
        return self.versions[-1].address if self.versions else None

    @property
    def highest(self) -> Address | None:
        return self.prepared.entry.address if self.prepared and self.prepared.entry else self.head

    @property
    def last_prepared(self) -> int:
        return self.prepared.sequence if self.prepared else self.last_committed

    def persist(self, version: int, payload: bytes) -> None:
        if record := self._record(Kind.DATA, version, payload):
            self._commit(record, self.last_committed)
        else:
            self.settle_doubt()

    def prepare(self, sequence: int, version: int, payload: bytes) -> None:
        record = self._record(Kind.PREPARED, version, payload)
        self.settle()
        undo_to = self.chain.tail
        entries = self._change(
            lambda: [self.chain.append(record)] if record else [],
            lambda block: block._replace(last_prepared=sequence),
        )
        self.prepared = Prepared(sequence, entries[0] if entries else None, undo_to)

    def confirm(self, prepared: Prepared) -> None:
        record = prepared.entry.record._replace(kind=Kind.DATA) if prepared.entry else None
        self._commit(record, prepared.sequence)
        self.prepared = None

    def confirm_in_memory(self, prepared: Prepared) -> None:
        self.versions.extend([prepared.entry] if prepared.entry else [])
        self.lowest = self.lowest or self.head
        self.last_committed = prepared.sequence
        self.prepared = None

    def abort(self, prepared: Prepared) -> None:
        """Takes effect here at once, and on the medium with `settle`."""
        self.prepared = self.registered_opaque = None
        self.chain.rewind(prepared.undo_to)
        self._is_block_stale |= self._has_outside_block()
        self._is_in_doubt = True

    def settle_doubt(self) -> None:
        if self._is_in_doubt:
            self.settle()

    def settle(self) -> None:
        with storage_errors(f"Cannot write {self.chain.segments.label}"):
            # An outside block goes first, so that it never names a record that has been cut off.
            if self.meta and self._is_block_stale:
                tail = self.chain.tail
                try:
                    self.meta.store(self._block())
                except BaseException:
                    if self.meta.is_in_chain:
                        self.chain.rewind(tail)
                        with suppress(OSError):  # Then the next append cuts first.
                            self.chain.cut()
                    raise
            self._is_block_stale = False
            self.chain.cut()
        self._is_in_doubt = False

    def reclaim(self, guard: ReaderGuard) -> None:
        if not self.versions:
            return
        self.lowest = self.versions[0].address
        # Deleting comes first because it needs no space.
        self._free_below(self.lowest.segment, guard)
        sector_size = self.chain.medium.sector_size
        live = sum(len(record.payload) + sector_size for _, record in self.versions)
        dead = self.chain.bytes_from(self.lowest.segment) - live
        if self.prepared is None and dead > max(live, RECLAIM_SLACK_BYTES):
            self.settle()
            copies = self._change(
                lambda: self.chain.append_copies(self.versions),
                lambda block: block._replace(lowest=Address(self.chain.tail.segment, 0)),
            )
            self.versions.clear()
            self.versions.extend(copies)
            self.lowest = copies[0].address
            # Written twice, because the earlier blocks will be no fallback for a damaged one.
            self._is_block_stale = True
            self._free_below(self.lowest.segment, guard)

    def _free_below(self, segment: int, guard: ReaderGuard) -> None:
        if min(self.chain.sizes) >= segment:
            return
        self.settle()
        if not self._retired or self._retired[-1][1] < segment:
            self._retired.append((guard.moment(), segment))
        while self._retired and not guard.has_readers_from(self._retired[0][0]):
            self.chain.delete_below(self._retired.popleft()[1])

    def _record(self, kind: Kind, version: int, payload: bytes) -> Record | None:
        if not self.versions:
            return Record(kind, version, None, payload)
        address, record = self.versions[-1]
        return None if record.payload == payload else Record(kind, version, address, payload)

    def _commit(self, record: Record | None, sequence: int) -> None:
        if self._is_block_stale or self._is_in_doubt:
            self.settle()
        opaque = self.opaque if self.registered_opaque is None else self.registered_opaque
        self.versions += self._change(
            lambda: [self.chain.append(record)] if record else [],
            lambda block: MetaBlock(block.highest, block.lowest, sequence, sequence, opaque),
        )
        self.lowest = self.lowest or self.head
        self.last_committed = sequence
        self.opaque, self.registered_opaque = opaque, None

    def _change(
        self, append: Callable[[], list[Entry]], amend: Callable[[MetaBlock], MetaBlock]
    ) -> list[Entry]:
        tail = self.chain.tail
        entries = None
        try:
            entries = append()
            if self.meta:
                highest = entries[-1].address if entries else self.highest
                block = self._block()._replace(highest=highest, lowest=self.lowest or highest)
                self.meta.store(amend(block))
        except BaseException as error:
            self.chain.rewind(tail)
            self._is_in_doubt = True
            self._undo(error, has_appended=entries is not None)
            raise
        return entries

    def _undo(self, error: BaseException, *, has_appended: bool) -> None:
        # A transport that refused the block, as too large for instance, still has the one before.
        was_refused = isinstance(error, UsageError)
        self._is_block_stale = has_appended and self._has_outside_block() and not was_refused
        message = f"Cannot write {self.chain.segments.label}"
        try:
            self.settle()
        except Exception:  # A supplied transport may raise anything.
            if isinstance(error, Exception if has_appended else OSError):
                message += ", nor take the attempt back"
                raise storage_error(error, message, InDoubtError) from error
        if isinstance(error, OSError):
            raise storage_error(error, message) from error

    def _has_outside_block(self) -> bool:
        return self.meta is not None and not self.meta.is_in_chain

    def _block(self) -> MetaBlock:
        return MetaBlock(
            self.highest, self.lowest, self.last_committed, self.last_prepared, self.opaque
        )
