"""Meta policies: where a value keeps its meta block."""

from abc import ABC, abstractmethod
from typing import Protocol

from .block import MetaBlock
from .chain import Chain
from .record import Kind, Record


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
        # A block follows every change, so a crash leaves at most one new segment without one.
        last = max(self._chain.sizes, default=0)
        for number in (last, last - 1):
            if number in self._chain.sizes:
                entries, _ = self._chain.scan(number)
                for _, record in reversed(entries):
                    if record.kind is Kind.META:
                        return MetaBlock.decode(record.payload)
        return None

    def store(self, block: MetaBlock) -> None:
        self._chain.append(Record(Kind.META, 0, block.highest, block.encode()))
