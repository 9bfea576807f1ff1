"""Carries out `worker.Steps`. The methods stand in the order in which a reshard calls them."""

import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from kiwi_model.state import QUARANTINE_INCARNATION
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files import StartOver
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.files.wal_follower import WalFollower
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.limits import allow_many_files
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.native.kiwi.routes import Numbers, Routes, as_signed
from kiwi_sidecar.reshard.mover import copy_loop, digest_loop, readback_loop, verification, wal_loop
from kiwi_sidecar.reshard.mover.copying import copy_tables
from kiwi_sidecar.reshard.mover.generation import Generation
from kiwi_sidecar.reshard.mover.repair import Repair
from kiwi_sidecar.reshard.mover.scan_pool import ScanPool, run_all
from kiwi_sidecar.reshard.mover.verification import Instance
from kiwi_sidecar.reshard.mover.wal_reader import NO_CUT, WalReader
from kiwi_sidecar.reshard.worker import Copied, Job, OnProgress, Reading, Sealed
from kiwi_sidecar.reshard.workspace import Blueprint
from kiwi_sidecar.volume.records import last_sequence

_REPORT_SECONDS = 0.2
_REHEARSED_KEYS = 24
_THREADS = 32  # for syncs, which only wait
_MOST_REPLAYS_AT_ONCE = 4  # each holds several copies of its latest writes
_SPENT_WAL_BYTES_KEPT = 256 << 20
_SPARE_VECTOR_GENERATIONS = 1 << 32


def _routes(job: Job, blueprints: dict[int, Blueprint]) -> Routes:
    sources, targets = job.source.instances, [0] * job.target.manifest.db_instance_num
    for number, blueprint in blueprints.items():
        targets[number] = blueprint.manifest.storage_incarnation
    return Routes(
        source_owners=np.frombuffer(job.source.placement.slot_map(), np.uint8),
        target_owners=np.frombuffer(job.target.slot_map(), np.uint8),
        source_incarnations=as_signed([one.storage_incarnation for one in sources]),
        destination_incarnations=as_signed(targets + [QUARANTINE_INCARNATION] * len(sources)),
        has_successor=as_signed([number in job.move.successors for number in range(len(sources))]),
    )


def start_mover(job: Job, on_progress: OnProgress) -> "Mover":
    allow_many_files()
    compile_loops()
    mover = Mover(job, ScanPool(job.threads, low_priority=job.serving), on_progress)

    def keep_reporting() -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            mover.report_reading()

    threading.Thread(target=keep_reporting, daemon=True).start()
    return mover


