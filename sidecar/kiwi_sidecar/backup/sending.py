"""Verifies a snapshot's files and stores their pieces, letting go of each as soon as it can."""

import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kiwi_model.backup.summary import TransferProgress
from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar import memory
from kiwi_sidecar.backup.archive import Archive
from kiwi_sidecar.backup.snapshot import Snapshot
from kiwi_sidecar.backup.storage.tasks import THREADS, OnProgress, as_finished
from kiwi_sidecar.backup.stored import PIECE_BYTES, StoredFile, digest_of, spans_of
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files.pins import Pins
from kiwi_sidecar.files.snapshot import PinnedFile
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.tables import mark_of
from kiwi_sidecar.native.database import verify_table
from kiwi_sidecar.volume import errors
from kiwi_sidecar.volume.gate.wal_scan import check_snapshots


@dataclass(frozen=True)
class _Task:
    run: Callable[[], None]
    files: tuple[PinnedFile, ...]  # that must be held until it ends
    size: int = 0


class Sender:
    def __init__(self, archive: Archive, pins: Pins, present: dict[str, int]) -> None:
        """`present` has the sizes of the pieces that need not be sent."""
        self._archive, self._pins, self._present = archive, pins, present
        self._digests: dict[str, dict[int, str]] = defaultdict(dict)
        self._mutex = threading.Lock()
        self.sent_bytes = 0
        self.keys: int | None = None

    def send_files(
        self,
        snapshot: Snapshot,
        earlier: Mapping[str, StoredFile],
        rate_limit: int | None,
        on_progress: OnProgress,
    ) -> list[StoredFile]:
        """`earlier` has tables that a backup has verified and stored, by their marks."""
        stored, marks, new = [], {}, []
        for file in snapshot.files.values():
            mark = mark_of(file.descriptor, file.size) if file.is_table else None
            known = earlier.get(mark) if mark else None
            if known and all(self._present.get(one.digest) == one.size for one in known.pieces):
                stored.append(known.model_copy(update={"path": file.path}))
                if file.path not in snapshot.key_tables:
                    self._pins.release(file.descriptor)
            else:
                marks[file.path] = mark
                new.append(file)
        # Each thread holds a piece, and a backup's own need covers the first.
        wanted = min(sum(file.size for file in new), (THREADS - 1) * PIECE_BYTES)
        with memory.up_to(wanted) as given:
            threads = THREADS if given == wanted else 1 + given // PIECE_BYTES
            self._run(list(self._plan(snapshot, new)), threads, rate_limit, on_progress)
        self._pins.require_intact()
        for file in new:
            digests = tuple(digest for _, digest in sorted(self._digests[file.path].items()))
            stored.append(
                StoredFile(path=file.path, size=file.size, digests=digests, mark=marks[file.path])
            )
        return sorted(stored, key=lambda one: one.path)

    def send_content(self, name: str, content: bytes) -> StoredFile:
        spans = spans_of(len(content))
        digests = tuple(self._store(content[offset : offset + size]) for offset, size in spans)
        return StoredFile(path=name, size=len(content), digests=digests)

    def _plan(self, snapshot: Snapshot, files: list[PinnedFile]) -> Iterator[_Task]:
        """The engine deletes WALs soonest, and then the newest tables, so those go first."""
        wals = tuple(file for file in files if file.is_wal)
        counted = wals + tuple(snapshot.files[path] for path in snapshot.key_tables)
        yield _Task(partial(self._verify_and_count, snapshot), counted)
        newest_first = sorted(files, key=lambda one: Path(one.path).name, reverse=True)
        for file in sorted(newest_first, key=lambda one: one.is_table):
            if file.is_table:  # beside its pieces, so that the disk is read once
                yield _Task(partial(_verify_table, snapshot, file), (file,))
            for offset, size in spans_of(file.size):
                yield _Task(partial(self._send_piece, snapshot, file, offset, size), (file,), size)

    def _run(
        self, tasks: list[_Task], threads: int, rate_limit: int | None, on_progress: OnProgress
    ) -> None:
        users = Counter(file for task in tasks for file in task.files)
        done, total = 0, sum(task.size for task in tasks)
        paced = _paced(tasks, rate_limit) if rate_limit else tasks
        for task, _ in as_finished(lambda task: task.run(), paced, yielding=True, threads=threads):
            users.subtract(task.files)
            for file in task.files:
                if not users[file]:
                    self._pins.release(file.descriptor)
            done += task.size
            on_progress(TransferProgress(step="sending", done_bytes=done, total_bytes=total))

    def _verify_and_count(self, snapshot: Snapshot) -> None:
        from kiwi_sidecar.maintenance.counting import count_keys

        check_snapshots(snapshot.volume, snapshot.view, snapshot.durable_sequences)
        instances = [snapshot.view / one.path for one in snapshot.state.layout.instances]
        # A new table is verified apart, and one that has rotted since it was stored does no harm.
        # Nor is the count worth a backup, if the memory for it is refused.
        with suppress(RocksError, OSError, Refusal):
            self.keys = count_keys(instances)

    def _send_piece(self, snapshot: Snapshot, file: PinnedFile, offset: int, size: int) -> None:
        with errors.reading(snapshot.volume):
            content = os.pread(file.descriptor, size, offset)
            if len(content) != size:
                raise OSError(f"{file.path} became shorter while it was read")
        self._pins.require_intact()
        digest = self._store(content)
        with self._mutex:
            self._digests[file.path][offset] = digest

    def _store(self, content: bytes) -> str:
        digest = digest_of(content)
        with self._mutex:
            if self._present.get(digest) == len(content):
                return digest
            self._present[digest] = len(content)  # if it fails, so does the backup
            self.sent_bytes += len(content)
        self._archive.objects.put(f"{self._archive.pieces_folder}/{digest}", content)
        failpoint("backup-piece-stored")
        return digest


def _paced(tasks: list[_Task], bytes_per_second: int) -> Iterator[_Task]:
    due = time.monotonic()
    for task in tasks:
        time.sleep(max(0, due - time.monotonic()))
        due = time.monotonic() + task.size / bytes_per_second
        yield task


def _verify_table(snapshot: Snapshot, file: PinnedFile) -> None:
    try:
        verify_table(snapshot.view / file.path, file.size, snapshot.view)
    except RocksError as error:
        raise Refusal(
            VolumeReason.TABLE_DAMAGED,
            expected=f"every block of {snapshot.volume / file.path} to match its checksum",
            found=str(error).partition(f" in {snapshot.view}")[0],
            next_step="Earlier backups are kept. Restore one, or move that file off the volume "
            "and run `kiwi-store accept VOLUME`.",
        ) from None
