"""The files of a store at one moment, as a kill of its engines would have left them.

The order matters. The state is read first, so the files reach at least as far as it says. Each WAL
is then cut after its last whole record. Kiwi's manifests come last, so that they are ahead of every
vector set in the WALs. If a reshard committed meanwhile, it all starts again.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar import paths
from kiwi_sidecar.backup.holding import Holder
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.formats.families import META
from kiwi_sidecar.formats.files import end_of_records
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
from kiwi_sidecar.volume import errors
from kiwi_sidecar.volume.current import on_sound_store
from kiwi_sidecar.volume.gate import database_check
from kiwi_sidecar.volume.store import read_state


@dataclass(frozen=True)
class HeldFile:
    path: str  # in the volume
    descriptor: int
    size: int

    @property
    def is_table(self) -> bool:
        return self.path.endswith(".sst")

    @property
    def is_wal(self) -> bool:
        return self.path.endswith(".log")


@dataclass
class Snapshot:
    volume: Path
    view: Path  # laid out like the volume, with symbolic links to the descriptors
    state: StoreState  # with no reshard
    durable_sequences: dict[str, int]  # by the path of each database
    files: dict[str, HeldFile] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)
    key_tables: set[str] = field(default_factory=set)  # those with a row for each key

    @contextmanager
    def blaming_the_volume(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            parts = refusal.finding.model_dump().items()
            view, volume = str(self.view), str(self.volume)
            raise Refusal(**{name: text.replace(view, volume) for name, text in parts}) from None


def take(volume: Path, view: Path, holder: Holder) -> Snapshot:
    def attempt(state: StoreState) -> Snapshot:
        holder.release_all()
        shutil.rmtree(view, ignore_errors=True)
        failpoint("backup-state-read")
        sequences = {record.path: record.durable_sequence for record in state.layout.instances}
        snapshot = Snapshot(volume, view, _at_rest(state), sequences)
        with errors.reading(volume):
            _add_quarantines(snapshot)
            for path in snapshot.durable_sequences:
                _hold_database(snapshot, path, holder)
                failpoint("backup-database-held")
            manifests = [
                f"{one.path}/{InstanceManifest.FILE_NAME}" for one in state.layout.instances
            ]
            manifests += [f"{root}/{RootManifest.FILE_NAME}" for root in state.layout.data_roots]
            for path in manifests:
                _add(snapshot, path, holder.hold(volume / path))
        if read_state(volume).epoch != state.epoch:
            raise errors.in_use(volume, "a reshard that switched")  # which is tried again
        return snapshot

    return on_sound_store(volume, attempt)


def _at_rest(state: StoreState) -> StoreState:
    """Before a reshard's commit this is the old layout, and after it the new one."""
    reshard, warnings = state.reshard, state.warnings
    if reshard and reshard.request.repair and reshard.commit and not reshard.commit.undone_by:
        warnings = ()
    history = dict.fromkeys(("reshard", "last_reshard", "stopped_reshard"))
    return state.model_copy(update={**history, "warnings": warnings})


def _add_quarantines(snapshot: Snapshot) -> None:
    """A lost one does not stop the store, so it does not stop its backups either."""
    for path in snapshot.state.hidden + snapshot.state.superseded:
        if paths.is_directory(snapshot.volume / path):
            database_check.check_quarantine(snapshot.volume / path)
            snapshot.durable_sequences[path] = 0
        else:
            snapshot.warnings.append(errors.quarantine_missing(f"no {path}").finding)


def _hold_database(snapshot: Snapshot, path: str, holder: Holder) -> None:
    view, held = snapshot.view / path, dict[str, int]()

    def hold(source: Path, link: Path) -> None:
        if link.name in held:  # by an attempt that a flush overtook
            holder.release(held.pop(link.name))
        held[link.name] = holder.hold(source)
        link.symlink_to(f"/proc/self/fd/{held[link.name]}")

    database = take_snapshot(snapshot.volume / path, view, place_table=hold, place_wal=hold)
    for file in sorted(view.iterdir()):
        descriptor = held.pop(file.name) if file.name in held else holder.hold(file)
        size = end_of_records(file) if file.suffix == ".log" else None
        _add(snapshot, f"{path}/{file.name}", descriptor, size)
    for descriptor in held.values():
        holder.release(descriptor)
    tables = database.families[META].tables.values()
    snapshot.key_tables.update(f"{path}/{table.file_name}" for table in tables)
    # The gate cannot judge an instance that never stands still, but a restore's gate will.
    with snapshot.blaming_the_volume():
        database_check.check_tables(view, database)
        if path not in snapshot.state.hidden + snapshot.state.superseded:
            sequence = snapshot.durable_sequences[path]
            database_check.check_wal_sequences(view, database, durable_sequence=sequence)


def _add(snapshot: Snapshot, path: str, descriptor: int, size: int | None = None) -> None:
    size = os.fstat(descriptor).st_size if size is None else size
    snapshot.files[path] = HeldFile(path, descriptor, size)
