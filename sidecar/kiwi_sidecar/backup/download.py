"""Where a restore works. Whatever is in there, the volume still counts as empty."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar import paths
from kiwi_sidecar.volume import layout


@dataclass(frozen=True)
class Download:
    volume: Path

    @property
    def directory(self) -> Path:
        return self.volume / layout.WORK / "restore"

    @property
    def files(self) -> Path:
        """As the backup has them. The store is made of hard links to these."""
        return self.directory / "files"

    @property
    def drafts(self) -> Path:
        """Holds a store while it is resharded."""
        return self.directory / "drafts"

    @property
    def receipt(self) -> Path:
        """Lets a retry tell the store that it has just made from any other."""
        return self.directory / "receipt.json"

    def discard(self) -> None:
        for path in (self.drafts, self.files):
            with suppress(FileNotFoundError):
                shutil.rmtree(path)
        for entry in paths.entries(self.directory):
            if entry.name.startswith(self.receipt.name):
                Path(entry).unlink()
        with suppress(OSError):  # each only if it holds nothing else
            self.directory.rmdir()
            self.directory.parent.rmdir()
