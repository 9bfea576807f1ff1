"""How a store is to be served: which engines, with what settings, and behind which table.

A bad change of settings never costs a store its engine: `choose` keeps the former ones.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from pydantic import AwareDatetime, Field

from kiwi_model.access.passwords import Passwords
from kiwi_model.access.tls import Certificate
from kiwi_model.command_names import check_disabled
from kiwi_model.engine_memory import Engines, fitted, misfit, most_bytes
from kiwi_model.protocol import Declaration
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.settings import check_settings
from kiwi_model.state import Layout, Phase, StoreState
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import Routing
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.launcher import Endpoint, EngineConfig
from kiwi_sidecar.router.control import Engine, Table

_LOOPBACK = "127.0.0.1"
_ONE_ENGINE = bytes(REDIS_SLOTS)  # under Kiwi routing, Kiwi itself finds a key's instance

Roots = Mapping[Path, tuple[int, ...]]  # each engine's data directory, and the instances in it

Choice = TypeVar("Choice")

_RESTART_PENDING = Finding(
    reason=ServiceReason.RESTART_PENDING,
    expected="the engine to have the declared settings",
    found="the former ones, since a reshard is in progress",
    next_step="It restarts with the new ones when the reshard ends.",
)
Rejected = tuple[Mapping[str, str], Finding]  # settings that failed a start, and how


def roots_of(volume: Path, layout: Layout) -> Roots:
    return _group(volume, tuple(one.data_root for one in layout.instances))


@lru_cache(maxsize=4)
def _group(volume: Path, data_roots: tuple[str, ...]) -> Roots:
    roots: dict[Path, tuple[int, ...]] = {}
    for number, data_root in enumerate(data_roots):
        root = volume / data_root
        roots[root] = (*roots.get(root, ()), number)
    return roots


def private_endpoint() -> Endpoint:
    """For one start of an engine that no client may reach."""
    return Endpoint(
        address=_LOOPBACK, port=probe.reserve_port(_LOOPBACK), password=secrets.token_hex(16)
    )


class ClientEndpoint(Endpoint):
    """What the router offers to clients. A change of it restarts no engine."""

    other_passwords: dict[str, AwareDatetime | None] = Field(default={}, repr=False)
    certificate: Certificate | None = None
    disabled_commands: tuple[str, ...] = ()
    latency_cpu: float = 0


@dataclass(frozen=True)
class UserSettings:
    """What the user decides."""

    endpoint: ClientEndpoint
    settings: dict[str, str]


@dataclass(frozen=True)
class ServingPlan:
    volume: Path
    state: StoreState
    chosen: UserSettings
    memory_limit: int | None = None  # for all engines together

    @property
    def roots(self) -> Roots:
        return roots_of(self.volume, self.state.layout)

    def config_for(self, root: Path) -> EngineConfig:
        instances = self.state.layout.instances
        return EngineConfig(
            **private_endpoint().model_dump(),
            store_id=self.state.store_id,
            data_dir=root,
            db_instance_num=len(self.roots[root]),
            settings=self.chosen.settings,
            is_routed=True,
            engine_count=len(self.roots),
            memory_limit=self.memory_limit,
            durable_sequences=tuple(instances[one].durable_sequence for one in self.roots[root]),
        )

    def includes(self, config: EngineConfig) -> bool:
        is_ours = config.store_id == self.state.store_id and config.data_dir in self.roots
        return is_ours and config.is_routed

    def is_met_by(self, config: EngineConfig) -> bool:
        has_settings = self.includes(config) and config.settings == self.chosen.settings
        return has_settings and not self._crowds_out_others(config)

    def _crowds_out_others(self, config: EngineConfig) -> bool:
        """An engine that ran through a reshard has its former share of the memory. That needs a
        restart only if it could outgrow its part of the limit, and a new start would take less."""
        limit, engines = (
            self.memory_limit,
            Engines(len(self.roots), len(self.state.layout.instances)),
        )
        is_current = (config.engines, config.memory_limit) == (engines, limit)
        if limit is None or is_current or self.state.reshard:
            return False
        share = most_bytes(config.fitted_settings, config.engines) / config.engine_count
        afresh = most_bytes(fitted(config.settings, engines, limit), engines)
        return share > max(limit, afresh) / engines.processes

    def table(self, answered: Mapping[Path, EngineConfig]) -> Table:
        """A switch can be undone only while none of its engines has taken a write, so none of them
        is given before all have answered."""
        on_trial = self._on_trial()
        withheld = on_trial if on_trial - answered.keys() else set()
        given = (None if root in withheld else answered.get(root) for root in self.roots)
        placement, endpoint = self.state.layout.placement, self.chosen.endpoint
        return Table(
            epoch=self.state.epoch,
            slot_map=placement.slot_map() if placement.routing is Routing.REDIS else _ONE_ENGINE,
            engines=tuple(
                Engine(port=one.port, password=one.password) if one and one.password else None
                for one in given
            ),
            password=endpoint.password,
            other_passwords=endpoint.other_passwords,
            certificate=endpoint.certificate,
            disabled_commands=endpoint.disabled_commands,
            latency_cpu=endpoint.latency_cpu,
        )

    def _on_trial(self) -> set[Path]:
        reshard = self.state.reshard
        if reshard and reshard.commit and reshard.phase is Phase.SWITCHING:
            return self.roots.keys() - roots_of(self.volume, reshard.commit.retired).keys()
        return set()


@dataclass(frozen=True)
class StoreOptions:
    """What stays the same for a supervisor's whole life."""

    volume: Path
    address: str
    port: int
    read_passwords: Callable[[], Passwords]
    token_file: Path | None = None  # in a pod, where the credentials are beside it
    read_certificate: Callable[[], Certificate] | None = None  # only if TLS is declared
    engine_memory_limit: int | None = None


