"""Accepts a loss or a deliberate restore, so that a refused store may start again.

Nothing is deleted: what goes out of use moves to `set-aside/`. Files are mended first and the
metadata is written last, so after a kill the command can be run again. Instances that are swapped
or foreign are no loss, and stay refused.
"""

from kiwi_sidecar.kiwi.instance import open_instance  # isort: skip

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.kiwi import families, rows
from kiwi_sidecar.kiwi.manifests import InstanceManifest, ManifestError, RootManifest
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.database import Mode
from kiwi_sidecar.rocks.files import append_record, list_wals, records_backward
from kiwi_sidecar.rocks.manifest import read_manifest, with_database_id, without_tables
from kiwi_sidecar.topology.model import Frozen
from kiwi_sidecar.topology.state import InstanceRecord, StoreState
from kiwi_sidecar.volume import database_check, errors, fence, gate, identity_check, layout
from kiwi_sidecar.volume.reading import views
from kiwi_sidecar.volume.reasons import VolumeReason as Reason
from kiwi_sidecar.volume.records import last_sequence
from kiwi_sidecar.volume.store import Store, read_state
from kiwi_sidecar.volume.wal_scan import check_wal_records

_PARTIAL = (
    "Keys may be gone, collections may lack members, and deleted or older values may come back."
)
_NO_DATA = "Nothing. Kiwi's manifests are written anew from the store's own records."
_GIVES_UP = {
    Reason.GENERATION_RETIRED: "Every write since the reshard that retired this generation.",
    Reason.INSTANCE_MISSING: "Every key of this instance. An empty one takes its place.",
    Reason.INSTANCE_DAMAGED: "Every key of this instance. An empty one takes its place.",
    Reason.COLUMN_FAMILY_MISSING: "The members of every collection kept in that column family.",
    Reason.TABLE_MISSING: f"The rows of each table that is missing or the wrong size. {_PARTIAL}",
    Reason.TABLE_SIZE_MISMATCH: f"The rows of each table that is the wrong size. {_PARTIAL}",
    Reason.WAL_MISSING: f"The writes that were only in the missing WALs. {_PARTIAL}",
    Reason.WAL_DAMAGED: f"The writes in the damaged records. Later ones are kept. {_PARTIAL}",
    Reason.INSTANCE_ROLLED_BACK: "Every write to this instance after the point where it now ends.",
    Reason.KIWI_MANIFEST_MISSING: _NO_DATA,
    Reason.KIWI_MANIFEST_DAMAGED: _NO_DATA,
    Reason.KIWI_MANIFEST_MISMATCH: _NO_DATA,
    Reason.QUARANTINE_MISSING: "The quarantined rows that were there. No repair can find them.",
}
_BEYOND_MENDING = (Reason.INSTANCE_MISSING, Reason.INSTANCE_DAMAGED)


class Loss(Frozen):
    reason: Reason
    path: str
    found: str
    gives_up: str


