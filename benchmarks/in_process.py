"""The parts of a reshard that no command runs alone, each timed in a new process.

This is the only benchmark file that reaches into the mover. Each job uses up its volume.
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from benchmarks.expected import require
from benchmarks.shapes import Group
from benchmarks.timing import Timing
from benchmarks.traffic import Load, write_flat_out
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Placement
from kiwi_model.topology.plans import Move
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.files.wal_follower import pin_wals
from kiwi_sidecar.native import call, options
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.mover.copying import table_formats
from kiwi_sidecar.reshard.mover.mover import Mover, compile_loops
from kiwi_sidecar.reshard.mover.scan_pool import ScanPool
from kiwi_sidecar.reshard.resources import pins_for
from kiwi_sidecar.reshard.worker import Job
from kiwi_sidecar.reshard.workspace import Workspace
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import Server

TARGETS = 4
_FORCE_BOTTOMMOST = 3  # each file once

T = TypeVar("T")


def in_new_process(job: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(job, *arguments).result()


def copy(volume: Path) -> Timing:
    """On a thread for each CPU that this process may use."""
    return _timed(_mover(_job(volume, serving=False)).copy)


def compaction(volume: Path) -> Timing:
    """RocksDB rewriting every table, with the options that the copy writes with."""
    paths = [volume / one.path for one in read_state(volume).layout.instances]
    before = {table for path in paths for table in path.glob("*.sst")}
    with open_instance(paths[0], Mode.READ_ONLY) as first:
        formats = table_formats([first])
    databases = [Database(path, formats, Mode.READ_WRITE) for path in paths]
    forced = options.configured("compactoptions", bottommost_level_compaction=_FORCE_BOTTOMMOST)

    def compact() -> None:
        for database in databases:
            for family in database.family_handles:
                call("compact_range_cf_opt", database.handle, family, forced, 0, 0, 0, 0)

    timing = _timed(compact)
    for database in databases:
        database.close()
    require("the list of tables not rewritten", [one for one in before if one.exists()], [])
    return timing


def catch_up(volume: Path, group: Group, load: Load, seconds: float) -> tuple[Timing, Timing]:
    """Kiwi writing with the machine to itself, and then the replay of the same WAL bytes.

    That comes after the verification, from when each replayed write is also read back.
    """
    job = _job(volume, serving=True)
    with (
        Server(volume / job.source.data_roots[0]) as server,
        pins_for(job.workspace, job.source_paths),
    ):
        mover = _mover(job)
        mover.copy()
        mover.catch_up()
        mover.reach_cut()
        mover.verify()
        written = write_flat_out(server.address, load.commands(group), seconds)
    os.sync()  # the sidecar syncs WALs as they grow
    started = time.perf_counter()
    size = mover.catch_up()
    replayed = time.perf_counter() - started
    return Timing(written, logical_bytes=size), Timing(replayed, logical_bytes=size)


def _job(volume: Path, *, serving: bool) -> Job:
    source = read_state(volume).layout
    target = Placement.generate(Topology(db_instance_num=TARGETS), slot_map_version=2)
    move, workspace = Move.between(source.placement, target, repair=False), Workspace(volume, 2)
    workspace.create(source, target, move)
    threads = len(os.sched_getaffinity(0))
    return Job(workspace, source, target, move, hidden=(), serving=serving, threads=threads)


def _mover(job: Job) -> Mover:
    for number, source in job.source_paths.items():
        pin_wals(source, job.workspace.held(number))
        take_snapshot(source, job.workspace.snapshot(number), place_wal=None)
    compile_loops()
    return Mover(job, ScanPool(job.threads, low_priority=job.serving), lambda shares: None)


def _timed(work: Callable[[], object]) -> Timing:
    cpu_before, started = time.process_time(), time.perf_counter()
    work()
    return Timing(time.perf_counter() - started, cpu_seconds=time.process_time() - cpu_before)
