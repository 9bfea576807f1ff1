"""Which backups to keep. Every rule is a count, so no outage or wrong clock expires them all."""

from collections.abc import Iterable
from datetime import UTC
from typing import Annotated

from pydantic import Field

from kiwi_sidecar.backup_models.summary import BackupSummary
from kiwi_sidecar.topology.model import Frozen

MAX_KEPT = 10_000
Count = Annotated[int, Field(ge=1, le=MAX_KEPT)]


def oldest_first(backups: Iterable[BackupSummary]) -> list[BackupSummary]:
    return sorted(backups, key=lambda one: (one.number, one.started_at))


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

    def expired(self, backups: Iterable[BackupSummary]) -> list[BackupSummary]:
        """Oldest first. Every rule keeps the newest."""
        if self.keeps_all:
            return []
        ordered = oldest_first(backups)
        kept = {one.id for one in ordered[::-1][: self.last or 0]}
        for count, period in ((self.daily, "%F"), (self.weekly, "%G-%V"), (self.monthly, "%Y-%m")):
            newest: dict[str, str] = {}
            for one in reversed(ordered):
                newest.setdefault(one.started_at.astimezone(UTC).strftime(period), one.id)
            kept.update(list(newest.values())[: count or 0])
        return [one for one in ordered if one.id not in kept]
