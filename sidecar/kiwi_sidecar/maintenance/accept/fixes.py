"""The changes to files that `accept` makes. Each is durable, and keeps what it takes out of use."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from kiwi_model.state import InstanceRecord
from kiwi_sidecar import durable
from kiwi_sidecar.formats import families, wals
from kiwi_sidecar.formats.files import append_record, list_wals, records_backward
from kiwi_sidecar.formats.kiwi_manifests import (
    InstanceManifest,
    ManifestError,
    write_manifests,
)
from kiwi_sidecar.formats.manifest import read_manifest, with_database_id, without_tables
from kiwi_sidecar.maintenance.reading import views
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.paths import exists
from kiwi_sidecar.volume import layout, recovery
from kiwi_sidecar.volume.gate import database_check
from kiwi_sidecar.volume.records import last_sequence


class Fixer:
    """Paths are relative to the volume."""

    def __init__(self, volume: Path) -> None:
        self.volume = volume
        self._aside = volume / layout.SET_ASIDE / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"

    def set_aside(self, path: str) -> None:
        source, destination = self.volume / path, self._aside / path
        if exists(source):
            durable.make_directory(destination.parent)
            source.rename(destination)
            durable.sync(destination.parent)
            durable.sync(source.parent)

    def replace_instance(self, record: InstanceRecord) -> None:
        empty, directory = self.volume / layout.WORK / "empty-instance", self.volume / record.path
        shutil.rmtree(empty, ignore_errors=True)
        empty.mkdir(parents=True)
        open_instance(empty, Mode.CREATE).close()
        database = read_manifest(empty)
        (empty / database.file_name).write_bytes(with_database_id(database, record.rocksdb_id))
        open_instance(empty, Mode.READ_WRITE).close()
        durable.sync_tree(empty)
        self.set_aside(record.path)
        durable.make_directory(directory.parent)
        empty.rename(directory)
        durable.sync(directory.parent)

    def fix_database(self, path: str) -> None:
        directory = self.volume / path
        database = read_manifest(directory)
        durable.make_directory(self._aside / path)
        dropped = recovery.dropped_wals(directory, database)
        for file in (directory / database.file_name, *dropped, *list_wals(directory).values()):
            shutil.copyfile(file, self._aside / path / file.name)
        durable.sync_tree(self._aside)
        unsound = database_check.unsound_tables(directory, database)
        for table in unsound:
            self.set_aside(f"{path}/{table.file_name}")
        fixed = without_tables(database, {table.number for table in unsound})
        durable.replace_file(directory / database.file_name, fixed)
        _rewrite_wals(directory, dropped)
        open_instance(directory, Mode.ADD_FAMILIES).close()
        durable.sync_tree(directory)

    def write_kiwi_manifests(self, root: str, records: list[InstanceRecord]) -> None:
        kept = [one.model_dump(include={"instance_uuid", "storage_incarnation"}) for one in records]
        for fields, record in zip(kept, records, strict=True):
            fields["next_generation"] = self._next_generation(record)
        write_manifests(self.volume / root, kept)

    def _next_generation(self, record: InstanceRecord) -> int:
        """Above every vector row's, or a new vector set could inherit a deleted one's members."""
        with suppress(FileNotFoundError, ManifestError):
            manifest = InstanceManifest.read(self.volume / record.path)
            if manifest.instance_uuid == record.instance_uuid:
                return manifest.next_generation
        family = families.VECTOR_DATA
        with views(self.volume, {record.path: 0}) as (view,), view.open() as database:
            generations = (
                rows.version_of_row(family, key, len(key)) for key, _ in database.rows(family)
            )
            return 1 + max(generations, default=0)


def _rewrite_wals(directory: Path, dropped: list[Path]) -> None:
    """Leaves only whole records, so that recovery does not stop early. The newest WAL also gets
    those of `dropped` that the database lacks."""
    present, reached = list(list_wals(directory).values()), last_sequence(directory)
    for wal in present:
        batches = _whole_batches(wal)
        if wal == present[-1]:
            batches += [
                batch
                for one in dropped
                for batch in _whole_batches(one)
                if (span := wals.span_of_batch(batch)) and span.first > reached
            ]
        content = bytearray()
        for batch in batches:
            append_record(content, batch)
        durable.replace_file(wal, bytes(content))


def _whole_batches(wal: Path) -> list[bytes]:
    return list(records_backward(wal))[::-1]
