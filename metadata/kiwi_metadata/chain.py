"""Records laid end to end in consecutive segments.

- A segment appears with its first record whole, and each record is flushed before the next is
  appended. So a crash can tear only the end of the last segment; any other fault is damage.
- Bytes past `tail` are not part of the chain. They are durably cut off before the next append.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from .errors import DamagedError
from .media import Medium, Segments
from .record import Address, Kind, Record, RecordCodec


class Entry(NamedTuple):
    address: Address
    record: Record


class Chain:
    def __init__(self, medium: Medium, segments: Segments, codec: RecordCodec) -> None:
        self.medium = medium
        self.segments = segments
        self._codec = codec
        self.tail = Address(0, 0)
        self._must_cut = False

    @cached_property
    def sizes(self) -> dict[int, int]:
        """Listed once, so that a reader works on one moment of a chain that is growing."""
        return self.segments.sizes()

    @property
    def start(self) -> Address:
        """Segments before a gap are reclaimed ones, whose deletion a crash undid."""
        number = max(self.sizes, default=0)
        while number - 1 in self.sizes:
            number -= 1
        return Address(number, 0)

    def bytes_from(self, segment: int) -> int:
        return sum(size for number, size in self.sizes.items() if number >= segment)

    def damaged(self, problem: str, address: Address) -> DamagedError:
        return DamagedError(
            f"The value {self.segments.label} is damaged at byte {address.offset} of segment "
            f"{address.segment}: {problem}. Restore its files from a copy."
        )

    def read(self, address: Address) -> Record | None:
        available = self.sizes.get(address.segment, 0) - address.offset
        if available <= 0:
            return None
        size = self._codec.size(memoryview(self.segments.read(*address, self._codec.header_size)))
        if not 0 < size <= available:
            return None
        return self._codec.decode(memoryview(self.segments.read(*address, size)))

    def versions(self, head: Address | None, lowest: Address) -> Iterator[Entry]:
        """Walks back from `head`."""
        address = head
        while address is not None and address >= lowest:
            record = self.read(address)
            if record is None or record.kind is not Kind.DATA:
                raise self.damaged("a version that a later record names is not there", address)
            if record.previous is not None and record.previous >= address:
                raise self.damaged("a record names a later one as its previous version", address)
            yield Entry(address, record)
            address = record.previous

    def scan(self, number: int, offset: int = 0) -> tuple[list[Entry], Address]:
        """The records of one segment from `offset` on, and where they end."""
        data = self.segments.read(number, offset, self.sizes[number] - offset)
        view = memoryview(data)
        entries: list[Entry] = []
        position = 0
        links: tuple[Address | None, ...] = ()
        while record := self._codec.decode(view[position:]):
            # A crash can extend a file over a block that still holds a record of a deleted one.
            if links and record.previous not in links:
                break
            entries.append(Entry(Address(number, offset + position), record))
            if record.kind is not Kind.META:
                links = (entries[-1].address, record.previous)
            position += self._codec.size(view[position:])
        end = Address(number, offset + position)
        if not entries:
            raise self.damaged("a record that was durable is not whole", end)
        if position < len(data) and (
            number + 1 in self.sizes or self._has_successor(data, position, entries)
        ):
            raise self.damaged("a record is not whole, and later ones follow it", end)
        return entries, end

    def _has_successor(self, data: bytes, position: int, entries: list[Entry]) -> bool:
        head = max((at for at, record in entries if record.kind is Kind.DATA), default=None)
        view = memoryview(data)
        while (position := data.find(self._codec.magic, position + 1)) != -1:
            try:
                record = self._codec.decode(view[position:])
            except DamagedError:
                continue
            # A torn payload may itself contain records, but only a successor builds on the head.
            if record and (head is None or (record.previous and record.previous >= head)):
                return True
        return False

    def resume_at(self, tail: Address) -> None:
        self.tail = tail
        last = max(self.sizes, default=0)
        self._must_cut = (last, self.sizes.get(last, 0)) > tail

    def append(self, record: Record) -> Entry:
        if self._must_cut:
            self.cut()
        data = self._codec.encode(record, self.medium.sector_size)
        address = self.tail
        if 0 < address.offset < self.medium.segment_size:
            self.segments.append(address.segment, address.offset, data)
        else:
            address = self._next_segment()
            self.segments.create(address.segment, data)
        self._extend(address.segment, address.offset + len(data))
        return Entry(address, record)

    def append_copies(self, versions: Sequence[Entry]) -> list[Entry]:
        """Starts a segment with these versions, linked to nothing before it."""
        self.cut()
        number = self._next_segment().segment
        copies: list[Entry] = []
        data = bytearray()
        for _, record in versions:
            copy = record._replace(previous=copies[-1].address if copies else None)
            copies.append(Entry(Address(number, len(data)), copy))
            data += self._codec.encode(copy, self.medium.sector_size)
        self.segments.create(number, bytes(data))
        self._extend(number, len(data))
        return copies

    def _next_segment(self) -> Address:
        return Address(self.tail.segment + 1, 0) if self.tail.offset else self.tail

    def _extend(self, number: int, size: int) -> None:
        self.sizes[number] = size
        self.tail = Address(number, size)

    def rewind(self, tail: Address) -> None:
        """Disowns everything from `tail` on, including whatever a failed append left."""
        self.tail = tail
        self._must_cut = True

    def cut(self) -> None:
        if not self._must_cut:
            return
        number, offset = self.tail
        self.sizes = self.segments.sizes()
        # Each step waits until the deletion before it is durable, even one by a failed attempt.
        # Otherwise a crash could bring back a segment without the records that it builds on.
        for later in sorted(self.sizes, reverse=True):
            if Address(later, 0) >= self.tail:
                self.segments.flush()
                self._delete(later)
        if self.sizes.get(number, 0) > offset:
            self.segments.flush()
            self.segments.truncate(number, offset)
            self.sizes[number] = offset
        self.segments.flush(number if offset else None)
        self._must_cut = False

    def delete_below(self, segment: int) -> None:
        for number in sorted(self.sizes):
            if number < segment:
                self._delete(number)

    def delete_all(self) -> None:
        self.sizes = self.segments.sizes()
        for number in sorted(self.sizes):
            self._delete(number)
            self.segments.flush()

    def _delete(self, number: int) -> None:
        self.segments.delete(number)
        del self.sizes[number]
