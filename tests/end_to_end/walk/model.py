"""What the docs promise of a store, given the specs that it has had. It uses no product code."""

from dataclasses import dataclass
from typing import NamedTuple

BAD_SETTING = {"memory": "much"}
BAD_PASSWORD = "cut#short"
BAD_WINDOW = {"start": "00:00", "end": "23:59", "timeZone": "Europe/Atlantis"}
KIWIS_MAX_K = 1000


class Topology(NamedTuple):
    count: int
    routing: str

    def as_fields(self):
        return {"dbInstanceNum": self.count, "routing": self.routing}


class Layout(NamedTuple):
    topology: Topology
    pins: frozenset = frozenset()  # of (slot, instance)

    def __repr__(self):
        return f"{self.topology.count} {self.topology.routing} with {len(self.pins)} pinned slots"


def slots_of(choice):
    return range(choice["first"], choice.get("last", choice["first"]) + 1)


@dataclass
class Model:
    spec: dict
    possible: set  # the layouts that the volume may have; one, whenever the store is at rest
    users_password: str | None = None  # in the Secret that the user keeps
    is_approved: bool = False
    may_replace_pod: bool = False
    may_reshard: bool = False
    may_be_down: bool = False  # while something is wrong with the spec

    @property
    def stated(self):
        return Topology(self.spec["dbInstanceNum"], self.spec["routing"])

    @property
    def target(self):
        if reshard := self.spec.get("reshard"):
            count = reshard.get("dbInstanceNum", self.stated.count)
            return Topology(count, reshard.get("routing", self.stated.routing))
        return None

    @property
    def choices(self):
        return self.spec.get("reshard", {}).get("slots", [])

    @property
    def has_bad_choices(self):
        slots = [slot for choice in self.choices for slot in slots_of(choice)]
        return bool(slots) and (
            self.target.routing == "Kiwi"
            or len(set(slots)) < len(slots)
            or any(choice.get("instance", 0) >= self.target.count for choice in self.choices)
        )

    @property
    def faults(self):
        """The reasons for which the spec itself may be reported as Stalled."""
        uses_secret = "auth" in self.spec
        found = {
            "SettingInvalid": BAD_SETTING.items() <= self.spec.get("config", {}).items(),
            "PasswordInvalid": uses_secret and self.users_password == BAD_PASSWORD,
            "PasswordNotFound": uses_secret and self.users_password is None,
            "SpecInvalid": self.spec.get("reshard", {}).get("switchWindow") == BAD_WINDOW,
            "SlotChoiceInvalid": self.has_bad_choices,
        }
        return {reason for reason, holds in found.items() if holds}

    @property
    def max_k(self):
        return self.spec.get("config", {}).get("vector-max-k", KIWIS_MAX_K)

    def wanted_from(self, layout):
        """A pin lasts until it is freed, its instance goes, or the store leaves Redis routing."""
        if self.target is None or self.has_bad_choices:
            return layout
        if self.target.routing == "Kiwi":
            return Layout(self.target)
        pins = dict(layout.pins) | {
            slot: choice.get("instance") for choice in self.choices for slot in slots_of(choice)
        }
        kept = (pin for pin in pins.items() if pin[1] in range(self.target.count))
        return Layout(self.target, frozenset(kept))

    def must_wait(self, layout):
        """Whether the reshard that the spec asks of this layout lacks an approval."""
        if self.is_approved or self.wanted_from(layout) == layout:
            return False
        return (
            self.spec["reshard"].get("approval") == "Manual"
            or layout.topology.routing != self.target.routing
            or layout.topology == (1, "Kiwi")
        )

    def accept(self, spec):
        """Until the store is at rest, any spec that it has had may have been acted on, or not."""
        if spec.get("image") != self.spec.get("image"):
            self.may_replace_pod = True
        self.spec = spec
        self.is_approved &= "approvedPlan" in spec.get("reshard", {})
        self._allow_what_is_asked()

    def come_to_rest(self, layout):
        self.possible = {layout}
        self.may_reshard = False
        self._allow_what_is_asked()

    def _allow_what_is_asked(self):
        for layout in list(self.possible):
            wanted = self.wanted_from(layout)
            # Pinning slots where they already are moves nothing, and so needs no approval.
            if wanted != layout and (not self.must_wait(layout) or self.target == layout.topology):
                self.possible.add(wanted)
                self.may_reshard = True
