"""The copy beside RocksDB's own compaction of the same tables, and a whole reshard.

    .venv/bin/python -m benchmarks.copy_rate [--keys N] [--value-bytes N]

Each measurement has a process of its own, and the contenders take turns.
"""

from benchmarks.generated import create_store  # isort: skip

import multiprocessing
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np

from kiwi_sidecar.kiwi.families import META
from kiwi_sidecar.kiwi.instance import open_instance
from kiwi_sidecar.kiwi.routes import Routes
from kiwi_sidecar.reshard.mover.compiling import compile_loops
from kiwi_sidecar.reshard.mover.copying import copy_tables
from kiwi_sidecar.reshard.mover.crew import Crew
from kiwi_sidecar.reshard.workspace import Workspace
from kiwi_sidecar.rocks import options
from kiwi_sidecar.rocks.database import Mode
from kiwi_sidecar.rocks.library import call
from kiwi_sidecar.rocks.snapshot import take_snapshot
from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.topology.placement import Placement
from kiwi_sidecar.volume.audit import audit
from kiwi_sidecar.volume.precompile import compile_volume_loops
from kiwi_sidecar.volume.store import read_state

SOURCES, TARGETS = 3, 4
_FORCE_BOTTOMMOST = 3  # each file once
KIWI_STORE = Path(sys.executable).with_name("kiwi-store")


def snapshots(volume: Path, scratch: Path) -> Workspace:
    workspace = Workspace(scratch, epoch=2)
    for number, instance in enumerate(read_state(volume).layout.instances):
        take_snapshot(volume / instance.path, workspace.snapshot(number), place_wal=None)
    return workspace


def compact(volume: Path, scratch: Path, keys: int) -> float:
    workspace = snapshots(volume, scratch)
    forced = options.configured("compactoptions", bottommost_level_compaction=_FORCE_BOTTOMMOST)
    databases = [open_instance(workspace.snapshot(one), Mode.READ_WRITE) for one in range(SOURCES)]
    started = time.perf_counter()
    for database in databases:
        family = database.family_handles[META]
        call("compact_range_cf_opt", database.handle, family, forced, 0, 0, 0, 0)
    seconds = time.perf_counter() - started
    for number, database in enumerate(databases):
        database.close()
        tables = list(workspace.snapshot(number).glob("*.sst"))
        assert tables and all(table.stat().st_nlink == 1 for table in tables), "not all rewritten"
    return seconds


def copy(threads: int, volume: Path, scratch: Path, keys: int) -> float:
    workspace, crew = snapshots(volume, scratch), Crew(threads, yields=False)
    target = Placement.generate(Topology(db_instance_num=TARGETS), slot_map_version=2)
    routes = Routes(
        np.frombuffer(read_state(volume).layout.placement.slot_map(), np.uint8),
        np.frombuffer(target.slot_map(), np.uint8),
        np.ones(SOURCES, np.int64),
        np.ones(TARGETS + SOURCES, np.int64),
        np.zeros(SOURCES, np.int64),
    )
    compile_loops()
    started = time.perf_counter()
    copy_tables(workspace, range(SOURCES), routes, crew, lambda shares: None)
    assert crew.rows_read == keys
    return time.perf_counter() - started


def audit_all(volume: Path, scratch: Path, keys: int) -> float:
    scratch.mkdir()
    compile_volume_loops()
    started = time.perf_counter()
    assert audit(volume, read_state(volume)).reachable_keys == keys
    return time.perf_counter() - started


def command(arguments: tuple[str, ...], volume: Path, scratch: Path, keys: int) -> float:
    def link_tables(source: str, destination: str) -> None:
        (os.link if source.endswith(".sst") else shutil.copy)(source, destination)

    shutil.copytree(volume, scratch, copy_function=link_tables)
    started = time.perf_counter()
    subprocess.run([KIWI_STORE, *arguments, scratch], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure(contender: Callable[..., float], *arguments: object) -> tuple[float, int]:
    """Seconds, and this process's peak memory in MiB."""
    seconds = contender(*arguments)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return seconds, int(status["VmHWM"].split()[0]) // 1024


COMPACTION = "RocksDB's compaction, 1 thread"
IN_PROCESS = {
    COMPACTION: compact,
    "The copy, 1 thread": partial(copy, 1),
    "The copy, 2 threads": partial(copy, 2),
    "The audit": audit_all,
}
COMMANDS = {
    "`kiwi-store reshard`, verified": partial(command, ("reshard", "--to", str(TARGETS))),
    "`kiwi-store audit`": partial(command, ("audit",)),
}


@click.command()
@click.option("--keys", default=8_000_000, show_default=True)
@click.option("--value-bytes", default=100, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(keys: int, value_bytes: int, rounds: int) -> None:
    contenders = IN_PROCESS | COMMANDS
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in contenders}
    seed = secrets.randbits(32)
    with tempfile.TemporaryDirectory() as directory:
        volume, scratch = Path(directory, "volume"), Path(directory, "scratch")
        create_store(volume, instances=SOURCES, keys=keys, value_bytes=value_bytes, seed=seed)
        compile_loops()
        for _ in range(rounds):
            for name, contender in contenders.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    job = fresh.submit(measure, contender, volume, scratch, keys)
                    results[name].append(job.result())
                shutil.rmtree(scratch)
                os.sync()
    medians = {name: statistics.median(run[0] for run in runs) for name, runs in results.items()}
    print(f"{keys:,} keys of {value_bytes} B, {SOURCES} to {TARGETS} instances, seed {seed}\n")
    print("| Job | Seconds | Thousand keys/s | Against compaction | Peak MiB |")
    print("|---|---|---|---|---|")
    for name, seconds in medians.items():
        peak = max(run[1] for run in results[name]) if name in IN_PROCESS else ""
        share = medians[COMPACTION] / seconds
        print(f"| {name} | {seconds:.2f} | {keys / seconds / 1000:,.0f} | {share:.0%} | {peak} |")


if __name__ == "__main__":
    main()
