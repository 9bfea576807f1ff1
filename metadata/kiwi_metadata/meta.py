"""Meta policies: where a value keeps its meta block."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Protocol

from .block import MetaBlock
from .chain import Chain
from .errors import DamagedError
from .record import Address, Kind, Record


class MetaTransport(Protocol):
    def read_block(self) -> bytes | None:
        """The last block written, at its exact length."""

    def write_block(self, block: bytes) -> None:
        """Durable on return. A crash leaves this block or the one before it."""


class MetaStore(ABC):
    """One open value's place for its meta block."""

    # Whether cutting the chain back also takes back the blocks written since.
    is_in_chain = False

    @abstractmethod
    def load(self) -> MetaBlock | None: ...

    @abstractmethod
    def store(self, block: MetaBlock) -> None: ...

    def close(self, *, delete: bool) -> None:  # noqa: B027
        """Most stores hold nothing of their own."""


class MetaPolicy(Protocol):
    def open(self, chain: Chain, *, read_only: bool) -> MetaStore | None: ...


class DisabledMeta:
    def open(self, chain: Chain, *, read_only: bool) -> None:
        return None


class TransportMeta:
    """Keeps the block in a transport or, without one, in records of the chain itself."""

    def __init__(self, transport: MetaTransport | None = None) -> None:
        self._transport = transport

    def open(self, chain: Chain, *, read_only: bool) -> MetaStore:
        return _InChainStore(chain) if self._transport is None else TransportStore(self._transport)


class TransportStore(MetaStore):
    def __init__(self, transport: MetaTransport) -> None:
        self._transport = transport

    def load(self) -> MetaBlock | None:
        data = self._transport.read_block()
        return MetaBlock.decode(data) if data else None

    def store(self, block: MetaBlock) -> None:
        self._transport.write_block(block.encode())

    def close(self, *, delete: bool) -> None:
        if delete:
            self._transport.write_block(b"")


class _InChainStore(MetaStore):
    is_in_chain = True

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def load(self) -> MetaBlock | None:
        last = max(self._chain.sizes, default=0)
        if record := self._in_last_sector(last):
            return MetaBlock.decode(record.payload)
        # A block follows every change, so a crash leaves at most one new segment without one.
        for number in (last, last - 1):
            if number in self._chain.sizes:
                entries, _ = self._chain.scan(number)
                for _, record in reversed(entries):
                    if record.kind is Kind.META:
                        return MetaBlock.decode(record.payload)
        return None

    def _in_last_sector(self, number: int) -> Record | None:
        """Where the block is unless a crash intervened."""
        offset = self._chain.sizes.get(number, 0) - self._chain.medium.sector_size
        with suppress(DamagedError):
            record = self._chain.read(Address(number, offset)) if offset > 0 else None
            if record and record.kind is Kind.META and record.previous:
                head = record.previous
                # Only stepping to it from a known record shows that it is not inside a payload.
                if head.segment == number and head.offset < offset:
                    entries, _ = self._chain.scan(*head)
                    return record if entries[-1].address.offset == offset else None
        return None

    def store(self, block: MetaBlock) -> None:
        self._chain.append(Record(Kind.META, 0, block.highest, block.encode()))
