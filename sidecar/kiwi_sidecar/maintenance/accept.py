"""Gives up lost data, or confirms a deliberate restore, so that a refused store may start again.

Nothing is deleted: what goes out of use moves to `set-aside/`. Files are fixed first and the
metadata is written last, so after a kill the command can be run again. Instances that are swapped
or foreign have lost no data, and stay refused.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from kiwi_model.reasons import VolumeReason as Reason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard import transitions
from kiwi_model.state import InstanceRecord, Phase, StoreState
from kiwi_model.topology.model import Frozen
from kiwi_sidecar import durable
from kiwi_sidecar.formats import families, kiwi_manifests, wals
from kiwi_sidecar.formats.files import append_record, is_locked, list_wals, records_backward
from kiwi_sidecar.formats.manifest import read_manifest, with_database_id, without_tables
from kiwi_sidecar.maintenance.reading import views
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.paths import exists, files_under, is_directory
from kiwi_sidecar.volume import epoch_floor, errors, gate, layout, recovery
from kiwi_sidecar.volume.gate import database_check, identity_check
from kiwi_sidecar.volume.gate.wal_scan import WalScanner
from kiwi_sidecar.volume.records import last_sequence
from kiwi_sidecar.volume.requirements import refuse_root_as_guest
from kiwi_sidecar.volume.store import Store, read_state

_PARTIAL = (
    "Keys may be gone, collections may lack members, and deleted or older values may come back."
)
_NO_DATA = "Nothing. Kiwi's manifests are written anew from the store's own records."
_GIVES_UP = {
    Reason.GENERATION_RETIRED: "Every write that only a later generation has. It is set aside.",
    Reason.INSTANCE_MISSING: "Every key of this instance. An empty one takes its place.",
    Reason.INSTANCE_DAMAGED: "Every key of this instance. An empty one takes its place.",
    Reason.COLUMN_FAMILY_MISSING: "The members of every collection kept in that column family.",
    Reason.TABLE_MISSING: f"The rows of each table that is missing or the wrong size. {_PARTIAL}",
    Reason.TABLE_SIZE_MISMATCH: f"The rows of each table that is the wrong size. {_PARTIAL}",
    Reason.WAL_MISSING: f"The writes that were only in the missing WALs. {_PARTIAL}",
    Reason.WAL_DAMAGED: "The writes from each damaged place to the end of its 32 KiB block. "
    f"Later ones are kept. {_PARTIAL}",
    Reason.WAL_GARBLED: "Only the garbage, which is what a power cut left of unsynced writes.",
    Reason.INSTANCE_ROLLED_BACK: "Every write to this instance after the point where it now ends. "
    "If a start has just dropped them, those that are still whole in its WALs are put back.",
    Reason.KIWI_MANIFEST_MISSING: _NO_DATA,
    Reason.KIWI_MANIFEST_DAMAGED: _NO_DATA,
    Reason.KIWI_MANIFEST_MISMATCH: _NO_DATA,
    Reason.QUARANTINE_MISSING: "The quarantined rows that were there. No repair can find them.",
}
_BEYOND_FIXING = (Reason.INSTANCE_MISSING, Reason.INSTANCE_DAMAGED)


class Fixer:
    """Each change is durable, and keeps what it takes out of use. Paths are within the volume."""

    def __init__(self, volume: Path) -> None:
        self.volume = volume
        self._aside = volume / layout.SET_ASIDE / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"

    def set_aside(self, path: str) -> None:
        source, destination = self.volume / path, self._aside / path
        if exists(source):
            durable.make_directory(destination.parent)
            source.rename(destination)
            durable.sync(destination.parent)
            durable.sync(source.parent)

    def replace_instance(self, record: InstanceRecord) -> None:
        empty, directory = self.volume / layout.WORK / "empty-instance", self.volume / record.path
        shutil.rmtree(empty, ignore_errors=True)
        empty.mkdir(parents=True)
        open_instance(empty, Mode.CREATE).close()
        database = read_manifest(empty)
        (empty / database.file_name).write_bytes(with_database_id(database, record.rocksdb_id))
        open_instance(empty, Mode.READ_WRITE).close()
        durable.sync_tree(empty)
        self.set_aside(record.path)
        durable.make_directory(directory.parent)
        empty.rename(directory)
        durable.sync(directory.parent)

    def fix_database(self, path: str) -> None:
        directory = self.volume / path
        database = read_manifest(directory)
        durable.make_directory(self._aside / path)
        dropped = recovery.dropped_wals(directory, database)
        for file in (directory / database.file_name, *dropped, *list_wals(directory).values()):
            shutil.copyfile(file, self._aside / path / file.name)
        durable.sync_tree(self._aside)
        unsound = database_check.unsound_tables(directory, database)
        for table in unsound:
            self.set_aside(f"{path}/{table.file_name}")
        fixed = without_tables(database, {table.number for table in unsound})
        durable.replace_file(directory / database.file_name, fixed)
        _rewrite_wals(directory, dropped)
        open_instance(directory, Mode.ADD_FAMILIES).close()
        durable.sync_tree(directory)

    def write_kiwi_manifests(self, root: str, records: list[InstanceRecord]) -> None:
        kept = [one.model_dump(include={"instance_uuid", "storage_incarnation"}) for one in records]
        for fields, record in zip(kept, records, strict=True):
            fields["next_generation"] = self._next_generation(record)
        kiwi_manifests.write_manifests(self.volume / root, kept)

    def _next_generation(self, record: InstanceRecord) -> int:
        """Above every vector row's, or a new vector set could inherit a deleted one's members."""
        with suppress(FileNotFoundError, kiwi_manifests.ManifestError):
            manifest = kiwi_manifests.InstanceManifest.read(self.volume / record.path)
            if manifest.instance_uuid == record.instance_uuid:
                return manifest.next_generation
        family = families.VECTOR_DATA
        with views(self.volume, {record.path: 0}) as (view,), view.open() as database:
            generations = (
                rows.version_of_row(family, key, len(key)) for key, _ in database.rows(family)
            )
            return 1 + max(generations, default=0)


def _rewrite_wals(directory: Path, dropped: list[Path]) -> None:
    """Leaves only whole records, so that recovery does not stop early. The newest WAL also gets
    those of `dropped` that the database lacks."""
    present, reached = list(list_wals(directory).values()), last_sequence(directory)
    for wal in present:
        batches = _whole_batches(wal)
        if wal == present[-1]:
            batches += [
                batch
                for one in dropped
                for batch in _whole_batches(one)
                if (span := wals.span_of_batch(batch)) and span.first > reached
            ]
        content = bytearray()
        for batch in batches:
            append_record(content, batch)
        durable.replace_file(wal, bytes(content))


def _whole_batches(wal: Path) -> list[bytes]:
    return list(records_backward(wal))[::-1]


class DataLoss(Frozen):
    reason: Reason
    path: str
    found: str
    gives_up: str


@contextmanager
def _noting(losses: list[DataLoss], path: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.reason not in _GIVES_UP:
            raise
        reason, found = Reason(refusal.reason), refusal.finding.found
        losses.append(DataLoss(reason=reason, path=path, found=found, gives_up=_GIVES_UP[reason]))


def survey(volume: Path) -> list[DataLoss]:
    """All that `accept` would give up. Changes nothing."""
    return _survey(volume, read_state(volume))


def _survey(volume: Path, state: StoreState) -> list[DataLoss]:
    losses: list[DataLoss] = []
    with errors.reading(volume):
        identity_check.check_slot_map(state.layout)
        _check_none_is_served(volume)
        with _noting(losses, layout.EPOCH_FLOOR):
            epoch_floor.check(volume, state)
        is_outdated = bool(losses)
        if not is_outdated:
            identity_check.check_no_extra_roots(volume, state)
        for root, records in state.layout.by_root().items():
            if is_outdated and not is_directory(volume / root):
                raise errors.metadata_damaged(volume, f"that it names {root}, which is long gone")
            identity_check.check_only_declared_entries(volume / root, len(records))
            for record in records:
                _survey_instance(volume, state, record, losses)
            with _noting(losses, root):
                identity_check.check_kiwi_manifests(volume, root, records)
        for path in state.hidden + state.superseded:
            with _noting(losses, path):
                database_check.check_quarantine(volume / path)
    return losses


def _check_none_is_served(volume: Path) -> None:
    """Of any generation, since metadata that is out of date does not name the one in use."""
    for lock in files_under(volume / layout.GENERATIONS):
        if lock.name == "LOCK" and is_locked(lock.parent):
            served = lock.parent.relative_to(volume)
            raise errors.in_use(volume, f"that another process is serving {served}")


def _survey_instance(
    volume: Path, state: StoreState, record: InstanceRecord, losses: list[DataLoss]
) -> None:
    directory, durable = volume / record.path, record.durable_sequence
    with _noting(losses, record.path):
        identity_check.check_present(directory)
        database = database_check.read_database(directory)
        identity_check.check_database_id(volume, state.layout, record, database.database_id)
        with _noting(losses, record.path):
            database_check.check_families(directory, database)
        with _noting(losses, record.path):
            database_check.check_tables(directory, database)
        with _noting(losses, record.path):
            database_check.check_wal_sequences(directory, database, durable_sequence=durable)
        WalScanner(volume).check(record.path, durable_sequence=durable, database=database)


def accept(volume: Path) -> list[DataLoss]:
    """Returns what was given up. The volume then passes the gate."""
    refuse_root_as_guest(volume)
    with Store.open(volume) as store:
        if losses := _survey(store.volume, store.state):
            fixed = _fix(Fixer(store.volume), store.state, losses)
            store.commit(lambda _: fixed)
            for root in fixed.layout.data_roots:
                recovery.release_wals(store.volume / root)
        gate.check(
            store.volume, store.state, topologies=[store.state.topology], accept_former=False
        )
        return losses


def _fix(fixer: Fixer, state: StoreState, losses: list[DataLoss]) -> StoreState:
    reasons = {loss.path: loss.reason for loss in reversed(losses)}  # the first of each
    # A reshard's copy may hold writes whose numbers will now be used again, so it must start over.
    shutil.rmtree(fixer.volume / layout.RESHARD_WORK, ignore_errors=True)
    instances = tuple(
        _fix_instance(fixer, record, reasons[record.path]) if record.path in reasons else record
        for record in state.layout.instances
    )
    for root, records in state.layout.by_root().items():
        if root in reasons or any(record.path in reasons for record in records):
            fixer.write_kiwi_manifests(root, records)
    changes = {
        "layout": state.layout.model_copy(update={"instances": instances}),
        "hidden": _fix_quarantines(fixer, state.hidden, reasons),
        "superseded": _fix_quarantines(fixer, state.superseded, reasons),
    }
    state = _set_retired_aside(fixer, state.model_copy(update=changes))
    return _supersede_other_generations(fixer, state) if layout.EPOCH_FLOOR in reasons else state


def _fix_instance(fixer: Fixer, record: InstanceRecord, reason: Reason) -> InstanceRecord:
    if reason in _BEYOND_FIXING:
        fixer.replace_instance(record)
    else:
        fixer.fix_database(record.path)
    reached = last_sequence(fixer.volume / record.path)
    return record.model_copy(update={"durable_sequence": reached})


def _fix_quarantines(
    fixer: Fixer, paths: tuple[str, ...], reasons: dict[str, Reason]
) -> tuple[str, ...]:
    """Returns those that remain."""
    remaining = []
    for path in paths:
        if reasons.get(path) is Reason.QUARANTINE_MISSING:
            fixer.set_aside(path)
            continue
        if path in reasons:
            fixer.fix_database(path)
        remaining.append(path)
    return tuple(remaining)


def _set_retired_aside(fixer: Fixer, state: StoreState) -> StoreState:
    """A reshard that has switched would go on to delete what may be the last whole copy."""
    if not (state.reshard and (commit := state.reshard.commit)):
        return state
    retired = {*commit.retired.data_roots, *commit.retired_hidden, *commit.retired_superseded}
    for path in sorted(retired - {*state.layout.data_roots, *state.hidden, *state.superseded}):
        fixer.set_aside(path)
    return transitions.amend(state, phase=Phase.CLEANING)  # there is nothing to go back to


def _supersede_other_generations(fixer: Fixer, state: StoreState) -> StoreState:
    """Gives the store an epoch above any that the volume has had."""
    others = sorted(layout.generations(fixer.volume) - set(state.layout.data_roots))
    epoch = 1 + max(state.epoch, epoch_floor.read(fixer.volume) or 0, *map(layout.epoch_of, others))
    # Where there was no floor, the directories were the only sign that the metadata is old.
    epoch_floor.raise_to(fixer.volume, epoch)
    for path in others:
        fixer.set_aside(path)
    return state.model_copy(update={"epoch": epoch, "reshard": None})
