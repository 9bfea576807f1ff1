"""What the metadata records about each instance, and keeping that up to date."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from kiwi_sidecar import durable
from kiwi_sidecar.kiwi.manifests import InstanceManifest
from kiwi_sidecar.rocks.files import is_locked, list_wals
from kiwi_sidecar.rocks.manifest import current_manifest, read_last_sequence, read_manifest
from kiwi_sidecar.topology.state import InstanceRecord, StoreState
from kiwi_sidecar.volume import wals
from kiwi_sidecar.volume.store import Store

# While an engine serves. Its WALs are synced far more often; this only limits what the gate knows.
RECORD_INTERVAL_SECONDS = 5.0
_FIRST_LOOK_BATCHES = 100_000

_Place = tuple[str, str]


def describe_instance(volume: Path, path: str) -> InstanceRecord:
    """For an instance that is closed and synced."""
    directory = volume / path
    manifest, database = InstanceManifest.read(directory), read_manifest(directory)
    return InstanceRecord(
        path=path,
        rocksdb_id=database.database_id,
        instance_uuid=manifest.instance_uuid,
        storage_incarnation=manifest.storage_incarnation,
        durable_sequence=max(database.last_sequence, wals.last_written(_wal_sizes(directory))),
    )


def last_sequence(directory: Path, *, durable_sequence: int | None = None) -> int:
    """The last write that Kiwi would recover from a stopped instance.

    It reads only the ends of files, which is exact once an engine has run since the last power
    cut. If none may have, pass `durable_sequence`, and every later batch is verified.
    """
    flushed, sizes = read_last_sequence(directory), _wal_sizes(directory)
    if durable_sequence is None:
        return max(flushed, wals.last_written(sizes))
    return wals.last_unbroken(sizes, after=max(flushed, durable_sequence))


def _wal_sizes(directory: Path) -> dict[Path, int]:
    sizes = {}
    for wal in list_wals(directory).values():
        with suppress(FileNotFoundError):  # flushed meanwhile
            sizes[wal] = wal.stat().st_size
    return sizes


def _place(record: InstanceRecord) -> _Place:
    return record.path, record.rocksdb_id


@dataclass
class _Synced:
    """One instance, as it was when it was last synced."""

    sizes: dict[Path, int]
    sequence: int


@dataclass
class _Memory:
    instances: dict[_Place, _Synced] = field(default_factory=dict)
    record_after: float = 0.0


_MEMORIES: WeakKeyDictionary[Store, _Memory] = WeakKeyDictionary()


def sync_instances(store: Store) -> None:
    """Syncs the WALs, and records how far each instance is now certain to reach.

    The record is written at once if the engine has stopped, and otherwise every few seconds. Call
    it from one thread at a time. Raises `OSError` if a sync fails, and `Refusal` as `update` does.
    """
    memory, records = _MEMORIES.setdefault(store, _Memory()), store.state.layout.instances
    synced = {}
    for record in records:
        earlier = memory.instances.get(_place(record))
        try:
            synced[_place(record)] = _sync(store.volume / record.path, record, earlier)
        except FileNotFoundError:  # a flush or a switch removed it; the next call sees the rest
            if earlier:
                synced[_place(record)] = earlier
    memory.instances = synced
    reached = {place: one.sequence for place, one in synced.items()}
    behind = [one for one in records if reached.get(_place(one), 0) > one.durable_sequence]
    if behind and (
        time.monotonic() >= memory.record_after or not is_locked(store.volume / behind[0].path)
    ):
        store.update(lambda state: _raised(state, reached))
        memory.record_after = time.monotonic() + RECORD_INTERVAL_SECONDS


def _sync(directory: Path, record: InstanceRecord, earlier: _Synced | None) -> _Synced:
    # Sizes come before the sync, so that nothing written during it is claimed.
    sizes, known = _wal_sizes(directory), earlier.sizes if earlier else {}
    grown = {wal: size for wal, size in sizes.items() if size > known.get(wal, 0)}
    for wal in grown:
        with wal.open("rb") as file:
            os.fdatasync(file.fileno())
    if sizes.keys() - known.keys():
        durable.sync(directory)
    if earlier:
        # A WAL grows only under an engine that has finished recovering, so it has no hole.
        return _Synced(sizes, max(earlier.sequence, wals.last_written(grown)))
    after = max(record.durable_sequence, read_last_sequence(directory))
    durable.sync(current_manifest(directory))
    return _Synced(sizes, wals.last_unbroken(sizes, after=after, batch_limit=_FIRST_LOOK_BATCHES))


def _raised(state: StoreState, reached: dict[_Place, int]) -> StoreState:
    """Goes by path and identity, so a layout that has replaced the synced one is left as it is."""
    instances = tuple(
        one.model_copy(
            update={"durable_sequence": max(one.durable_sequence, reached.get(_place(one), 0))}
        )
        for one in state.layout.instances
    )
    layout = state.layout.model_copy(update={"instances": instances})
    return state.model_copy(update={"layout": layout})
