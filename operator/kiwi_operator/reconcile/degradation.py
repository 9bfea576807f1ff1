"""What is wrong with a store, although it may be serving as its spec says."""

from collections.abc import Iterator

from kiwi_operator.reasons import DEGRADING, EventReason
from kiwi_operator.reconcile.facts import Note
from kiwi_operator.resource.status import BackupFailureStatus, Status


def backup_failure_note(url: str, failure: BackupFailureStatus) -> Note:
    cause = failure.cause
    message = f"The backup to {url} failed ({cause.reason}). {Note.of(cause).message}"
    return Note(EventReason.BACKUP_FAILED, message)


def _faults(status: Status) -> Iterator[Note]:
    for reason in DEGRADING:
        yield from (Note.of(one) for one in status.warnings if one.reason == reason)
    if (backup := status.backup) and (failure := backup.last_failure):
        success = backup.last_success
        if success is None or failure.started_at > success.started_at:
            yield backup_failure_note(backup.url, failure)


def worst(status: Status) -> Note | None:
    """Its message names the other faults too."""
    if not (faults := list(_faults(status))):
        return None
    reason, message = faults[0]
    others = dict.fromkeys(one.reason for one in faults if one.reason != reason)
    return Note(reason, f"{message} Also: {', '.join(others)}." if others else message)
