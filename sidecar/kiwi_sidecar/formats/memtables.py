"""How much memory an instance's unflushed writes take when it is opened, judged by its files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.manifest import DatabaseState


class Memtables(NamedTuple):
    size: int  # of one
    unflushed: int


def measure_memtables(
    directory: Path, state: DatabaseState, origin: Path | None = None
) -> Memtables:
    """`origin` is the instance of which `directory` is a snapshot, which has no settings."""
    wal_bytes = 0
    for number, wal in list_wals(directory).items():
        with suppress(FileNotFoundError):  # flushed since it was listed
            wal_bytes += wal.stat().st_size if number >= state.first_needed_log else 0
    # One quiet family keeps every WAL alive, so their size can be far above what is unflushed.
    busy_families = max(1, sum(bool(family.tables) for family in state.families.values()))
    options = max(
        (origin or directory).glob("OPTIONS-*[0-9]"),
        key=lambda path: int(path.name[8:]),
        default=None,
    )
    settings = dict(re.findall(r"(\w+)=(\d+)\n", options.read_text() if options else ""))
    size = int(settings.get("write_buffer_size", 64 << 20))
    count = int(settings.get("max_write_buffer_number", 2))
    return Memtables(size, min(wal_bytes, busy_families * count * size))
