"""Chooses the settings and the password. A bad change never costs a store its engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar.kiwi.settings import check_settings
from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.service.charter import Choices, Entrance
from kiwi_sidecar.service.failures import as_refusals
from kiwi_sidecar.service.fleet import Fleet
from kiwi_sidecar.service.reasons import ServiceReason
from kiwi_sidecar.topology.state import StoreState

_RESTART_PENDING = Finding(
    reason=ServiceReason.RESTART_PENDING,
    expected="the engine to have the declared settings",
    found="the former ones, since a reshard is in progress",
    next_step="It restarts with the new ones when the reshard ends.",
)


@dataclass(frozen=True)
class Site:
    """What stays the same for a supervisor's whole life."""

    volume: Path
    address: str
    port: int
    read_password: Callable[[], str | None]
    token_file: Path | None = None  # in a pod, where the credentials are beside it


def choose(
    site: Site, state: StoreState, declared: Mapping[str, str], fleet: Fleet
) -> tuple[Choices, list[Finding]]:
    """Refuses bad settings or a bad password only if the store has not served with good ones."""
    former = fleet.last_served
    warnings = []
    try:
        settings = _usable(declared, fleet)
    except Refusal as refusal:
        if former is None:
            raise
        settings = former.settings
        warnings.append(refusal.finding)
    try:
        with as_refusals():
            password = site.read_password()
    except Refusal as refusal:
        if former is None:
            raise
        password = former.entrance.password
        warnings.append(refusal.finding)
    if state.reshard and former and settings != former.settings:
        settings = former.settings
        warnings.append(_RESTART_PENDING)
    entrance = Entrance(address=site.address, port=site.port, password=password)
    return Choices(entrance, settings), warnings


def _usable(declared: Mapping[str, str], fleet: Fleet) -> dict[str, str]:
    check_settings(declared)
    if fleet.rejected and fleet.rejected[0] == declared:
        raise Refusal(
            ServiceReason.SETTINGS_REJECTED,
            expected="an engine that starts with the declared settings",
            found=fleet.rejected[1].found,
            next_step="Correct the settings. Until then the engine keeps the former ones.",
        )
    return dict(declared)
