"""Follows a running RocksDB's `LOG`, the only place where it says that it has stopped writing.

Kiwi hides the cause from clients, and a write of our own as a probe would be a change to the data.
"""

import re
from contextlib import suppress
from pathlib import Path

from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.manifest import read_manifest

NO_SPACE = "No space left on device"
_MOST_BYTES = 4 << 20  # days of an idle database's statistics
_LONGEST_CAUSE = 300
_EVENT = re.compile(
    rb"Background IO error (?P<cause>.*), reason \d"
    rb"|(?P<stop>background error, .*stop=1|IO error as (?:unrecoverable|fatal) error)"
    rb"|(?P<waiting>Cannot clear hard error)"
    rb"|(?P<resume>Successfully resumed DB)"
)


class WriteWatch:
    """For one opening of one database."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._position = 0
        self._latest_error = "an I/O error"
        self._failure: str | None = None
        self._wal_while_stopped: tuple[int, int] | None = None
        self._unflushed_at_stop = False

    def failure(self) -> str | None:
        """Why it takes no writes now, in RocksDB's words. Raises `OSError`."""
        if self._failure:
            # The line about a resumption is written late, or on a full disk not at all.
            before, self._wal_while_stopped = self._wal_while_stopped, self._newest_wal()
            if before and self._wal_while_stopped != before and self._wal_while_stopped[1]:
                self._failure = None
            elif self._unflushed_at_stop and self._has_unflushed_writes() is False:
                self._failure = None  # resuming begins with a flush, and no write need follow
        for event in _EVENT.finditer(self._new_lines()):
            if event["cause"]:
                self._latest_error = event["cause"].decode(errors="replace")[:_LONGEST_CAUSE]
            elif event["resume"]:
                self._failure = None
            elif not self._failure:
                self._failure = self._latest_error if event["stop"] else NO_SPACE
                self._wal_while_stopped = None
                is_passing = NO_SPACE in self._failure  # other errors last until a restart
                self._unflushed_at_stop = is_passing and bool(self._has_unflushed_writes())
        return self._failure

    def _has_unflushed_writes(self) -> bool | None:
        """None if the files do not tell just now."""
        with suppress(OSError, RocksError):
            first = read_manifest(self._directory).first_needed_log
            wals = list_wals(self._directory).items()
            return any(number >= first and wal.stat().st_size for number, wal in wals)
        return None

    def _newest_wal(self) -> tuple[int, int]:
        number, wal = max(list_wals(self._directory).items(), default=(0, None))
        return number, wal.stat().st_size if wal else 0

    def _new_lines(self) -> bytes:
        with (self._directory / "LOG").open("rb") as file:
            start = file.seek(max(self._position, file.seek(0, 2) - _MOST_BYTES))
            text = file.read(_MOST_BYTES)
        whole = text.rfind(b"\n") + 1
        self._position = start + whole
        return text[:whole]
