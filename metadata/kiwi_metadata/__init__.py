"""One value that survives restarts, kept as an append-only chain of versions.

    value = VersionedValue(directory, "state", max_size=1 << 20, persistence=SyncPersistence())
    with value:                               # or value.open() ... value.close()
        value.write(b"one")                   # durable on return; no effect if it raises
        sequence = value.last_committed + 1
        value.prepare(sequence, b"two")       # durable, but rolled back by a restart
        value.confirm_committed(sequence)     # or value.abort(sequence)
        value.reclaim()                       # cheap when there is nothing to free

    with VersionedValue(directory, "state", max_size=1 << 20, read_only=True) as value:
        value.read()

The first argument is a `Path`, `local:///path`, `memory:` or `s3://bucket/prefix`.

- Where nothing was ever stored, `version` is 0 and `read` raises `NoValueError`. Files that hold
  no trustworthy value make `open` raise `DamagedError`, or its subclass `UnknownFormatError`.
- A reader takes no lock, changes nothing, and never shows an unconfirmed prepare. It is a
  snapshot: open another to see later writes.
- A writer holds a lock until it closes or its process ends; a second gets `LockedError`. Opening
  makes the directory and the lock file and changes nothing else. With `create=False` it raises
  `NoValueError` instead, and makes neither, where nothing is stored.
- A full disk or a failed flush raises `StorageError` (an `OSError`). The call had no effect and
  the value stays usable. If even the undoing failed, the error is an `InDoubtError`: a restart
  may show either outcome, until a later persist or `abort` succeeds. `reclaim` can raise these
  too, which does not affect the writes before it.

Every error is a `MetadataError`. `docs/metadata.md` has the byte format and the whole API.
"""

from .block import MetaBlock
from .errors import (
    DamagedError,
    InDoubtError,
    LockedError,
    MetadataError,
    NoValueError,
    ScanLimitError,
    StorageError,
    TooLargeError,
    UnknownFormatError,
    UsageError,
)
from .guard import ReaderGuard
from .hosting import HostedTransport, ManagedMeta
from .media import Medium, S3Medium, Segments, medium_at, s3_pages
from .meta import DisabledMeta, MetaPolicy, MetaStore, MetaTransport, TransportMeta
from .persistence import AsyncPersistence, NoPersistence, Persistence, SyncPersistence
from .record import Address, Kind, Record, RecordCodec
from .recovery import Hints, Recovered, Recovery
from .transactions import TransactionLog
from .value import Version, VersionedValue

__all__ = [
    "Address",
    "AsyncPersistence",
    "DamagedError",
    "DisabledMeta",
    "Hints",
    "HostedTransport",
    "InDoubtError",
    "Kind",
    "LockedError",
    "ManagedMeta",
    "Medium",
    "MetaBlock",
    "MetaPolicy",
    "MetaStore",
    "MetaTransport",
    "MetadataError",
    "NoPersistence",
    "NoValueError",
    "Persistence",
    "ReaderGuard",
    "Record",
    "RecordCodec",
    "Recovered",
    "Recovery",
    "S3Medium",
    "ScanLimitError",
    "Segments",
    "StorageError",
    "SyncPersistence",
    "TooLargeError",
    "TransactionLog",
    "TransportMeta",
    "UnknownFormatError",
    "UsageError",
    "Version",
    "VersionedValue",
    "medium_at",
    "s3_pages",
]
