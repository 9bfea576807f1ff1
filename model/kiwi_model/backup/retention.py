"""Which backups to keep. Every rule is a count, so no outage or wrong clock expires them all.

Age only ever keeps more.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from kiwi_model.backup.summary import BackupSummary
from kiwi_model.topology.model import Frozen

MAX_KEPT = 10_000
Count = Annotated[int, Field(ge=1, le=MAX_KEPT)]
# Or the backup after a mistake would replace the good one of the same day.
_YOUNG = timedelta(days=2)
_AFTER_A_SWITCH = timedelta(weeks=1)


def oldest_first(backups: Iterable[BackupSummary]) -> list[BackupSummary]:
    return sorted(backups, key=lambda one: (one.number, one.started_at))


def epoch_seen_at(earlier: Iterable[BackupSummary], epoch: int, now: datetime) -> datetime:
    """Handed from each backup to the next, since the first to have an epoch may be pruned."""
    previous = next(reversed(oldest_first(earlier)), None)
    return _seen_at(previous) if previous and previous.epoch == epoch else now


def _seen_at(backup: BackupSummary) -> datetime:
    return backup.epoch_seen_at or backup.started_at


class Retention(Frozen):
    """A backup stays if any rule keeps it. With no rule, all stay."""

    last: Count | None = None
    # The newest backup of each of so many days, weeks or months that have one, in UTC.
    daily: Count | None = None
    weekly: Count | None = None
    monthly: Count | None = None

    @property
    def keeps_all(self) -> bool:
        return not (self.last or self.daily or self.weekly or self.monthly)

    def expired(self, backups: Iterable[BackupSummary], now: datetime) -> list[BackupSummary]:
        """Of one volume's backups, oldest first. Every rule keeps the newest."""
        if self.keeps_all:
            return []
        ordered = oldest_first(backups)
        kept = {one.id for one in ordered[::-1][: self.last or 0]}
        for count, period in ((self.daily, "%F"), (self.weekly, "%G-%V"), (self.monthly, "%Y-%m")):
            newest: dict[str, str] = {}
            for one in reversed(ordered):
                newest.setdefault(one.started_at.astimezone(UTC).strftime(period), one.id)
            kept.update(list(newest.values())[: count or 0])
        if self.daily or self.weekly or self.monthly:
            kept.update(one.id for one in ordered if now - one.finished_at < _YOUNG)
        # A switch raises the epoch, so the backup before it needs no mark, whoever made it.
        for before, after in pairwise(ordered):
            if before.epoch != after.epoch and now - _seen_at(after) < _AFTER_A_SWITCH:
                kept.add(before.id)
        return [one for one in ordered if one.id not in kept]
