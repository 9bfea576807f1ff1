"""Where a restore works. Whatever is in there, the volume still counts as empty."""

import shutil
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar import paths
from kiwi_sidecar.volume import layout


class Download:
    def __init__(self, volume: Path) -> None:
        self.volume = volume
        self.directory = volume / layout.WORK / "restore"
        # As the backup has them. The store is made of hard links to these.
        self.files = self.directory / "files"
        self.drafts = self.directory / "drafts"  # holds a store while it is resharded
        # Lets a retry tell the store that it has just made from any other.
        self.receipt = self.directory / "receipt.json"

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
