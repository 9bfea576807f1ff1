"""Opens a volume's rows for reading, whether or not an engine is serving it.

RocksDB sees only a snapshot of pinned descriptors, so nothing the engine removes is lost to us.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar import memory
from kiwi_sidecar.files.pins import Pins, scratch_directory
from kiwi_sidecar.files.snapshot import capture
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.formats.memtables import measure_memtables
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume import errors, layout
from kiwi_sidecar.volume.gate import database_check
from kiwi_sidecar.volume.gate.wal_scan import check_snapshots


def room_to_open(instance: Path, origin: Path | None = None) -> AbstractContextManager[None]:
    size = measure_memtables(instance, read_manifest(instance), origin).unflushed
    return memory.reserved(memory.Need("an instance's unflushed writes", size))


@dataclass(frozen=True)
class View:
    directory: Path
    snapshot: Path

    @contextmanager
    def open(self) -> Iterator[Database]:
        """Holds the instance's unflushed writes in memory, so open one at a time."""
        try:
            with (
                room_to_open(self.snapshot, self.directory),
                open_instance(self.snapshot, Mode.READ_ONLY) as database,
            ):
                yield database
        except RocksError as error:
            raise Refusal(
                VolumeReason.TABLE_DAMAGED,
                expected=f"every block of {self.directory} to match its checksum",
                found=str(error).replace(str(self.snapshot), str(self.directory)),
                next_step="Restore that file from a copy, or move it off the volume and run "
                "`kiwi-store accept VOLUME`.",
            ) from None


def databases(state: StoreState, quarantines: tuple[str, ...] = ()) -> dict[str, int]:
    """For `views`: every instance, and then these quarantines."""
    instances = {record.path: record.durable_sequence for record in state.layout.instances}
    return instances | dict.fromkeys(quarantines, 0)


@contextmanager
def views(volume: Path, durable_sequences: Mapping[str, int]) -> Iterator[list[View]]:
    """All are taken at the start, so a reshard that ends meanwhile takes nothing away."""
    with scratch_directory() as scratch, Pins() as pins:
        with errors.reading(volume):
            for path in durable_sequences:
                if path.startswith(layout.QUARANTINE):  # of which the gate only warns
                    database_check.check_quarantine(volume / path)
                capture(volume, path, scratch, pins)
            check_snapshots(volume, scratch, durable_sequences)
        yield [View(volume / path, scratch / path) for path in durable_sequences]
