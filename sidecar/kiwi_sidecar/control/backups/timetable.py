"""When the next backup is due. It has no clock of its own."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from kiwi_model.protocol import BackupReport, BackupSettings
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal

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
