"""Finds and reads the backups under a URL, where each store has an archive of its own.

STORE-ID/backups/BACKUP-ID    an entry
STORE-ID/pieces/SHA-256       part of a file
STORE-ID/claims/NAME          a lock: see `locks`
"""

import hashlib
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from kiwi_model.backup.retention import oldest_first
from kiwi_model.backup.summary import BACKUP_ID, STORE_ID, BackupSummary
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.backup.storage import Objects, errors
from kiwi_sidecar.backup.storage.tasks import as_finished
from kiwi_sidecar.backup.stored import Entry, Index, Piece, StoredFile
from kiwi_sidecar.volume.errors import some_of

# What is wrong with one backup, as opposed to the way to it.
FAULTS = (
    BackupReason.DAMAGED,
    BackupReason.INCOMPLETE,
    BackupReason.PATH_UNSAFE,
    BackupReason.FORMAT_UNKNOWN,
)


@dataclass
class Catalogue:
    """By backup ID."""

    entries: dict[str, Entry] = field(default_factory=dict)
    unreadable: dict[str, Finding] = field(default_factory=dict)

    @property
    def summaries(self) -> list[BackupSummary]:
        return oldest_first(entry.summary for entry in self.entries.values())


class Archive:
    def __init__(self, objects: Objects, store_id: str) -> None:
        self.objects, self.store_id = objects, store_id
        self.entries_folder = f"{store_id}/backups"
        self.pieces_folder = f"{store_id}/pieces"
        self.locks_folder = f"{store_id}/claims"

    def url_of(self, key: str) -> str:
        return f"{self.objects.location}/{key}"

    def backup_ids(self) -> list[str]:
        names = (one.name for one in self.objects.listing(self.entries_folder))
        return [name for name in names if re.fullmatch(BACKUP_ID, name)]

    def catalogue(self) -> Catalogue:
        catalogue = Catalogue()
        for backup_id, found in as_finished(self._entry_or_fault, self.backup_ids()):
            if isinstance(found, Entry):
                catalogue.entries[backup_id] = found
            elif found:
                catalogue.unreadable[backup_id] = found
        return catalogue

    def entry(self, backup_id: str) -> Entry:
        key = f"{self.entries_folder}/{backup_id}"
        if (content := self.objects.read(key, _entry_bytes)) is None:
            raise errors.not_found(f"the backup {backup_id}", "that it has just been removed")
        entry = Entry.decode(content, self.url_of(key))
        if (entry.summary.id, str(entry.summary.store_id)) != (backup_id, self.store_id):
            raise errors.damaged(self.url_of(key), "the entry of another backup")
        return entry

    def index(self, entry: Entry) -> Index:
        shown_as = f"the index of backup {entry.summary.id}"
        content = io.BytesIO()
        for piece in entry.index.pieces:
            self.fetch(piece, shown_as, content)
        return Index.decode(content.getvalue(), shown_as)

    def piece_sizes(self) -> dict[str, int]:
        return {one.name: one.size for one in self.objects.listing(self.pieces_folder)}

    def fetch(self, piece: Piece, needed_by: str, target: BinaryIO | None = None) -> int:
        """Returns its size. `target` gets it at its offset, before its checksum is judged."""

        def is_right(chunks: Iterator[bytes]) -> bool:
            checksum, size = hashlib.sha256(), 0
            if target:
                target.seek(piece.offset)
            for chunk in chunks:
                if (size := size + len(chunk)) > piece.size:
                    return False
                checksum.update(chunk)
                if target:
                    target.write(chunk)
            return (size, checksum.hexdigest()) == (piece.size, piece.digest)

        key = f"{self.pieces_folder}/{piece.digest}"
        if (verdict := self.objects.read(key, is_right)) is None:
            raise errors.incomplete(needed_by, self.url_of(key))
        if not verdict:
            raise errors.damaged(self.url_of(key), f"another checksum, in a piece of {needed_by}")
        return piece.size

    def require_pieces(self, files: Iterable[StoredFile], sizes: Mapping[str, int]) -> None:
        """Goes by a listing, so it reads none."""
        for file in files:
            for piece in file.pieces:
                url = self.url_of(f"{self.pieces_folder}/{piece.digest}")
                if piece.digest not in sizes:
                    raise errors.incomplete(file.path, url)
                if sizes[piece.digest] != piece.size:
                    raise errors.damaged(url, f"{sizes[piece.digest]} bytes, not {piece.size}")

    def _entry_or_fault(self, backup_id: str) -> Entry | Finding | None:
        try:
            return self.entry(backup_id)
        except Refusal as refusal:
            if refusal.reason == BackupReason.NOT_FOUND:
                return None
            if refusal.reason in FAULTS:
                return refusal.finding
            raise


def _entry_bytes(chunks: Iterator[bytes]) -> bytes:
    """An entry is far smaller than a chunk. Whatever is larger fails its checksum."""
    return b"".join(itertools.islice(chunks, 2))


def archives(objects: Objects) -> list[Archive]:
    names = sorted({name for name in objects.folders() if re.fullmatch(STORE_ID, name)})
    return [Archive(objects, name) for name in names]


def choose(objects: Objects, choice: str | None) -> tuple[Archive, str]:
    """`choice` is a backup's ID, a store's ID for its newest, or None if there is one store."""
    found = archives(objects)
    if choice and re.fullmatch(BACKUP_ID, choice):
        for archive in found:
            if choice in archive.backup_ids():
                return archive, choice
        raise errors.not_found(f"the backup {choice} at {objects.location}", "no such backup")
    found = [one for one in found if choice in (None, one.store_id) and one.backup_ids()]
    if not found:
        whose = f" of store {choice}" if choice else ""
        raise errors.not_found(f"a backup{whose} at {objects.location}", "none")
    if len(found) > 1:
        raise _ambiguous(
            f"the backups of one store at {objects.location}",
            f"those of {some_of(one.store_id for one in found)}",
            "a backup's ID, or a store's ID for its newest",
        )
    return found[0], _newest(found[0], found[0].catalogue())


def _newest(archive: Archive, catalogue: Catalogue) -> str:
    newest = {one.owner: one.id for one in catalogue.summaries}
    if len(newest) > 1:
        raise _ambiguous(
            f"the backups of store {archive.store_id} to come from one volume",
            some_of(f"{backup_id} from {owner}" for owner, backup_id in newest.items()),
            "a backup's ID",
        )
    chosen = next(iter(newest.values()), "")
    # An entry that cannot be read may be the newest, and only its name says when it was made.
    doubtful = max(catalogue.unreadable, default="")
    if doubtful and doubtful.partition("-")[0] >= chosen.partition("-")[0]:
        raise Refusal.of(catalogue.unreadable[doubtful])
    if not chosen:
        raise errors.not_found(f"a backup of store {archive.store_id}", "none")
    return chosen


def _ambiguous(expected: str, found: str, remedy: str) -> Refusal:
    return Refusal(
        BackupReason.AMBIGUOUS,
        expected=expected,
        found=found,
        next_step=f"Give {remedy}, as `--backup` or `bootstrap.restore.backup`. "
        "`kiwi-store backups URL` lists them.",
    )
