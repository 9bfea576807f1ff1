"""How a store is to be served: which engines, on what terms, and behind which table."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from kiwi_model.state import Layout, Phase, StoreState
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import Routing
from kiwi_sidecar.processes import probe
from kiwi_sidecar.processes.launcher import Endpoint, Terms
from kiwi_sidecar.router.control import Engine, Table

_LOOPBACK = "127.0.0.1"
_ONE_ENGINE = bytes(REDIS_SLOTS)  # under Kiwi routing, Kiwi itself finds a key's instance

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


class Entrance(Endpoint):
    """What the router offers to clients. A change of it restarts no engine."""

    disabled_commands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choices:
    """What the user decides."""

    entrance: Entrance
    settings: dict[str, str]


@dataclass(frozen=True)
class Charter:
    volume: Path
    state: StoreState
    choices: Choices

    @property
    def roots(self) -> Roots:
        return roots_of(self.volume, self.state.layout)

    def terms_for(self, root: Path) -> Terms:
        instances = self.state.layout.instances
        return Terms(
            **private_endpoint().model_dump(),
            store_id=self.state.store_id,
            data_dir=root,
            db_instance_num=len(self.roots[root]),
            settings=self.choices.settings,
            is_routed=True,
            engine_count=len(self.roots),
            durable_sequences=tuple(instances[one].durable_sequence for one in self.roots[root]),
        )

    def includes(self, terms: Terms) -> bool:
        is_ours = terms.store_id == self.state.store_id and terms.data_dir in self.roots
        return is_ours and terms.is_routed

    def is_met_by(self, terms: Terms) -> bool:
        """A share that a reshard has outdated is no reason for a restart."""
        return self.includes(terms) and terms.settings == self.choices.settings

    def table(self, answered: Mapping[Path, Terms]) -> Table:
        """A switch can be undone only while none of its engines has taken a write, so none of them
        is given before all have answered."""
        on_trial = self._on_trial()
        withheld = on_trial if on_trial - answered.keys() else set()
        given = (None if root in withheld else answered.get(root) for root in self.roots)
        placement, entrance = self.state.layout.placement, self.choices.entrance
        return Table(
            epoch=self.state.epoch,
            slot_map=placement.slot_map() if placement.routing is Routing.REDIS else _ONE_ENGINE,
            engines=tuple(
                Engine(port=one.port, password=one.password) if one and one.password else None
                for one in given
            ),
            password=entrance.password,
            disabled_commands=entrance.disabled_commands,
        )

    def _on_trial(self) -> set[Path]:
        reshard = self.state.reshard
        if reshard and reshard.commit and reshard.phase is Phase.SWITCHING:
            return self.roots.keys() - roots_of(self.volume, reshard.commit.retired).keys()
        return set()
