"""What the control process and its worker send each other. Both run the same code."""

from dataclasses import dataclass
from pathlib import Path

from kiwi_model.refusal import Finding
from kiwi_model.state import Layout
from kiwi_model.topology.moves import Move
from kiwi_model.topology.placement import Placement
from kiwi_sidecar.reshard.workspace import Workspace


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    source: Layout
    target: Placement
    move: Move
    hidden: tuple[str, ...]
    serving: bool  # an engine may be writing to the source
    threads: int

    @property
    def source_paths(self) -> dict[int, Path]:
        instances, volume = self.source.instances, self.workspace.volume
        return {number: volume / instances[number].path for number in self.move.sources}


@dataclass(frozen=True)
class RateLimit:
    bytes_per_second: int | None


@dataclass(frozen=True)
class Sealed:
    hidden: tuple[str, ...]
    superseded: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """Totals since the worker started."""

    rows: int
    size: int
    activity: int  # rises for as long as it gets anywhere


@dataclass(frozen=True)
class Copied:
    shares: tuple[float, ...]  # of each sender


@dataclass(frozen=True)
class Done:
    result: object


@dataclass(frozen=True)
class Refused:
    finding: Finding


@dataclass(frozen=True)
class Failed:
    cause: str
    is_out_of_space: bool
