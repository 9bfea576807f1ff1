"""How a store is to be served: which engines, on what terms, and behind which table."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from kiwi_sidecar.router.control import Engine, Table
from kiwi_sidecar.service import probe
from kiwi_sidecar.service.orders import Endpoint, Terms
from kiwi_sidecar.topology.model import Routing
from kiwi_sidecar.topology.state import Layout, Phase, StoreState

_LOOPBACK = "127.0.0.1"

Roots = Mapping[Path, tuple[int, ...]]  # each engine's data directory, and the instances in it


def roots_of(volume: Path, layout: Layout) -> Roots:
    return _group(volume, tuple(one.path for one in layout.instances))


@lru_cache(maxsize=4)
def _group(volume: Path, paths: tuple[str, ...]) -> Roots:
    roots: dict[Path, tuple[int, ...]] = {}
    for number, path in enumerate(paths):
        root = (volume / path).parent
        roots[root] = (*roots.get(root, ()), number)
    return roots


def private_endpoint() -> Endpoint:
    """For one start of an engine that no client may reach."""
    return Endpoint(
        address=_LOOPBACK, port=probe.reserve_port(_LOOPBACK), password=secrets.token_hex(16)
    )


@dataclass(frozen=True)
class Choices:
    """What the user decides."""

    entrance: Endpoint  # where clients connect
    settings: dict[str, str]


@dataclass(frozen=True)
class Charter:
    volume: Path
    state: StoreState
    choices: Choices

    @property
    def roots(self) -> Roots:
        return roots_of(self.volume, self.state.layout)

    @property
    def is_routed(self) -> bool:
        return self.state.layout.placement.routing is Routing.REDIS

    @property
    def needs_router(self) -> bool:
        """Also ahead of a change of routing, so that its start is no part of the pause."""
        reshard = self.state.reshard
        if reshard and reshard.phase is not Phase.PREPARING and not reshard.is_committed:
            return self.is_routed or reshard.target.routing is Routing.REDIS
        return self.is_routed

    def terms_for(self, root: Path) -> Terms:
        endpoint = private_endpoint() if self.is_routed else self.choices.entrance
        return Terms(
            **endpoint.model_dump(),
            store_id=self.state.store_id,
            data_dir=root,
            db_instance_num=len(self.roots[root]),
            settings=self.choices.settings,
            is_routed=self.is_routed,
            engine_count=len(self.roots),
        )

    def includes(self, terms: Terms) -> bool:
        return terms.store_id == self.state.store_id and terms.data_dir in self.roots

    def is_met_by(self, terms: Terms) -> bool:
        """A share that a reshard has outdated is no reason for a restart."""
        is_in_place = self.is_routed or terms.endpoint == self.choices.entrance
        return self.includes(terms) and is_in_place and terms.settings == self.choices.settings

    def table(self, answered: Mapping[Path, Terms]) -> Table:
        """A switch can be undone only while none of its engines has taken a write, so none of them
        is given before all have answered."""
        on_trial = self._on_trial()
        withheld = on_trial if on_trial - answered.keys() else set()
        given = (None if root in withheld else answered.get(root) for root in self.roots)
        return Table(
            epoch=self.state.epoch,
            slot_map=self.state.layout.placement.slot_map(),
            engines=tuple(
                Engine(port=one.port, password=one.password) if one and one.password else None
                for one in given
            ),
            password=self.choices.entrance.password,
        )

    def _on_trial(self) -> set[Path]:
        reshard = self.state.reshard
        if reshard and reshard.commit and reshard.phase is Phase.SWITCHING:
            return self.roots.keys() - roots_of(self.volume, reshard.commit.retired).keys()
        return set()
