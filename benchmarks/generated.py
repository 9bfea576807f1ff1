"""Writes a store of generated data, as Kiwi's rows straight into its tables.

    .venv/bin/python -m benchmarks.generated VOLUME --shape zsets --size 500MB

Each family is one sorted run, as after a full compaction. The mix has two more runs of rewrites and
deletions over that, and a third that is only in the WAL.
"""

import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

from benchmarks import kiwi_tables
from benchmarks.kiwi_rows import Rows, Writes
from benchmarks.shapes import DELETIONS, REWRITES, SHAPES, UNFLUSHED, Dataset, Fate, Group
from kiwi_model.topology.model import Routing, Topology
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS
from kiwi_sidecar.volume.store import read_state

_ROW_OVERHEAD_BYTES = 64


def write_store(
    volume: Path, dataset: Dataset, topology: Topology, *, always_compressed: bool = False
) -> None:
    init(volume, topology)
    layout = read_state(volume).layout
    slot_map = np.frombuffer(layout.placement.slot_map(), np.uint8)
    owners = {group: slot_map[group.slots(topology.routing)] for group in dataset.groups}

    def fill(index: int) -> None:
        owned = {group: np.flatnonzero(owner == index) for group, owner in owners.items()}
        _fill(volume / layout.instances[index].path, owned, always_compressed)

    with ThreadPoolExecutor(min(len(layout.instances), 2 * len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(fill, range(len(layout.instances))))


def clone(volume: Path, destination: Path) -> Path:
    """A copy that shares the tables, which nothing ever changes."""

    def link_tables(source: str, target: str) -> None:
        (os.link if source.endswith(".sst") else shutil.copy)(source, target)

    return Path(shutil.copytree(volume, destination, copy_function=link_tables))


def _fill(path: Path, owned: dict[Group, np.ndarray], always_compressed: bool) -> None:
    manifest, now = InstanceManifest.read(path), time.time_ns() // 1000
    is_compressed = (
        always_compressed
        or max(
            len(numbers) * group.members * (group.member_bytes + _ROW_OVERHEAD_BYTES)
            for group, numbers in owned.items()
        )
        >= kiwi_tables.COMPRESSED_FROM_BYTES
    )

    def changes(layer: int, fate: Fate | None = None) -> Iterator[Rows]:
        for group, numbers in owned.items():
            if fate:
                numbers = numbers[group.fates(numbers) == fate]
                numbers = numbers[group.layers(numbers) == layer]
            for some in group.chunks(numbers):
                writes = Writes(
                    group, some, layer, now=now, incarnation=manifest.storage_incarnation
                )
                yield from writes.deletion() if fate is Fate.DELETED else writes.creation()

    with Database(path, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        _ingest(database, changes(0), is_compressed=is_compressed)
        _ingest(database, changes(REWRITES, Fate.REWRITTEN), is_compressed=False)
        kiwi_tables.log(database, changes(DELETIONS, Fate.DELETED))
        database.flush()
        for fate in (Fate.REWRITTEN, Fate.DELETED):
            kiwi_tables.log(database, changes(UNFLUSHED, fate))
    if vector_sets := sum(group.keys for group in owned if group.kind == rows.VECTOR_SET):
        manifest.model_copy(update={"next_generation": vector_sets + 1}).write(path)


def _ingest(database: Database, changes: Iterator[Rows], *, is_compressed: bool) -> None:
    runs: dict[int, kiwi_tables.Run] = {}
    with tempfile.TemporaryDirectory(dir=database.path) as directory:
        for some in changes:
            run = kiwi_tables.Run(Path(directory), some.family, is_compressed=is_compressed)
            runs.setdefault(some.family, run).add(some)
        for run in runs.values():
            run.move_into(database)


def parse_size(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([KMG]?)B?", text.upper())):
        raise ValueError(f"{text!r} is not a size such as 500MB or 2.5GB.")
    return float(match[1]) * 1000 ** ("", "K", "M", "G").index(match[2])


@click.command(help=__doc__)
@click.argument("volume", type=click.Path(path_type=Path))
@click.option("--shape", type=click.Choice(SHAPES), default="strings-100", show_default=True)
@click.option("--size", type=parse_size, default="250MB", help="Of the live keys and values.")
@click.option("--instances", type=click.IntRange(1, 256), default=3, show_default=True)
@click.option("--routing", type=click.Choice(Routing, case_sensitive=False), default="kiwi")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=lambda: secrets.randbits(32))
def main(
    volume: Path, shape: str, size: float, instances: int, routing: Routing, seed: int
) -> None:
    dataset = Dataset.of(shape, size, seed)
    write_store(volume, dataset, Topology(db_instance_num=instances, routing=routing))
    print(f"{dataset.live_keys:,} live keys, {dataset.live_bytes:,} bytes, seed {seed}")


if __name__ == "__main__":
    main()
