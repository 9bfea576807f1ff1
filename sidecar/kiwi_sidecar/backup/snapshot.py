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

from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar import paths
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files.pins import BACKUP_FLOOR, DiskGuard, Pins
from kiwi_sidecar.files.snapshot import PinnedFile, capture
from kiwi_sidecar.formats.families import META
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
from kiwi_sidecar.volume import errors
from kiwi_sidecar.volume.gate import database_check, on_sound_store
from kiwi_sidecar.volume.store import read_state


@dataclass
class Snapshot:
    volume: Path
    view: Path  # laid out like the volume, with symbolic links to the descriptors
    state: StoreState  # with no reshard
    durable_sequences: dict[str, int]  # by the path of each database
    files: dict[str, PinnedFile] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)
    key_tables: set[str] = field(default_factory=set)  # those with a row for each key


@contextmanager
def guarded_pins(volume: Path, *, writes_to_its_disk: bool) -> Iterator[Pins]:
    """They are all dropped if the disk runs low because of the backup."""

    def refusal(deleted: int) -> Refusal | None:
        if not (deleted or writes_to_its_disk):
            return None
        free, floor = shutil.disk_usage(volume).free, BACKUP_FLOOR.bytes_on(volume)
        cause = f"{deleted >> 20:,} MiB in deleted files that the backup still held"
        return Refusal(
            BackupReason.VOLUME_FILLING,
            expected=f"at least {floor >> 20:,} MiB left free for the engine",
            found=f"{free >> 20:,} MiB, with {cause if deleted else 'the backup on the same disk'}",
            next_step="Grow the volume, or back up while fewer writes arrive. A retry resumes.",
        )

    with Pins(DiskGuard(volume, BACKUP_FLOOR, refusal)) as pins:
        try:
            yield pins
        except Exception:
            pins.require_intact()  # the cause of whatever a reader met
            raise


def take(volume: Path, view: Path, pins: Pins) -> Snapshot:
    def attempt(state: StoreState) -> Snapshot:
        pins.release_all()
        shutil.rmtree(view, ignore_errors=True)
        failpoint("backup-state-read")
        sequences = {record.path: record.durable_sequence for record in state.layout.instances}
        snapshot = Snapshot(volume, view, _at_rest(state), sequences)
        with errors.reading(volume):
            _add_quarantines(snapshot)
            for path in snapshot.durable_sequences:
                _add_database(snapshot, path, pins)
                failpoint("backup-database-held")
            manifests = [
                f"{one.path}/{InstanceManifest.FILE_NAME}" for one in state.layout.instances
            ]
            manifests += [f"{root}/{RootManifest.FILE_NAME}" for root in state.layout.data_roots]
            for path in manifests:
                descriptor = pins.open(volume / path)
                snapshot.files[path] = PinnedFile(path, descriptor, os.fstat(descriptor).st_size)
        if read_state(volume).epoch != state.epoch:
            raise errors.in_use(volume, "a reshard that switched")  # which is tried again
        return snapshot

    return on_sound_store(volume, attempt)


def _at_rest(state: StoreState) -> StoreState:
    """Before a reshard's commit this is the old layout, and after it the new one."""
    reshard, warnings = state.reshard, state.warnings
    if reshard and reshard.request.repair and reshard.commit and not reshard.commit.undone_by:
        warnings = ()
    history = dict.fromkeys(("reshard", "last_reshard", "stopped_reshard", "compaction"))
    return state.model_copy(update={**history, "warnings": warnings})


def _add_quarantines(snapshot: Snapshot) -> None:
    """A lost one does not stop the store, so it does not stop its backups either."""
    for path in snapshot.state.hidden + snapshot.state.superseded:
        if paths.is_directory(snapshot.volume / path):
            database_check.check_quarantine(snapshot.volume / path)
            snapshot.durable_sequences[path] = 0
        else:
            snapshot.warnings.append(errors.quarantine_missing(f"no {path}").finding)


def _add_database(snapshot: Snapshot, path: str, pins: Pins) -> None:
    view = snapshot.view / path
    database, files = capture(snapshot.volume, path, snapshot.view, pins)
    snapshot.files.update((file.path, file) for file in files)
    tables = database.families[META].tables.values()
    snapshot.key_tables.update(f"{path}/{table.file_name}" for table in tables)
    # The gate cannot judge an instance that never stands still, but a restore's gate will.
    try:
        database_check.check_tables(view, database)
        if path not in snapshot.state.hidden + snapshot.state.superseded:
            sequence = snapshot.durable_sequences[path]
            database_check.check_wal_sequences(view, database, durable_sequence=sequence)
    except Refusal as refusal:  # it must name the volume's files, not the view's
        parts = refusal.finding.model_dump().items()
        swap = str(snapshot.view), str(snapshot.volume)
        raise Refusal(**{name: text.replace(*swap) for name, text in parts}) from None
