"""Finds backups under a URL, which any number of stores may share."""

import re

from kiwi_model.backup.summary import BACKUP_ID, STORE_ID
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.backup.archive import Archive, Catalogue
from kiwi_sidecar.backup.storage import Objects, errors
from kiwi_sidecar.volume.errors import some_of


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
        raise Refusal(**catalogue.unreadable[doubtful].model_dump())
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