def choose(
    options: StoreOptions,
    state: StoreState,
    declaration: Declaration,
    former: UserSettings | None,
    rejected: Rejected | None,
    *,
    is_port_open: bool = False,
) -> tuple[UserSettings, list[Finding]]:
    """Refuses a bad value only if the store has not served with a good one."""
    warnings: list[Finding] = []

    def new_or_former(
        new: Callable[[], Choice],
        of_former: Callable[[UserSettings], Choice],
        may_keep: bool = True,
    ) -> Choice:
        try:
            with as_refusals():
                return new()
        except Refusal as refusal:
            if former is None or not may_keep:
                raise
            warnings.append(refusal.finding)
            return of_former(former)

    settings = new_or_former(
        lambda: _usable(declaration.config, rejected), lambda one: one.settings
    )
    is_deferred = state.requested_reshard or state.phase is Phase.SWITCHING
    if is_deferred and former and settings != former.settings:
        settings = former.settings
        warnings.append(_RESTART_PENDING)
    now = datetime.now(UTC)

    def read_passwords() -> tuple[str | None, dict[str, datetime | None]]:
        overlap = timedelta(seconds=declaration.password_overlap_seconds)
        passwords = options.read_passwords().within(now, overlap)
        warnings.extend(filter(None, [passwords.warning()]))
        return passwords.current, passwords.others

    password, other_passwords = new_or_former(
        read_passwords, lambda one: (one.endpoint.password, one.endpoint.other_passwords)
    )
    certificate: Certificate | None = None
    if declaration.tls:
        assert options.read_certificate
        # An open port goes on without TLS until the certificate comes. A closed one waits for it.
        may_keep = is_port_open or bool(former and former.endpoint.certificate)
        certificate = new_or_former(
            options.read_certificate, lambda one: one.endpoint.certificate, may_keep
        )
        warnings.extend(filter(None, [certificate.warning(now) if certificate else None]))
    coming = [state.reshard.plan.target] if state.reshard else []
    for topology in (state.topology, *coming):
        if finding := misfit(settings, topology, options.engine_memory_limit):
            warnings.append(finding)
    endpoint = ClientEndpoint(
        address=options.address,
        port=options.port,
        password=password,
        other_passwords=other_passwords,
        certificate=certificate,
        disabled_commands=new_or_former(
            lambda: _disabled(declaration), lambda one: one.endpoint.disabled_commands
        ),
        latency_cpu=declaration.latency_cpu,
    )
    return UserSettings(endpoint, settings), warnings


def _disabled(declaration: Declaration) -> tuple[str, ...]:
    check_disabled(declaration.disabled_commands)
    return declaration.disabled_commands


def _usable(declared: Mapping[str, str], rejected: Rejected | None) -> dict[str, str]:
    check_settings(declared)
    if rejected and rejected[0] == declared:
        raise Refusal(
            ServiceReason.SETTINGS_REJECTED,
            expected="an engine that starts with the declared settings",
            found=rejected[1].found,
            next_step="Correct the settings. Until then the engine keeps the former ones.",
        )
    return dict(declared)
