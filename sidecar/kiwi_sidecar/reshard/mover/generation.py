"""The next generation while it is built, with its quarantines."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from kiwi_sidecar import durable
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.maintenance.settling import settle_vectors
from kiwi_sidecar.native import call
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi import instance as kiwi_instance
from kiwi_sidecar.native.kiwi.routes import Numbers, Routes
from kiwi_sidecar.native.kiwi.rows import MALFORMED
from kiwi_sidecar.reshard.errors import unknown_row
from kiwi_sidecar.reshard.mover import wal_loop
from kiwi_sidecar.reshard.mover.copying import CopiedTable
from kiwi_sidecar.reshard.mover.scan_pool import run_all
from kiwi_sidecar.reshard.workspace import Blueprint, Workspace

_THREADS = 16  # they mostly wait for the disk
_MOST_LEVEL_ZERO_TABLES = 15  # Kiwi slows its writes at 20
_FAMILY_NUMBERS = {
    family.name: number for number, family in enumerate(kiwi_instance.FAMILY_OPTIONS)
}

Task = TypeVar("Task")


class Generation:
    """Written without a WAL, so that Kiwi has nothing to recover when it opens it."""

    def __init__(
        self,
        workspace: Workspace,
        blueprints: dict[int, Blueprint],
        *,
        successors: Collection[int],
        target_count: int,
    ) -> None:
        self._workspace, self._blueprints = workspace, blueprints
        self._successors, self._target_count = successors, target_count
        self._pool = ThreadPoolExecutor(_THREADS)
        workspace.remove_next_generation()
        roots = {one.path.parent: one.root for one in blueprints.values()}
        for directory in roots:
            durable.make_directory(directory)
        self.instances = dict(
            zip(blueprints, run_all(self._pool, self._create, blueprints), strict=True)
        )
        self._each(lambda directory: roots[directory].write(directory), roots)
        self.hidden: dict[int, Database] = {}  # by source
        self.superseded: dict[int, Database] = {}
        failpoint("generation-created")

    def _create(self, number: int) -> Database:
        directory = self._blueprints[number].path
        if number in self._successors:
            take_snapshot(self._workspace.snapshot(number), directory, place_wal=None)
            # Left to itself, RocksDB would rewrite all of these tables. Kiwi does that later.
            # With an identity of its own, the gate can tell it from its source.
            Database(
                directory, kiwi_instance.UNCOMPACTED_FAMILY_OPTIONS, Mode.FORGET_IDENTITY
            ).close()
            (directory / "IDENTITY").unlink()
            database = Database(
                directory, kiwi_instance.UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE
            )
            durable.sync(directory.parent)
            failpoint("successor-linked")
        else:
            database = kiwi_instance.open_instance(directory, Mode.CREATE)
        self._blueprints[number].manifest.write(directory)
        return database

    def destination(self, number: int) -> Database:
        source = number - self._target_count
        if source < 0:
            return self.instances[number]
        if source not in self.hidden:
            self.hidden[source] = self._create_quarantine(self._workspace.next_hidden(source))
        return self.hidden[source]

    def superseded_set(self, number: int) -> Database:
        if number not in self.superseded:
            path = self._workspace.next_superseded(number)
            self.superseded[number] = self._create_quarantine(path)
        return self.superseded[number]

    def _create_quarantine(self, path: Path) -> Database:
        durable.make_directory(path)
        failpoint("quarantine-created")
        return kiwi_instance.open_instance(path, Mode.CREATE)

    def ingest(self, tables: Iterable[CopiedTable]) -> None:
        groups = defaultdict(list)
        for table in tables:
            database = self.destination(table.destination)
            groups[database, table.family].append(self._workspace.tables / table.file_name)
        self._each(lambda group: group[0].ingest(group[1], groups[group]), groups)
        failpoint("tables-ingested")

    def apply(self, operations: Numbers, source: int, routes: Routes) -> None:
        destinations = wal_loop.route(operations, source, routes)
        if MALFORMED in destinations:
            raise unknown_row(f"a malformed key in a WAL of instance {source}")
        numbers = np.flatnonzero(np.bincount(destinations[destinations >= 0])).tolist()
        databases = {number: self.destination(number) for number in numbers}

        def write(number: int) -> None:
            own = wal_loop.nearly_sorted(operations[destinations == number])
            handles = databases[number].family_handles
            scratch = np.empty(own[:, wal_loop.KEY_SIZE].max(), np.uint8)
            incarnation = routes.destination_incarnations[number]
            batch = call("writebatch_create")
            try:
                wal_loop.fill_batch(own, batch, np.array(handles), incarnation, scratch)
                databases[number].write_batch(batch, wal=False)
            finally:
                call("writebatch_destroy", batch)

        self._each(write, numbers)

    def flush(self, next_generation: int) -> None:
        """Makes everything durable. `next_generation` is above that of every vector set."""
        writes = []
        for number, blueprint in self._blueprints.items():
            if blueprint.manifest.next_generation < next_generation:
                manifest = blueprint.manifest.model_copy(
                    update={"next_generation": next_generation}
                )
                self._blueprints[number] = replace(blueprint, manifest=manifest)
                writes.append(self._pool.submit(manifest.write, blueprint.path))
        self._each(Database.flush, self._databases())
        for write in writes:
            write.result()
        failpoint("generation-flushed")

    def settle(self) -> None:
        """Leaves level 0 small, so that Kiwi does not start with its writes slowed."""
        self._each(Database.wait_for_compactions, self._databases())
        # Done here, it need not be done in the pause. Level 0 is emptied for the last flush.
        rules = CompactionRules(level_zero_trigger=1)
        self._each(partial(settle_vectors, rules=rules), self.instances.values())
        for number in self._successors:
            successor = self.instances[number]
            for family in read_manifest(successor.path).families.values():
                names = [table.file_name for table in family.tables.values() if table.level == 0]
                if len(names) > _MOST_LEVEL_ZERO_TABLES:
                    successor.merge_level_zero(_FAMILY_NUMBERS[family.name], names)

    def clone(self) -> None:
        """Of what has been flushed."""
        shutil.rmtree(self._workspace.rehearsal, ignore_errors=True)
        for blueprint in self._blueprints.values():
            directory = self._workspace.clone_of(blueprint.path)
            take_snapshot(blueprint.path, directory, place_wal=None)
            blueprint.place_manifests(directory)

    def close(self) -> None:
        self._each(Database.close, self._databases())

    def _databases(self) -> list[Database]:
        return [*self.instances.values(), *self.hidden.values(), *self.superseded.values()]

    def _each(self, work: Callable[[Task], None], tasks: Iterable[Task]) -> None:
        run_all(self._pool, work, tasks)
