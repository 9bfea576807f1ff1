"""Finds a chain's head, and decides the fate of a prepare that was in progress. It only reads."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from .block import MetaBlock
from .chain import Chain, Entry
from .errors import DamagedError, ScanLimitError, UsageError
from .meta import MetaStore
from .record import Address, Kind


class Hints(NamedTuple):
    """What a coordinator knows of a value."""

    head: Address | None = None  # The value's `highest_address` as of a commit or a persist.
    last_committed: int = 0


class Recovered(NamedTuple):
    versions: list[Entry]  # Oldest first.
    lowest: Address | None
    tail: Address
    block: MetaBlock  # As it was found, which may be one step behind the chain.
    last_committed: int
    decided: Entry | None  # Prepared, and committed by the coordinator, but not yet confirmed.


class Recovery:
    def __init__(self, *, scan_limit: int = 64_000_000) -> None:
        self._scan_limit = scan_limit

    def recover(self, chain: Chain, meta: MetaStore | None, hints: Hints, keep: int) -> Recovered:
        block = (meta.load() if meta else None) or MetaBlock()
        start = chain.start
        newest, tail = self._find_head(chain, block, hints)
        head = newest.address if newest else None
        last_committed = max(block.last_committed, hints.last_committed)
        decided = None
        if newest and newest.record.kind is Kind.PREPARED:
            head = newest.record.previous
            if _is_decided(newest, block, hints, has_meta=meta is not None):
                decided = newest
            else:
                tail = newest.address
        elif head != block.highest and _names_prepared_record(chain, block):
            # The record that confirms the prepare is durable, and its block was still to come.
            last_committed = max(last_committed, block.last_prepared)
        if head is None:
            if start.segment:
                raise chain.damaged("the segments that held its versions are missing", start)
            return Recovered([], None, tail, block, last_committed, decided)
        lowest = min(head, max(start, block.lowest or start))
        walk = chain.versions(head, lowest)
        versions = [next(walk)]
        with suppress(DamagedError):  # The head is good without its predecessors.
            versions.extend(islice(walk, keep - 1))
        return Recovered(versions[::-1], lowest, tail, block, last_committed, decided)

    def _find_head(
        self, chain: Chain, block: MetaBlock, hints: Hints
    ) -> tuple[Entry | None, Address]:
        """The data record at the highest address, and the end of the chain."""
        start = chain.start
        anchors = [block.highest] if block.highest else []
        if hints.head and hints.head >= start:  # A lower one has been reclaimed since.
            anchors.append(hints.head)
        if anchors:
            origin = max(anchors)
            if origin < start or origin.offset >= chain.sizes.get(origin.segment, 0):
                raise chain.damaged("a record that was durable is missing", origin)
        else:
            origin = start
            if chain.bytes_from(start.segment) > self._scan_limit:
                raise ScanLimitError(
                    f"{chain.segments.label} has no meta block and is longer than the "
                    f"{self._scan_limit} bytes that a scan reads. Open it with a head hint or a "
                    "greater scan limit, and reclaim it."
                )
        # A hint or a block may lag behind the chain, so what follows it is always read.
        newest, end = None, origin
        number, offset = origin
        while number in chain.sizes:
            entries, end = chain.scan(number, offset)
            newest = next((e for e in reversed(entries) if e.record.kind is not Kind.META), newest)
            number, offset = number + 1, 0
        if anchors and newest is None:
            raise chain.damaged("the head that was named is not a version", origin)
        return newest, end


def _is_decided(prepared: Entry, block: MetaBlock, hints: Hints, *, has_meta: bool) -> bool:
    if block.highest == prepared.address:
        return block.last_committed < block.last_prepared <= hints.last_committed
    if hints.last_committed and hints.head is None and not has_meta:
        raise UsageError(
            "A prepare was in progress, and without a meta block its sequence is unknown. "
            "Add the head address as of the last commit to the hints."
        )
    return hints.last_committed > block.last_committed and hints.head == prepared.address


def _names_prepared_record(chain: Chain, block: MetaBlock) -> bool:
    record = chain.read(block.highest) if block.highest else None
    return record is not None and record.kind is Kind.PREPARED
