"""Chooses the settings, the password and the disabled commands.

A bad change never costs a store its engine.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from kiwi_model.command_names import check_disabled
from kiwi_model.protocol import Declaration
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.settings import check_settings
from kiwi_model.state import StoreState
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.processes.group import Fleet
from kiwi_sidecar.processes.plan import Choices, Entrance

Choice = TypeVar("Choice")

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
    site: Site, state: StoreState, declaration: Declaration, fleet: Fleet
) -> tuple[Choices, list[Finding]]:
    """Refuses a bad choice only if the store has not served with a good one."""
    former = fleet.last_served
    warnings = []

    def new_or_former(new: Callable[[], Choice], of_former: Callable[[Choices], Choice]) -> Choice:
        try:
            with as_refusals():
                return new()
        except Refusal as refusal:
            if former is None:
                raise
            warnings.append(refusal.finding)
            return of_former(former)

    settings = new_or_former(lambda: _usable(declaration.config, fleet), lambda one: one.settings)
    if state.reshard and former and settings != former.settings:
        settings = former.settings
        warnings.append(_RESTART_PENDING)
    entrance = Entrance(
        address=site.address,
        port=site.port,
        password=new_or_former(site.read_password, lambda one: one.entrance.password),
        disabled_commands=new_or_former(
            lambda: _disabled(declaration), lambda one: one.entrance.disabled_commands
        ),
    )
    return Choices(entrance, settings), warnings


def _disabled(declaration: Declaration) -> tuple[str, ...]:
    check_disabled(declaration.disabled_commands)
    return declaration.disabled_commands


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
