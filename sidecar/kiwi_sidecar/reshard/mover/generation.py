"""The next generation while it is built, with its quarantines."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from kiwi_sidecar import durable
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.kiwi.instance import open_instance
from kiwi_sidecar.kiwi.manifests import InstanceManifest, RootManifest
from kiwi_sidecar.kiwi.routes import Numbers, Routes
from kiwi_sidecar.kiwi.rows import MALFORMED
from kiwi_sidecar.reshard.mover import wal_loop
from kiwi_sidecar.reshard.mover.ledger import CopiedTable
from kiwi_sidecar.reshard.reasons import unknown_row
from kiwi_sidecar.reshard.workspace import Workspace
from kiwi_sidecar.rocks.database import Database, Mode
from kiwi_sidecar.rocks.library import call
from kiwi_sidecar.rocks.snapshot import take_snapshot

_THREADS = 16  # they mostly wait for the disk

Task = TypeVar("Task")


class Generation:
    """Written without a WAL, so that Kiwi has nothing to recover when it opens it."""

    def __init__(
        self, workspace: Workspace, root: RootManifest, manifests: list[InstanceManifest]
    ) -> None:
        self._workspace, self._root, self._manifests = workspace, root, manifests
        self._pool = ThreadPoolExecutor(_THREADS)
        workspace.remove_next_generation()
        durable.make_directory(workspace.next_root)
        self.instances = list(self._pool.map(self._create_instance, manifests))
        root.write(workspace.next_root)
        self.hidden: dict[int, Database] = {}  # by source
        self.superseded: dict[int, Database] = {}
        failpoint("generation-created")

    def _create_instance(self, manifest: InstanceManifest) -> Database:
        directory = self._workspace.next_root / str(manifest.instance_id)
        database = open_instance(directory, Mode.CREATE)
        manifest.write(directory)
        return database

    def destination(self, number: int) -> Database:
        source = number - len(self.instances)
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
        return open_instance(path, Mode.CREATE)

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
            batch = call("writebatch_create")
            try:
                wal_loop.fill_batch(
                    operations,
                    np.flatnonzero(destinations == number),
                    batch,
                    np.array(databases[number].family_handles),
                    routes.destination_incarnations[number],
                )
                databases[number].write_batch(batch, wal=False)
            finally:
                call("writebatch_destroy", batch)

        self._each(write, numbers)

    def flush(self, next_generation: int) -> None:
        """Makes everything durable. `next_generation` is above that of every vector set."""
        stale = [one for one in self._manifests if one.next_generation < next_generation]
        self._manifests = [
            one.model_copy(update={"next_generation": max(next_generation, one.next_generation)})
            for one in self._manifests
        ]
        writes = [
            self._pool.submit(manifest.write, instance.path)
            for manifest, instance in zip(self._manifests, self.instances, strict=True)
            if stale
        ]
        self._each(Database.flush, self._databases())
        for write in writes:
            write.result()
        failpoint("generation-flushed")

    def settle(self) -> None:
        """Waits for compactions, so that Kiwi does not start with its writes slowed."""
        self._each(Database.wait_for_compactions, self._databases())

    def clone(self, root: Path) -> None:
        """Of what has been flushed."""
        shutil.rmtree(root, ignore_errors=True)
        for manifest, instance in zip(self._manifests, self.instances, strict=True):
            directory = root / instance.path.name
            take_snapshot(instance.path, directory, place_wal=None)
            (directory / manifest.FILE_NAME).write_bytes(manifest.encode())
        (root / self._root.FILE_NAME).write_bytes(self._root.encode())

    def close(self) -> None:
        self._each(Database.close, self._databases())

    def _databases(self) -> list[Database]:
        return [*self.instances, *self.hidden.values(), *self.superseded.values()]

    def _each(self, work: Callable[[Task], None], tasks: Iterable[Task]) -> None:
        list(self._pool.map(work, tasks))
