"""Removes backups, and then the pieces that no backup needs."""

from collections.abc import Callable, Iterable

from kiwi_model.backup.summary import REMOVED_STEP, TransferProgress
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.backup import locks
from kiwi_sidecar.backup.archive import Archive, Catalogue
from kiwi_sidecar.backup.storage.local import UNFINISHED_SUFFIX
from kiwi_sidecar.backup.storage.tasks import OnProgress, as_finished, unreported
from kiwi_sidecar.failpoints import failpoint


def prune(
    archive: Archive,
    to_remove: Callable[[Catalogue], Iterable[str]],
    on_progress: OnProgress = unreported,
) -> tuple[list[str], Finding | None]:
    """Returns the IDs removed, and what stopped it, if anything did. A later call does the rest."""
    removed = []
    try:
        with locks.for_pruning(archive) as lock:
            catalogue = archive.catalogue()
            for backup_id in list(to_remove(catalogue)):
                lock.require_unbroken()
                archive.objects.delete(f"{archive.entries_folder}/{backup_id}")
                catalogue.entries.pop(backup_id, None)
                catalogue.unreadable.pop(backup_id, None)
                removed.append(backup_id)
                on_progress(
                    TransferProgress(step=REMOVED_STEP + backup_id, done_bytes=1, total_bytes=1)
                )
                failpoint("prune-entry-removed")
            archive.objects.flush(archive.entries_folder)
            failpoint("prune-entries-flushed")
            _sweep(archive, catalogue, lock)
    except Refusal as refusal:
        return removed, refusal.finding
    return removed, None


def _sweep(archive: Archive, catalogue: Catalogue, lock: locks.Lock) -> None:
    """Nothing goes while there is a backup whose needs are unknown."""
    for finding in catalogue.unreadable.values():
        raise Refusal.of(finding)
    unused = set(archive.piece_sizes())
    for entry, index in as_finished(archive.index, catalogue.entries.values()):
        for file in (entry.index, *index.files):
            unused.difference_update(file.digests)
    keys = [f"{archive.pieces_folder}/{name}" for name in unused]
    for one in archive.objects.listing(archive.entries_folder):
        if one.name.endswith(UNFINISHED_SUFFIX):
            keys.append(f"{archive.entries_folder}/{one.name}")

    def remove(key: str) -> None:
        lock.require_unbroken()
        archive.objects.delete(key)

    for _ in as_finished(remove, keys):
        failpoint("prune-piece-removed")
