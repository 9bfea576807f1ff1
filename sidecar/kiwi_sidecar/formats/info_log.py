"""Follows a running RocksDB's `LOG`, the only place where it says that it has stopped writing.

Kiwi hides the cause from clients, and a write of our own as a probe would be a change to the data.
"""

import re
from pathlib import Path

from kiwi_sidecar.formats.files import list_wals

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

    def failure(self) -> str | None:
        """Why it takes no writes now, in RocksDB's words. Raises `OSError`."""
        if self._failure:
            # The line about a resumption is written late, or on a full disk not at all.
            before, self._wal_while_stopped = self._wal_while_stopped, self._newest_wal()
            if before and self._wal_while_stopped != before and self._wal_while_stopped[1]:
                self._failure = None
        for event in _EVENT.finditer(self._new_lines()):
            if event["cause"]:
                self._latest_error = event["cause"].decode(errors="replace")[:_LONGEST_CAUSE]
            elif event["resume"]:
                self._failure = None
            elif not self._failure:
                self._failure = self._latest_error if event["stop"] else NO_SPACE
                self._wal_while_stopped = None
        return self._failure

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