@dataclass
class _Survey:
    losses: list[Loss] = field(default_factory=list)

    @contextmanager
    def noting(self, path: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            if refusal.reason not in _GIVES_UP:
                raise
            self.add(Reason(refusal.reason), path, refusal.finding.found)

    def add(self, reason: Reason, path: str, found: str) -> None:
        self.losses.append(Loss(reason=reason, path=path, found=found, gives_up=_GIVES_UP[reason]))


def survey(volume: Path) -> list[Loss]:
    """All that `accept` would give up. Changes nothing."""
    return _survey(volume, read_state(volume))


def _survey(volume: Path, state: StoreState) -> list[Loss]:
    found = _Survey()
    with errors.reading(volume):
        gate.check_slot_map(state.layout)
        gate.check_not_served(volume, state.layout)
        with found.noting(layout.FENCE):
            fence.check(volume, state)
        for root in state.layout.data_roots:
            records = identity_check.instances_in(state.layout, root)
            if found.losses and not (volume / root).is_dir():
                raise errors.metadata_damaged(volume, f"that it names {root}, which is long gone")
            identity_check.check_no_strangers(volume / root, len(records))
            for record in records:
                _survey_instance(volume, state, record, found)
            with found.noting(root):
                identity_check.check_kiwi_manifests(volume, root, records)
        for path in state.hidden + state.superseded:
            if not (volume / path).is_dir():
                found.add(Reason.QUARANTINE_MISSING, path, "no such directory")
    return found.losses


def _survey_instance(
    volume: Path, state: StoreState, record: InstanceRecord, found: _Survey
) -> None:
    directory = volume / record.path
    with found.noting(record.path):
        identity_check.check_present(directory)
        database = database_check.read_database(directory)
        identity_check.check_database_id(volume, state.layout, record, database.database_id)
        with found.noting(record.path):
            database_check.check_families(directory, database)
        with found.noting(record.path):
            database_check.check_tables(directory, database)
        with found.noting(record.path):
            database_check.check_wals(directory, database, durable_sequence=record.durable_sequence)
        check_wal_records(directory, durable_sequence=record.durable_sequence)


def accept(volume: Path) -> list[Loss]:
    """Returns what was given up. The volume then passes the gate."""
    with Store.open(volume) as store:
        losses = _survey(store.volume, store.state)
        if losses:
            stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
            _mend(store, losses, store.volume / layout.SET_ASIDE / stamp)
        gate.check(
            store.volume, store.state, topologies=[store.state.topology], accept_former=False
        )
        return losses


def _mend(store: Store, losses: list[Loss], aside: Path) -> None:
    volume, state = store.volume, store.state
    # A reshard's copy may hold writes whose numbers will now be used again, so it must start over.
    shutil.rmtree(volume / layout.RESHARD_WORK, ignore_errors=True)
    instances = []
    for record in state.layout.instances:
        reasons = [loss.reason for loss in losses if loss.path == record.path]
        if reasons:
            mend = _replace_instance if reasons[0] in _BEYOND_MENDING else _mend_instance
            mend(volume, record, aside)
            durable.sync_tree(volume / record.path)
            reached = last_sequence(volume / record.path)
            record = record.model_copy(update={"durable_sequence": reached})
        instances.append(record)
    for root in state.layout.data_roots:
        if any(loss.path == root or loss.path.startswith(f"{root}/") for loss in losses):
            _write_kiwi_manifests(volume, root, identity_check.instances_in(state.layout, root))
    lost = {loss.path for loss in losses}
    changes: dict[str, object] = {
        "layout": state.layout.model_copy(update={"instances": tuple(instances)}),
        "hidden": tuple(path for path in state.hidden if path not in lost),
        "superseded": tuple(path for path in state.superseded if path not in lost),
    }
    if layout.FENCE in lost:
        changes |= {"epoch": _supersede_other_generations(volume, state, aside), "reshard": None}
    store.commit(lambda current: current.model_copy(update=changes))


def _set_aside(volume: Path, path: Path, aside: Path) -> None:
    if path.exists():
        destination = aside / path.relative_to(volume)
        durable.make_directory(destination.parent)
        path.rename(destination)
        durable.sync(destination.parent)
        durable.sync(path.parent)


def _replace_instance(volume: Path, record: InstanceRecord, aside: Path) -> None:
    empty = volume / layout.WORK / "empty-instance"
    shutil.rmtree(empty, ignore_errors=True)
    empty.mkdir(parents=True)
    open_instance(empty, Mode.CREATE).close()
    database = read_manifest(empty)
    (empty / database.file_name).write_bytes(with_database_id(database, record.rocksdb_id))
    open_instance(empty, Mode.READ_WRITE).close()
    durable.sync_tree(empty)
    _set_aside(volume, volume / record.path, aside)
    durable.make_directory((volume / record.path).parent)
    empty.rename(volume / record.path)


def _mend_instance(volume: Path, record: InstanceRecord, aside: Path) -> None:
    directory = volume / record.path
    database = read_manifest(directory)
    durable.make_directory(aside / record.path)
    for path in (directory / database.file_name, *list_wals(directory).values()):
        shutil.copyfile(path, aside / record.path / path.name)
    durable.sync_tree(aside)
    unsound = database_check.unsound_tables(directory, database)
    for table in unsound:
        _set_aside(volume, directory / table.file_name, aside)
    mended = without_tables(database, {table.number for table in unsound})
    durable.replace_file(directory / database.file_name, mended)
    for wal in list_wals(directory).values():
        whole = bytearray()  # so that recovery does not stop at a damaged record
        for batch in reversed(list(records_backward(wal))):
            append_record(whole, batch)
        durable.replace_file(wal, bytes(whole))
    open_instance(directory, Mode.ADD_FAMILIES).close()


def _write_kiwi_manifests(volume: Path, root: str, records: list[InstanceRecord]) -> None:
    root_manifest = RootManifest.new(len(records))
    for index, record in enumerate(records):
        own = record.model_dump(include={"instance_uuid", "storage_incarnation"})
        own["next_generation"] = _next_generation(volume, record)
        manifest = InstanceManifest.new(root_manifest, index).model_copy(update=own)
        manifest.write(volume / record.path)
    root_manifest.write(volume / root)


def _next_generation(volume: Path, record: InstanceRecord) -> int:
    """Above that of every vector row, or a new vector set could inherit a deleted one's members."""
    with suppress(FileNotFoundError, ManifestError):
        manifest = InstanceManifest.read(volume / record.path)
        if manifest.instance_uuid == record.instance_uuid:
            return manifest.next_generation
    family = families.VECTOR_DATA
    with views(volume, [record.path]) as (view,), view.open() as database:
        generations = (
            rows.version_of_row(family, key, len(key)) for key, _ in database.rows(family)
        )
        return 1 + max(generations, default=0)


def _supersede_other_generations(volume: Path, state: StoreState, aside: Path) -> int:
    """Returns an epoch above any that the volume has had."""
    epochs = [state.epoch, fence.read(volume) or 0]
    for path in sorted(layout.generations(volume) - set(state.layout.data_roots)):
        epochs.append(int(Path(path).name.partition("-")[0]))
        _set_aside(volume, volume / path, aside)
    return max(epochs) + 1
