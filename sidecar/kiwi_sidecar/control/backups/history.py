"""How a store's backups have gone, kept in `work/`. Losing it only brings the next one forward."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from pydantic import ValidationError

from kiwi_model.protocol import (
    BackupFailure,
    BackupReport,
    BackupSettings,
    BackupSuccess,
    Message,
    Transfer,
)
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar import durable
from kiwi_sidecar.control.backups import timetable
from kiwi_sidecar.volume import layout

log = logging.getLogger(__name__)

_REMOVALS_LISTED = 20  # which fit into one Event
_CUT_SHORT = Finding(
    reason=BackupReason.INTERRUPTED,
    expected="the backup to finish",
    found="that the sidecar ended abruptly during it",
    next_step="If that happens again, check the sidecar's memory limit. It will try again.",
)


class _Record(Message):
    store_id: UUID
    owner: str | None  # a copy of the volume has this file too, and none of those backups
    report: BackupReport


class History:
    """Of one volume at one URL. One thread at a time changes it, and any may read `report`.

    Only the `note_` methods write, so that a refused volume stays as it is.
    """

    def __init__(self, volume: Path, store_id: UUID, settings: BackupSettings) -> None:
        self._store_id, self._owner, self._url = store_id, settings.owner, settings.url
        self._path = volume / layout.WORK / "backups.json"
        self.report = self._load()
        self.follow(settings)
        if running := self.report.running:  # so that a backup which kills the sidecar backs off
            self._change(running=None, last_failure=self._failure(running.started_at, _CUT_SHORT))

    def follow(self, settings: BackupSettings) -> None:
        self.settings = settings
        self.warning: Finding | None = None
        try:
            timetable.next_slot(settings, datetime.now(UTC))
        except Refusal as refusal:
            log.warning("%s", refusal)
            self.warning = refusal.finding
        self._change()

    def show(self, running: Transfer | None) -> None:
        self.report = self.report.model_copy(update={"running": running})

    def note_running(self, running: Transfer | None) -> None:
        self._record(running=running)

    def note_success(self, success: BackupSuccess) -> None:
        self._record(running=None, last_success=success)

    def note_failure(self, started_at: datetime, cause: Finding) -> None:
        self._record(running=None, last_failure=self._failure(started_at, cause))

    def note_removal(self, backup_id: str) -> None:
        log.info("Removed the expired backup %s from %s", backup_id, self._url)
        self._record(
            removed_count=self.report.removed_count + 1,
            last_removed=(*self.report.last_removed, backup_id)[-_REMOVALS_LISTED:],
        )

    def is_about(self, store_id: UUID, settings: BackupSettings) -> bool:
        return (store_id, settings.owner, settings.url) == (self._store_id, self._owner, self._url)

    @property
    def is_from_the_future(self) -> bool:
        """After the clock was set back. An old backup would pass for one that is asked for now."""
        return _is_ahead(self.report)

    def _failure(self, started_at: datetime, cause: Finding) -> BackupFailure:
        log.warning("The backup failed. %s", cause)
        former = self.report.last_failure if self.report.is_failing else None
        return BackupFailure(
            started_at=started_at,
            ended_at=datetime.now(UTC),
            cause=cause,
            in_a_row=former.in_a_row + 1 if former else 1,
        )

    def _load(self) -> BackupReport:
        with suppress(OSError, ValidationError):
            record = _Record.model_validate_json(self._path.read_bytes())
            subject = (record.store_id, record.owner, record.report.url)
            if subject == (self._store_id, self._owner, self._url) and not _is_ahead(record.report):
                return record.report
        return BackupReport(url=self._url, declared_at=datetime.now(UTC))

    def _change(self, **changes: object) -> None:
        self.report = timetable.planned(self.report.model_copy(update=changes), self.settings)

    def _record(self, **changes: object) -> None:
        self._change(**changes)
        record = _Record(store_id=self._store_id, owner=self._owner, report=self.report)
        try:
            self._path.parent.mkdir(exist_ok=True)
            durable.replace_file(self._path, record.model_dump_json().encode())
        except OSError as error:  # a full disk is no reason to stop backing up
            log.warning("Could not record how the backups have gone: %s", error)


def _is_ahead(report: BackupReport) -> bool:
    outcomes = (report.last_success, report.last_failure)
    times = [time for one in outcomes if one for time in (one.started_at, one.ended_at)]
    return max([report.declared_at, *times]) > datetime.now(UTC)
