"""Writes a table file outside any database."""

import os
from pathlib import Path

from kiwi_sidecar.native import call, checked, options


class TableWriter:
    """Compiled loops put rows through `handle`. RocksDB refuses one that is out of order."""

    def __init__(self, path: Path, family: options.FamilyOptions) -> None:
        self.path = path
        # A thread may have 256 writers open.
        files = options.configured("envoptions", writable_file_max_buffer_size=1 << 17)
        self.handle = call("sstfilewriter_create", files, options.family_options(family))
        checked("sstfilewriter_open", self.handle, os.fsencode(path))

    def finish(self) -> None:
        """Syncs the file."""
        checked("sstfilewriter_finish", self.handle)

    def close(self) -> None:
        call("sstfilewriter_destroy", self.handle)
