"""A change of password, in which the password that clients are told always works."""

from datetime import datetime, timedelta
from typing import Self

from pydantic import AwareDatetime, Field

from kiwi_model.reasons import SettingReason
from kiwi_model.refusal import Finding
from kiwi_model.topology.model import Frozen

PASSWORDS_KEY = "passwords.json"
MAX_OVERLAP_SECONDS = 30 * 86_400


class FormerPassword(Frozen):
    password: str = Field(repr=False)
    replaced_at: AwareDatetime
    until: AwareDatetime


class Passwords(Frozen):
    """All of these are accepted."""

    current: str | None = Field(repr=False)  # None if clients need none
    next: str | None = Field(default=None, repr=False)  # clients have not been told it yet
    former: tuple[FormerPassword, ...] = ()

    @property
    def others(self) -> dict[str, datetime | None]:
        """Those beside `current`, each with its end if it has one."""
        lasting: dict[str, datetime | None] = {self.next: None} if self.next else {}
        return {one.password: one.until for one in self.former} | lasting

    def offering(self, wanted: str) -> Self:
        """The first step of a change."""
        return self.model_copy(update={"next": None if wanted == self.current else wanted})

    def switched(self, now: datetime, overlap: timedelta) -> Self:
        """The second step, once the store accepts `next`."""
        if self.next is None or self.current is None:
            return self
        replaced = FormerPassword(password=self.current, replaced_at=now, until=now + overlap)
        former = tuple(one for one in (*self.former, replaced) if one.password != self.next)
        return self.model_copy(update={"current": self.next, "next": None, "former": former})

    def within(self, now: datetime, overlap: timedelta) -> Self:
        """A shorter overlap applies to former passwords too. A longer one revives none."""
        former = tuple(
            one.model_copy(update={"until": until})
            for one in self.former
            if (until := min(one.until, one.replaced_at + overlap)) > now
        )
        return self.model_copy(update={"former": former})

    def warning(self) -> Finding | None:
        if not self.former:
            return None
        until = max(one.until for one in self.former)
        return Finding(
            reason=SettingReason.FORMER_PASSWORD_ACCEPTED,
            expected="every client to move to the new password",
            found=f"that a former one works until {until:%Y-%m-%d %H:%M:%S} UTC",
            next_step="Give them the new one by then. To end the former one now, set "
            "spec.auth.passwordOverlapSeconds to 0.",
        )