class Mover:
    def __init__(self, job: Job, scans: ScanPool, on_progress: OnProgress) -> None:
        self._job, self._workspace, self._scans = job, job.workspace, scans
        self._on_progress = on_progress
        self._sources = job.source_paths
        self._blueprints = job.workspace.blueprints(job.target, job.move)
        self._routes = _routes(job, self._blueprints)
        self._pool = ThreadPoolExecutor(_THREADS)
        # No two sources own the same key. They only meet in a repair's sets of superseded keys.
        self._replayers = ThreadPoolExecutor(min(scans.threads, _MOST_REPLAYS_AT_ONCE))
        self._superseding = threading.Lock()
        self._is_verified = False
        self._repair: Repair | None = None

    def limit_rate(self, bytes_per_second: int | None) -> None:
        self._scans.limit_rate(bytes_per_second)

    def report_reading(self) -> None:
        scans = self._scans
        self._on_progress(Reading(scans.rows_read, scans.bytes_read, scans.activity))

    def copy(self) -> None:
        job, workspace, move, routes = self._job, self._workspace, self._job.move, self._routes
        self._readers = {
            number: WalReader(
                WalFollower(workspace.volume, workspace.held(number), source),
                read_manifest(workspace.snapshot(number)),
                serving=job.serving,
            )
            for number, source in self._sources.items()
        }
        with ThreadPoolExecutor(1) as beside:  # creating databases only waits for the disk
            generation = beside.submit(
                Generation,
                workspace,
                self._blueprints,
                successors=move.successors,
                target_count=self._job.target.manifest.db_instance_num,
            )
            tables = copy_tables(workspace, move.senders, routes, self._scans, self._report_shares)
        workspace.release_snapshot_tables(set(move.sources) - set(move.successors))
        self._generation = generation.result()
        self._generation.ingest(tables)
        self._targets = [
            Instance(
                database,
                number,
                self._blueprints[number].manifest.storage_incarnation,
                routes.target_owners,
                is_shared=number in move.successors,
            )
            for number, database in self._generation.instances.items()
        ]

    def catch_up(self) -> int:
        """Replays what the sources have written so far. Returns its bytes."""
        before = sum(reader.bytes_read for reader in self._readers.values())
        self._sync_sources()
        run_all(self._replayers, lambda source: self._replay(source, NO_CUT), self._sources)
        failpoint("wals-replayed")
        return sum(reader.bytes_read for reader in self._readers.values()) - before

    def reach_cut(self) -> dict[bytes, str]:
        """Tallies the sources' live data, and replays up to there. Returns keys to rehearse with.

        The sources are snapshotted again and read through RocksDB's own WAL recovery, so a mistake
        in the first snapshot or in the replay shows too.
        """
        for number, source in self._sources.items():
            take_snapshot(source, self._workspace.cut(number), place_wal=os.link)
        # After the snapshots: whatever Kiwi's compaction dropped from them has expired by now.
        now = time.time_ns() // 1000
        expected, sequences = verification.empty_tally(), {}
        types: dict[bytes, str] = {}
        for number in self._sources:
            cut, record = self._workspace.cut(number), self._job.source.instances[number]
            # One at a time, since each takes as much memory as its unflushed data.
            with open_instance(cut, Mode.READ_ONLY) as database:
                owners = self._routes.source_owners
                instance = Instance(database, number, record.storage_incarnation, owners)
                expected += verification.tally([instance], now, self._scans)
                types |= verification.sample_types(instance)
                sequences[number] = database.latest_sequence
            shutil.rmtree(cut)
        self._sync_sources()
        run_all(self._replayers, lambda one: self._replay_exactly(one, sequences[one]), sequences)
        self.flush()
        self._expected, self._cut_time = expected, now
        return dict(random.sample(list(types.items()), min(len(types), _REHEARSED_KEYS)))

    def verify(self) -> None:
        """Compares the new generation's files, which must still be at the cut, with the sources."""
        quarantines = [
            Instance(database, source, QUARANTINE_INCARNATION, self._routes.source_owners)
            for source, database in self._generation.hidden.items()
        ]
        found, quarantined = self._tally_files(self._targets), self._tally_files(quarantines)
        verification.compare(self._expected, found, quarantined)
        self._is_verified = True
        failpoint("verified")

    def repair(self) -> None:
        earlier = [self._workspace.volume / path for path in self._job.hidden]
        hidden_sets = [open_instance(path, Mode.READ_ONLY) for path in earlier]
        self._repair = Repair(
            [*hidden_sets, *self._generation.hidden.values()],
            self._generation,
            self._targets,
            vector_generation=self._next_vector_generation() + _SPARE_VECTOR_GENERATIONS,
            now_microseconds=time.time_ns() // 1000,
        )
        self._repair.restore(self._scans.note_activity)
        failpoint("hidden-keys-restored")

    def flush(self) -> None:
        self._generation.flush(self._next_vector_generation())
        self._generation.settle()

    def clone(self) -> None:
        self._generation.clone()

    def release_spent_wals(self) -> None:
        """For a long wait, during which held WALs would fill the disk."""
        spent = [
            wal
            for one in self._readers.values()
            for wal in one.wals.spent()
            if wal.stat().st_nlink == 1
        ]
        if sum(wal.stat().st_size for wal in spent) > _SPENT_WAL_BYTES_KEPT:
            self._workspace.give_up_resuming(spent)

    def seal(self) -> Sealed:
        """With the sources stopped and locked: drains them, and makes the generation durable."""
        assert self._is_verified
        self._sync_sources()
        run_all(self._replayers, self._drain, self._sources)
        failpoint("drained")
        self._generation.flush(self._next_vector_generation())
        self._generation.close()
        failpoint("generation-sealed")
        volume = self._workspace.volume
        hidden, superseded = (
            tuple(str(database.path.relative_to(volume)) for database in sets.values())
            for sets in (self._generation.hidden, self._generation.superseded)
        )
        return Sealed(hidden=hidden, superseded=superseded)

    def _report_shares(self, shares: tuple[float, ...]) -> None:
        self._on_progress(Copied(shares))

    def _tally_files(self, instances: list[Instance]) -> Numbers:
        """Opens them anew, as Kiwi will, so that nothing is taken from our own memory."""
        with ExitStack() as stack:
            reopened = []
            for one in instances:
                cut = self._workspace.cut(one.number)
                take_snapshot(one.database.path, cut, place_wal=None)
                stack.callback(shutil.rmtree, cut)
                database = stack.enter_context(open_instance(cut, Mode.READ_ONLY))
                reopened.append(replace(one, database=database))
            return verification.tally(reopened, self._cut_time, self._scans)

    def _drain(self, source: int) -> None:
        # An engine's recovery removes any hole that a power cut left. Without one, look for it.
        certain = None if self._job.serving else self._job.source.instances[source].durable_sequence
        last = last_sequence(self._sources[source], durable_sequence=certain)
        self._replay_exactly(source, last, drain=True)

    def _replay_exactly(self, source: int, sequence: int, *, drain: bool = False) -> None:
        self._replay(source, NO_CUT if drain else sequence)
        if (reached := self._readers[source].last_sequence) != sequence:
            raise StartOver(
                f"instance {source} is at write {sequence}, but its held WALs end at {reached}"
            )

    def _sync_sources(self) -> None:
        def sync(source: int) -> None:
            self._readers[source].wals.sync()
            failpoint("wals-synced")

        run_all(self._pool, sync, self._sources)

    def _replay(self, source: int, cut: int) -> None:
        incarnation = self._job.source.instances[source].storage_incarnation
        origin = (source, incarnation, self._routes.source_owners)
        for operations in self._readers[source].read(cut):
            self._scans.note_activity()
            self._generation.apply(operations.table, source, self._routes)
            if self._is_verified:
                verification.confirm_applied(operations.table, *origin, self._targets, self._pool)
            if self._repair:
                with self._superseding:
                    self._repair.supersede_overwritten(operations.table)

    def _next_vector_generation(self) -> int:
        """Kiwi advances it outside the WAL, so it is read from the sources' manifests."""
        highest = max(
            InstanceManifest.read(source).next_generation for source in self._sources.values()
        )
        return max(highest, self._repair.vector_generation + 1 if self._repair else 0)


