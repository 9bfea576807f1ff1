"""Chooses what the engine should run with. A bad change never costs a store its engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar.kiwi.settings import check_settings
from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.service.engine import SupervisedEngine
from kiwi_sidecar.service.failures import as_refusals
from kiwi_sidecar.service.orders import Terms
from kiwi_sidecar.service.reasons import ServiceReason
from kiwi_sidecar.topology.state import StoreState

_RESTART_PENDING = Finding(
    reason=ServiceReason.RESTART_PENDING,
    expected="the engine to have the declared settings and password",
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


def choose_terms(
    site: Site, state: StoreState, declared: Mapping[str, str], engine: SupervisedEngine
) -> tuple[Terms, list[Finding]]:
    """Refuses bad settings or a bad password only if no engine has served with good ones."""
    former = engine.last_served
    warnings = []
    try:
        settings = _usable(declared, engine)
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
        password = former.password
        warnings.append(refusal.finding)
    if state.reshard and former and (settings, password) != (former.settings, former.password):
        settings, password = former.settings, former.password
        warnings.append(_RESTART_PENDING)
    (data_root,) = state.layout.data_roots
    terms = Terms(
        store_id=state.store_id,
        data_dir=site.volume / data_root,
        db_instance_num=state.topology.db_instance_num,
        address=site.address,
        port=site.port,
        password=password,
        settings=settings,
    )
    return terms, warnings


def _usable(declared: Mapping[str, str], engine: SupervisedEngine) -> dict[str, str]:
    check_settings(declared)
    if engine.rejected and engine.rejected[0] == declared:
        raise Refusal(
            ServiceReason.SETTINGS_REJECTED,
            expected="an engine that starts with the declared settings",
            found=engine.rejected[1].found,
            next_step="Correct the settings. Until then the engine keeps the former ones.",
        )
    return dict(declared)
