"""Reads a backup's pieces: into files, or only to verify them."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from kiwi_model.backup.summary import BackupSummary, TransferProgress
from kiwi_sidecar import paths
from kiwi_sidecar.backup import locks
from kiwi_sidecar.backup.archive import Archive
from kiwi_sidecar.backup.storage.tasks import OnProgress, as_finished, unreported
from kiwi_sidecar.backup.stored import Piece, StoredFile, digest_of
from kiwi_sidecar.failpoints import failpoint


def verify(archive: Archive, backup_id: str, on_progress: OnProgress = unreported) -> BackupSummary:
    """Refuses as a restore would."""
    with locks.for_reading(archive):
        entry = archive.entry(backup_id)
        files = archive.index(entry).files
        _each_piece(
            files,
            lambda file, piece: archive.fetch(piece, file.path),
            "verifying",
            on_progress,
        )
    return entry.summary


def keep_usable(directory: Path, files: Iterable[StoredFile]) -> dict[str, int]:
    """Clears an earlier download of what is not wanted. Returns the sizes of what is left."""
    wanted, kept = {file.path: file.size for file in files}, {}
    for path in paths.files_under(directory):
        name = str(path.relative_to(directory))
        if stat.S_ISREG((found := path.lstat()).st_mode) and found.st_size <= wanted.get(name, -1):
            kept[name] = found.st_size
        else:
            path.unlink()
    return kept


def download(
    archive: Archive,
    files: Sequence[StoredFile],
    directory: Path,
    kept: Mapping[str, int],
    on_progress: OnProgress,
) -> int:
    """Returns the bytes fetched. What is there counts only if it has the right checksum."""
    for file in files:
        (directory / file.path).parent.mkdir(parents=True, exist_ok=True)
        (directory / file.path).touch()

    def place(file: StoredFile, piece: Piece) -> int:
        with (directory / file.path).open("r+b") as target:
            if kept.get(file.path, 0) >= piece.offset + piece.size:
                present = os.pread(target.fileno(), piece.size, piece.offset)
                if digest_of(present) == piece.digest:
                    return 0
            archive.fetch(piece, file.path, target)
            target.flush()
            # Starts the writing now, so that the last sync has little to wait for.
            os.posix_fadvise(target.fileno(), piece.offset, piece.size, os.POSIX_FADV_DONTNEED)
        failpoint("restore-piece-written")
        return piece.size

    return _each_piece(files, place, "fetching", on_progress)


def _each_piece(
    files: Sequence[StoredFile],
    work: Callable[[StoredFile, Piece], int],
    step: str,
    on_progress: OnProgress,
) -> int:
    pieces = ((file, piece) for file in files for piece in file.pieces)
    fetched, done, total = 0, 0, sum(file.size for file in files)
    for (_, piece), size in as_finished(lambda task: work(*task), pieces):
        fetched, done = fetched + size, done + piece.size
        on_progress(TransferProgress(step=step, done_bytes=done, total_bytes=total))
    return fetched
