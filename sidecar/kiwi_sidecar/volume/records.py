"""What the metadata records about each instance, and keeping that up to date."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiwi_model.state import InstanceRecord, StoreState
from kiwi_sidecar import durable
from kiwi_sidecar.formats import wals
from kiwi_sidecar.formats.files import is_locked, list_wals
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.formats.manifest import current_manifest, read_last_sequence, read_manifest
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


class Recorder:
    """Records how far each instance is certain to reach. Use it from one thread at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._instances: dict[_Place, _Synced] = {}
        self._record_after = 0.0

    @property
    def directories(self) -> list[Path]:
        return [self._store.volume / one.path for one in self._store.state.layout.instances]

    def record(self, synced: Mapping[Path, dict[Path, int]]) -> None:
        """Takes the synced sizes of the WALs, by instance. Raises `Refusal` as `update` does.

        The record is written at once if an engine has stopped, and otherwise every few seconds.
        """
        volume, records = self._store.volume, self._store.state.layout.instances
        reached, behind = {}, []
        for record in records:
            directory, place = volume / record.path, _place(record)
            if directory in synced:
                with suppress(FileNotFoundError):  # flushed meanwhile; the next call sees the rest
                    earlier = self._instances.get(place)
                    self._instances[place] = _measure(directory, synced[directory], record, earlier)
            if place in self._instances:
                reached[place] = self._instances[place].sequence
                if reached[place] > record.durable_sequence:
                    behind.append(directory)
        self._instances = {place: self._instances[place] for place in reached}
        if behind and (time.monotonic() >= self._record_after or not all(map(is_locked, behind))):
            self._store.update(lambda state: _raised(state, reached))
            self._record_after = time.monotonic() + RECORD_INTERVAL_SECONDS


def _measure(
    directory: Path, sizes: dict[Path, int], record: InstanceRecord, earlier: _Synced | None
) -> _Synced:
    if earlier:
        # A WAL grows only under an engine that has finished recovering, so it has no hole.
        grown = {wal: size for wal, size in sizes.items() if size > earlier.sizes.get(wal, 0)}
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
