"""How a store's backups have gone, and when the next is due.

It is kept in `work/`. Losing it only brings the next backup forward.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import ValidationError

from kiwi_model import protocol
from kiwi_model.protocol import BackupReport, BackupSettings
from kiwi_model.reasons import BackupReason, ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar import durable
from kiwi_sidecar.volume import layout

log = logging.getLogger(__name__)

_REMOVALS_LISTED = 20  # which fit into one Event
_CUT_SHORT = Finding(
    reason=BackupReason.INTERRUPTED,
    expected="the backup to finish",
    found="that the sidecar ended abruptly during it",
    next_step="If that happens again, check the sidecar's memory limit. It will try again.",
)
_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = 5  # with six, tools disagree on whether the first or the last is the odd one
_LONGEST_TEXT = 256
_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(minutes=15)


class _Record(protocol.Message):
    store_id: UUID
    owner: str | None  # a copy of the volume has this file too, and none of those backups
    report: protocol.BackupReport


class History:
    """Of one volume at one URL. One thread at a time changes it, and any may read `report`.

    Only the `note_` methods write, so that a refused volume stays as it is.
    """

    def __init__(self, volume: Path, store_id: UUID, settings: protocol.BackupSettings) -> None:
        self._store_id, self._owner, self._url = store_id, settings.owner, settings.url
        self._path = volume / layout.WORK / "backups.json"
        self.report = self._load()
        self.follow(settings)
        if running := self.report.running:  # so that a backup which kills the sidecar backs off
            self._change(running=None, last_failure=self._failure(running.started_at, _CUT_SHORT))

    def follow(self, settings: protocol.BackupSettings) -> None:
        self.settings = settings
        self.warning: Finding | None = None
        try:
            next_slot(settings, datetime.now(UTC))
        except Refusal as refusal:
            log.warning("%s", refusal)
            self.warning = refusal.finding
        self._change()

    def show(self, running: protocol.Transfer | None) -> None:
        self.report = self.report.model_copy(update={"running": running})

    def note_running(self, running: protocol.Transfer | None) -> None:
        self._record(running=running)

    def note_success(self, success: protocol.BackupSuccess) -> None:
        self._record(running=None, last_success=success)

    def note_failure(self, started_at: datetime, cause: Finding) -> None:
        self._record(running=None, last_failure=self._failure(started_at, cause))

    def note_removal(self, backup_id: str) -> None:
        log.info("Removed the expired backup %s from %s", backup_id, self._url)
        self._record(
            removed_count=self.report.removed_count + 1,
            last_removed=(*self.report.last_removed, backup_id)[-_REMOVALS_LISTED:],
        )

    def is_about(self, store_id: UUID, settings: protocol.BackupSettings) -> bool:
        return (store_id, settings.owner, settings.url) == (self._store_id, self._owner, self._url)

    @property
    def is_from_the_future(self) -> bool:
        """After the clock was set back. An old backup would pass for one that is asked for now."""
        return _is_ahead(self.report)

    def _failure(self, started_at: datetime, cause: Finding) -> protocol.BackupFailure:
        log.warning("The backup failed. %s", cause)
        former = self.report.last_failure if self.report.is_failing else None
        return protocol.BackupFailure(
            started_at=started_at,
            ended_at=datetime.now(UTC),
            cause=cause,
            in_a_row=former.in_a_row + 1 if former else 1,
        )

    def _load(self) -> protocol.BackupReport:
        with suppress(OSError, ValidationError):
            record = _Record.model_validate_json(self._path.read_bytes())
            subject = (record.store_id, record.owner, record.report.url)
            if subject == (self._store_id, self._owner, self._url) and not _is_ahead(record.report):
                return record.report
        return protocol.BackupReport(url=self._url, declared_at=datetime.now(UTC))

    def _change(self, **changes: object) -> None:
        self.report = planned(self.report.model_copy(update=changes), self.settings)

    def _record(self, **changes: object) -> None:
        self._change(**changes)
        record = _Record(store_id=self._store_id, owner=self._owner, report=self.report)
        try:
            self._path.parent.mkdir(exist_ok=True)
            durable.replace_file(self._path, record.model_dump_json().encode())
        except OSError as error:  # a full disk is no reason to stop backing up
            log.warning("Could not record how the backups have gone: %s", error)


def _is_ahead(report: protocol.BackupReport) -> bool:
    outcomes = (report.last_success, report.last_failure)
    times = [time for one in outcomes if one for time in (one.started_at, one.ended_at)]
    return max([report.declared_at, *times]) > datetime.now(UTC)


def next_slot(settings: BackupSettings, after: datetime) -> datetime | None:
    """None with no schedule. As in cron, a fixed time that the clocks skip comes right after the
    change, and one that they repeat comes once."""
    zone = _zone(settings.time_zone)
    if (schedule := settings.schedule) is None:
        return None
    expression = _NAMES.get(schedule.strip().lower(), schedule)
    try:
        if len(expression) > _LONGEST_TEXT or len(expression.split()) != _FIELDS:
            raise CronSimError("Not five fields")
        slots = (slot.astimezone(UTC) for slot in CronSim(expression, after.astimezone(zone)))
        return next(slot for slot in slots if slot > after)
    except (CronSimError, StopIteration) as error:
        raise Refusal(
            ServiceReason.SCHEDULE_INVALID,
            expected="a cron schedule such as '30 2 * * *', or a name such as @daily",
            found=f"{schedule[:_LONGEST_TEXT]!r} ({str(error).lower() or 'it never comes'})",
            next_step="Correct the schedule. No backup is scheduled until then.",
        ) from None


def planned(history: BackupReport, settings: BackupSettings) -> BackupReport:
    """With its times filled in. However many slots have been missed, one backup makes up for them.

    Under a bad schedule a backup counts as overdue, so that an alert on its age fires.
    """
    success, failure = history.last_success, history.last_failure
    due_at: datetime | None = history.declared_at
    next_at = due_at
    if success:
        next_at = _slot_if_valid(settings, success.started_at)
        due_at = (next_at or success.started_at) if settings.schedule is not None else None
    if failure and history.is_failing:
        delay = min(_FIRST_RETRY * 2 ** min(failure.in_a_row - 1, 10), _LONGEST_RETRY)
        retry_at = failure.ended_at + delay
        next_at = min(retry_at, _slot_if_valid(settings, failure.ended_at) or retry_at)
    return history.model_copy(update={"due_at": due_at, "next_at": next_at})


def _slot_if_valid(settings: BackupSettings, after: datetime) -> datetime | None:
    try:
        return next_slot(settings, after)
    except Refusal:
        return None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refusal(
            ServiceReason.SCHEDULE_INVALID,
            expected="a time zone such as UTC or Europe/Berlin",
            found=repr(name[:_LONGEST_TEXT]),
            next_step="Correct the time zone. No backup is scheduled until then.",
        ) from None