def compile_loops() -> None:
    """Or loads them from the cache, so that none of that happens in the pause."""
    owners, buffer = np.frombuffer(b"\0", np.uint8), np.zeros(1, np.uint8)
    numbers, table = np.zeros(1, np.int64), np.zeros((1, 1), np.int64)
    routes = Routes(owners, owners, numbers, numbers, numbers)
    subject = digest_loop.Subject(0, 0, 0, owners)
    _compile(copy_loop.copy_rows, 0, numbers, routes, numbers, 0, table, buffer)
    _compile(wal_loop.decode, buffer, 0, numbers, 0, 0, 0, table)
    _compile(wal_loop.route, table, 0, routes)
    _compile(wal_loop.sort_keys, table)
    _compile(wal_loop.fill_batch, table, 0, numbers, 0, buffer)
    scratch = digest_loop.new_scratch(0)
    _compile(digest_loop.tally_rows, subject, 0, 0, 0, table, 0, numbers, scratch)
    _compile(readback_loop.final_places, table, 0, 0, owners, owners)
    _compile(readback_loop.set_incarnation, numbers, numbers, buffer, buffer)
    _compile(readback_loop.count_different, numbers, numbers, numbers, numbers)


def _compile(loop: Any, *examples: object) -> None:
    loop.compile(tuple(map(numba.typeof, examples)))
    loop.disable_compile()  # a call with other types fails, where it would quietly take seconds
