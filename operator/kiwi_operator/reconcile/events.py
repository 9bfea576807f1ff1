"""Events tell of changes in status, so a state that lasts is told once."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from kiwi_model.state import Result
from kiwi_operator.kube import kinds
from kiwi_operator.reasons import EventReason, Wait
from kiwi_operator.reconcile.degradation import backup_failure_note
from kiwi_operator.reconcile.facts import Note
from kiwi_operator.reconcile.status import outcome_note
from kiwi_operator.resource.base import MANAGER, Json
from kiwi_operator.resource.status import BackupStatus, ConditionType, Status


class Event(NamedTuple):
    type: Literal["Normal", "Warning"]
    note: Note

    def about(self, store: Json, now: datetime) -> Json:
        subject = {key: store["metadata"][key] for key in ("namespace", "name", "uid")}
        name = f"{subject['name']}.{secrets.token_hex(8)}"  # so that a retry makes no second one
        return kinds.EVENT.header | {
            "metadata": {"namespace": subject["namespace"], "name": name},
            "involvedObject": kinds.STORE.header | subject,
            "type": self.type,
            "reason": self.note.reason,
            "message": self.note.message,
            "source": {"component": MANAGER},
            "count": 1,
            "firstTimestamp": now.isoformat(),
            "lastTimestamp": now.isoformat(),
        }


def _note_while_true(status: Status, kind: ConditionType) -> Note | None:
    condition = status.condition(kind)
    return Note(condition.reason, condition.message) if condition and condition.holds else None


def _removal_message(before: BackupStatus | None, after: BackupStatus) -> str | None:
    """Of all that retention has removed since, also while the operator was away."""
    if before is None or before.url != after.url:
        before = BackupStatus(url=after.url)
    new = [one for one in after.last_removed or () if one not in (before.last_removed or ())]
    if not new:
        return None
    more = (after.removed_count or 0) - (before.removed_count or 0) - len(new)
    others = f" The sidecar's log names {more} more." if more > 0 else ""
    return f"Retention removed {', '.join(new)} from {after.url}.{others}"


def _about_backups(before: BackupStatus | None, after: BackupStatus) -> Iterator[Event]:
    success, failure = after.last_success, after.last_failure
    if failure and failure != (before and before.last_failure):
        yield Event("Warning", backup_failure_note(after.url, failure))
    if success and success != (before and before.last_success):
        message = f"Backup {success.backup_id} is at {after.url}."
        yield Event("Normal", Note(EventReason.BACKUP_FINISHED, message))
    if removal := _removal_message(before, after):
        yield Event("Normal", Note(EventReason.BACKUP_REMOVED, removal))


def between(before: Status, after: Status) -> Iterator[Event]:
    outcome = after.last_reshard
    if outcome and outcome != before.last_reshard:
        yield Event(
            "Warning" if outcome.result is Result.FAILED else "Normal", outcome_note(outcome)
        )
    if after.backup:
        yield from _about_backups(before.backup, after.backup)
    if after.restore and not before.restore:
        yield Event("Normal", Note(Wait.RESTORING, "The store is being restored from a backup."))

    stall = _note_while_true(after, ConditionType.STALLED)
    if stall and stall != _note_while_true(before, ConditionType.STALLED):
        yield Event("Warning", stall)
    # By reason alone: the message of a wait for disk space changes with every write.
    for kind in (ConditionType.READY, ConditionType.RESHARDING):
        old, new = before.condition(kind), _note_while_true(after, kind)
        if new and (old is None or old.reason != new.reason):  # Unknown keeps its reason
            yield Event("Normal", new)
    for warning in after.warnings:
        if warning not in before.warnings:
            yield Event("Warning", Note.of(warning))
