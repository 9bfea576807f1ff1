"""Meta blocks that live in another versioned value."""

import struct

from .block import MAX_BLOCK_BYTES
from .chain import Chain
from .errors import DamagedError, TooLargeError
from .meta import DisabledMeta, MetaStore, TransportStore
from .value import VersionedValue

# A host of fixed size pads what it is given, so the block's own length goes before it.
_LENGTH = struct.Struct("<I")


class HostedTransport:
    """Keeps a block in `host`, which the caller opens and closes."""

    def __init__(self, host: VersionedValue) -> None:
        self._host = host

    def read_block(self) -> bytes | None:
        if not self._host.version:
            return None
        payload = self._host.read()
        end = _LENGTH.size + int.from_bytes(payload[: _LENGTH.size], "little")
        if end > len(payload):
            raise DamagedError(f"{self._host.name!r} holds no block. Check the host's name.")
        return payload[_LENGTH.size : end]

    def write_block(self, block: bytes) -> None:
        needed = _LENGTH.size + len(block)
        if needed > self._host.capacity:
            raise TooLargeError(
                f"The block needs {needed} bytes, and its host {self._host.name!r} holds "
                f"{self._host.capacity}. Give the host a greater size."
            )
        self._host.write(_LENGTH.pack(len(block)) + block, persist=True)
        self._host.reclaim()


class ManagedMeta:
    """Keeps the block in a second value on the same medium, named `NAME.meta`."""

    def open(self, chain: Chain, *, read_only: bool) -> MetaStore:
        host = VersionedValue(
            chain.medium,
            f"{chain.segments.name}.meta",
            max_size=_LENGTH.size + MAX_BLOCK_BYTES,
            meta=DisabledMeta(),
            read_only=read_only,
        )
        return _ManagedStore(host.open())


class _ManagedStore(TransportStore):
    def __init__(self, host: VersionedValue) -> None:
        super().__init__(HostedTransport(host))
        self._host = host

    def close(self, *, delete: bool) -> None:
        self._host.delete_on_close = delete
        self._host.close()
