"""A backup, from the snapshot to its entry, and the pruning that follows."""

import secrets
import socket
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from kiwi_model.backup.retention import Retention, epoch_seen_at
from kiwi_model.backup.summary import BackupResult, BackupSummary, TransferProgress
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar import paths
from kiwi_sidecar.backup import locks, snapshot
from kiwi_sidecar.backup.archive import FAULTS, Archive, Catalogue
from kiwi_sidecar.backup.pruning import prune
from kiwi_sidecar.backup.sending import Sender
from kiwi_sidecar.backup.storage import Objects
from kiwi_sidecar.backup.storage.local import LocalObjects
from kiwi_sidecar.backup.storage.tasks import OnProgress, unreported
from kiwi_sidecar.backup.stored import Entry, Index, StoredFile
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files.pins import scratch_directory
from kiwi_sidecar.volume.errors import some_of
from kiwi_sidecar.volume.store import read_state


@dataclass(frozen=True)
class BackupOptions:
    owner: str | None = None  # by default, this host and the volume's path
    retention: Retention = field(default_factory=Retention)
    rate_limit: int | None = None  # bytes read each second
    resend: bool = False  # trust nothing that is stored already


def back_up(
    volume: Path, objects: Objects, options: BackupOptions, on_progress: OnProgress = unreported
) -> BackupResult:
    volume, started_at = volume.resolve(), datetime.now(UTC)
    archive = Archive(objects, str(read_state(volume).store_id))
    owner = options.owner or f"{socket.gethostname()}:{volume}"
    pinning = snapshot.guarded_pins(volume, writes_to_its_disk=_shares_disk(volume, objects))
    on_progress(TransferProgress(step="taking a snapshot"))
    catalogue = archive.catalogue()  # first, so that its number is above only older snapshots
    own = [one for one in catalogue.summaries if one.owner == owner]
    with scratch_directory() as scratch, pinning as pins:
        taken = snapshot.take(volume, scratch, pins)
        failpoint("backup-snapshot-taken")
        with locks.for_backup(archive) as lock:
            sender = Sender(archive, pins, {} if options.resend else archive.piece_sizes())
            earlier = {} if options.resend else _earlier_tables(archive, catalogue, owner)
            files = sender.send_files(taken, earlier, options.rate_limit, on_progress)
            pins.release_all()
            index = Index(state=taken.state, files=tuple(files))
            stored_index = sender.send_content("index", index.model_dump_json().encode())
            summary = BackupSummary(
                id=f"{started_at:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}",
                store_id=taken.state.store_id,
                owner=owner,
                number=1 + max((one.number for one in catalogue.summaries), default=0),
                started_at=started_at,
                finished_at=datetime.now(UTC),
                topology=taken.state.topology,
                epoch=taken.state.epoch,
                files=len(files),
                size_bytes=sum(file.size for file in files),
                sent_bytes=sender.sent_bytes,
                estimated_keys=sender.keys,
                epoch_seen_at=epoch_seen_at(own, taken.state.epoch, datetime.now(UTC)),
            )
            _commit(archive, lock, Entry(summary=summary, index=stored_index), index)
    on_progress(TransferProgress(step="pruning", done_bytes=1, total_bytes=1))
    removed, obstacle = prune(archive, partial(_expired, summary, options.retention), on_progress)
    warnings = [*taken.warnings, obstacle, _of_other_owners(catalogue, owner, options.retention)]
    if not options.retention.keeps_all:
        warnings.append(objects.space_warning())
    return BackupResult(
        backup=summary, removed=tuple(removed), warnings=tuple(filter(None, warnings))
    )


def _shares_disk(volume: Path, objects: Objects) -> bool:
    if not isinstance(objects, LocalObjects):
        return False
    root = objects.root.resolve()
    if root.is_relative_to(volume):
        raise Refusal(
            BackupReason.URL_INVALID,
            expected=f"a directory outside {volume}, or its backups would be lost with it",
            found=str(root),
            next_step="Name another directory, on another disk if you can.",
        )
    nearest = next(one for one in (root, *root.parents) if paths.exists(one))
    return nearest.stat().st_dev == volume.stat().st_dev


def _earlier_tables(archive: Archive, catalogue: Catalogue, owner: str) -> dict[str, StoredFile]:
    """Those of this volume's last backup, or else of the store's."""
    for summary in sorted(catalogue.summaries, key=lambda one: one.owner == owner)[-1:]:
        try:
            files = archive.index(catalogue.entries[summary.id]).files
        except Refusal as refusal:  # just pruned, or else the pruning reports it
            if refusal.reason not in FAULTS:
                raise
        else:
            return {file.mark: file for file in files if file.mark}
    return {}


def _commit(archive: Archive, lock: locks.Lock, entry: Entry, index: Index) -> None:
    def require_whole() -> None:
        """The lock may have lapsed while the server was away, and a pruning come and gone."""
        lock.renew()
        lock.await_pruning()
        archive.require_pieces((entry.index, *index.files), archive.piece_sizes())

    key = f"{archive.entries_folder}/{entry.summary.id}"
    archive.objects.flush(archive.pieces_folder)
    failpoint("backup-pieces-flushed")
    require_whole()
    archive.objects.put(key, entry.encode())
    failpoint("backup-entry-stored")
    if lock.has_lapsed:  # perhaps only since that check
        try:
            require_whole()
        except Refusal:
            archive.objects.delete(key)
            raise
    archive.objects.flush(archive.entries_folder)
    failpoint("backup-committed")


def _expired(made: BackupSummary, retention: Retention, catalogue: Catalogue) -> list[str]:
    """The backup just made always stays, since it alone is known to be whole."""
    if made.id not in catalogue.entries:  # its pieces, and perhaps others', would seem unused
        raise Refusal(
            BackupReason.NOT_FOUND,
            expected=f"the listing to show the backup {made.id}, which has just been stored",
            found="that it does not, so nothing was pruned",
            next_step="If this repeats, use a server whose listings show a write at once.",
        )
    own = (one for one in catalogue.summaries if one.owner == made.owner)
    return [one.id for one in retention.expired(own, made.started_at) if one.id != made.id]


def _of_other_owners(catalogue: Catalogue, owner: str, retention: Retention) -> Finding | None:
    others = Counter(one.owner for one in catalogue.summaries if one.owner != owner)
    if retention.keeps_all or not others:
        return None
    return Finding(
        reason=BackupReason.OF_ANOTHER_OWNER,
        expected=f"this store's backups to come from {owner}",
        found=f"also {some_of(f'{count} from {other}' for other, count in others.items())}",
        next_step="Retention leaves those alone, since this volume may be a copy. If they are "
        "no longer needed, remove them with `kiwi-store backups URL --delete ID`.",
    )
