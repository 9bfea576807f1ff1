"""Opens a volume's rows for reading, whether or not an engine is serving it.

RocksDB never sees the real directory. It opens a scratch one whose files are symbolic links to
descriptors that we hold, so nothing it does can remove a file of the engine's, and nothing the
engine removes is lost to us. That needs no write to the volume, and a kill leaves nothing pinned.
"""

from kiwi_sidecar.kiwi.instance import open_instance  # isort: skip

import resource
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks import RocksError
from kiwi_sidecar.rocks.database import Database, Mode
from kiwi_sidecar.rocks.snapshot import take_snapshot
from kiwi_sidecar.volume import errors
from kiwi_sidecar.volume.reasons import VolumeReason


@dataclass(frozen=True)
class View:
    directory: Path
    snapshot: Path

    @contextmanager
    def open(self) -> Iterator[Database]:
        """Holds the instance's unflushed writes in memory, so open one at a time."""
        try:
            with open_instance(self.snapshot, Mode.READ_ONLY) as database:
                yield database
        except RocksError as error:
            raise Refusal(
                VolumeReason.TABLE_DAMAGED,
                expected=f"every block of {self.directory} to match its checksum",
                found=str(error).replace(str(self.snapshot), str(self.directory)),
                next_step="Restore that file from a copy, or move it off the volume and run "
                "`kiwi-store accept`.",
            ) from None


@contextmanager
def views(volume: Path, paths: Sequence[str]) -> Iterator[list[View]]:
    """All are taken at the start, so a reshard that ends meanwhile takes nothing away."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="kiwi-store-")))

        def pin(source: Path, link: Path) -> None:
            link.symlink_to(f"/proc/self/fd/{held.enter_context(source.open('rb', 0)).fileno()}")

        taken = [View(volume / path, scratch / str(index)) for index, path in enumerate(paths)]
        with errors.reading(volume):
            for view in taken:
                take_snapshot(view.directory, view.snapshot, place_table=pin, place_wal=pin)
        yield taken
