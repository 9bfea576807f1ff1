"""Makes the stores of one run, and takes each measurement once however many rows need it."""

import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import commands, in_process, online, peers, sandboxed, traffic
from benchmarks.generated import clone, write_store
from benchmarks.shapes import Dataset
from benchmarks.timing import Timing, median_of, on_cpus
from kiwi_model.topology.model import Routing, Topology

_TRAFFIC_SECONDS, _LEAST_TRAFFIC_SECONDS = 3, 0.5


class Source(NamedTuple):
    """A store to generate."""

    shape: str
    live_bytes: float
    instances: int = 3
    routing: Routing = Routing.KIWI
    scales: bool = True
    is_compressed: bool = False  # as Kiwi would have it if it were larger


def _warm(volume: Path) -> None:
    """The peers' data is in memory, and generating ours leaves none of it there."""
    buffer = bytearray(1 << 20)
    for table in volume.rglob("*.sst"):
        with table.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _once(measure: Callable) -> Callable:
    @functools.wraps(measure)
    def remembering(lab: "Lab", *arguments: object):
        key = (measure.__name__, *arguments)
        if key not in lab.taken:
            lab.taken[key] = measure(lab, *arguments)
        return lab.taken[key]

    return remembering


@dataclass
class Lab:
    scratch: Path
    seed: int
    scale: float
    rounds: int
    loads_all: bool

    def __post_init__(self) -> None:
        self.taken: dict[tuple, object] = {}
        self._kept: Source | None = None
        self._table_bytes: dict[Source, int] = {}

    @_once
    def dataset(self, source: Source) -> Dataset:
        scale = self.scale if source.scales else 1
        return Dataset.of(source.shape, source.live_bytes * scale, self.seed)

    def size(self, source: Source) -> int:
        """The greater of its logical bytes and its tables' bytes. It has been generated."""
        return max(self.dataset(source).live_bytes, self._table_bytes[source])

    @property
    def cpus(self) -> int:
        return len(os.sched_getaffinity(0))

    @_once
    def reshard(self, source: Source, to: int, cpus: int) -> Timing:
        return self._median(
            source, lambda volume: commands.reshard(volume, self.dataset(source), to), cpus=cpus
        )

    def spec_reshard(self, source: Source, to: int) -> Timing:
        return self._median(source, lambda one: sandboxed.reshard(one, self.dataset(source), to))

    @_once
    def copy(self, source: Source, cpus: int) -> Timing:
        return self._in_process(in_process.copy, source, cpus)

    def compaction(self, source: Source) -> Timing:
        return self._in_process(in_process.compaction, source, 1)

    @_once
    def migrations(self, source: Source) -> dict[str, Timing]:
        def migrate(peer: type[peers.Peer]) -> Timing:
            with self._directory() as directory:
                dataset = self.dataset(source)
                return peers.migration(peer, dataset, directory, loads_all=self.loads_all)

        return {
            peer.name: median_of(self.rounds, functools.partial(migrate, peer))
            for peer in peers.PEERS
        }

    def command(self, job: Callable[[Path, Dataset], Timing], source: Source) -> Timing:
        """One that only reads tables."""
        return self._median(source, lambda one: job(one, self.dataset(source)), shares_tables=True)

    def scan(self, source: Source) -> Timing:
        return self.command(functools.partial(commands.scan, most_seconds=self._seconds), source)

    def catch_up(self, source: Source, load: traffic.Load) -> tuple[Timing, Timing]:
        (group,) = self.dataset(source).groups
        with self.volume(source) as volume:
            return in_process.in_new_process(
                in_process.catch_up, volume, group, load, self._seconds
            )

    def under_writes(self, source: Source, to: int) -> online.UnderWrites:
        with self.volume(source) as volume:
            return online.under_writes(volume, self.dataset(source), to, self._seconds)

    @contextmanager
    def volume(self, source: Source, *, shares_tables: bool = False) -> Iterator[Path]:
        """Yours to change. The last store is kept for reuse by hard links.

        A reshard gets tables of its own, because deleting a mere link would cost it nothing.
        """
        kept = self.scratch / "kept"
        if self._kept != source:
            self._kept = None
            shutil.rmtree(kept, ignore_errors=True)
            topology = Topology(db_instance_num=source.instances, routing=source.routing)
            write_store(
                kept, self.dataset(source), topology, always_compressed=source.is_compressed
            )
            self._kept, self._table_bytes[source] = source, online.table_bytes(kept)
        with self._directory() as directory:
            if shares_tables:
                clone(kept, directory / "volume")
            else:
                self._kept = None
                kept.rename(directory / "volume")
            os.sync()
            _warm(directory / "volume")
            yield directory / "volume"

    def _in_process(self, job: Callable[[Path], Timing], source: Source, cpus: int) -> Timing:
        measure = functools.partial(in_process.in_new_process, job)
        timing = self._median(source, measure, cpus=cpus, shares_tables=True)
        return commands.of_whole(self.dataset(source), timing)

    def _median(
        self,
        source: Source,
        job: Callable[[Path], Timing],
        *,
        cpus: int | None = None,
        shares_tables: bool = False,
    ) -> Timing:
        def measure() -> Timing:
            with self.volume(source, shares_tables=shares_tables) as volume, on_cpus(cpus):
                return job(volume)

        return median_of(self.rounds, measure)

    @contextmanager
    def _directory(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            yield Path(directory)

    @property
    def _seconds(self) -> float:
        return max(_LEAST_TRAFFIC_SECONDS, _TRAFFIC_SECONDS * min(1, self.scale))
