"""A running checksum of each WAL's verified records, which makes the gate's check quick.

If it is lost, damaged or outdated, the gate checks each record again. It covers only synced bytes,
so it also shows that damage among them is not a power cut's doing.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from kiwi_sidecar.formats.whole_records import NOTHING, Prefix, extensions, last_record_crc
from kiwi_sidecar.volume import layout

_SAVE_INTERVAL_SECONDS = 5
_DEPTH = 4  # generations/ROOT/INSTANCE/WAL
_STORED = TypeAdapter(dict[str, tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]])


def read_checksums(volume: Path) -> dict[str, Prefix]:
    """By the WAL's path in the volume."""
    try:
        stored = _STORED.validate_json((volume / layout.WAL_CHECKSUMS).read_bytes())
    except (OSError, ValidationError):
        return {}
    return {path: Prefix(*numbers) for path, numbers in stored.items()}


class RunningChecksums:
    def __init__(self, volume: Path) -> None:
        self._volume = volume
        self._prefixes = read_checksums(volume)
        self._saved = dict(self._prefixes)
        self._save_after = 0.0

    def extend(self, sizes: Mapping[Path, int], may_go_on: Callable[[], bool]) -> None:
        """Takes in these WALs up to their sizes. The next call does what this one leaves."""
        for wal, size in sizes.items():
            path = "/".join(wal.parts[-_DEPTH:])
            known = self._prefixes.get(path, NOTHING)
            if known.size == size:
                continue
            with suppress(OSError):  # flushed meanwhile, or else the gate will report it
                longest, must_stop = None, False
                for prefix in extensions(wal, known if known.size < size else NOTHING, size):
                    longest = prefix
                    if must_stop := not may_go_on():
                        break
                if longest:
                    last = last_record_crc(wal, longest.size) or 0
                    self._prefixes[path] = longest._replace(last_record_crc=last)
                if must_stop:
                    return

    def save(self, *, at_once: bool) -> None:
        if self._prefixes == self._saved or not (at_once or time.monotonic() >= self._save_after):
            return
        self._save_after = time.monotonic() + _SAVE_INTERVAL_SECONDS
        file = self._volume / layout.WAL_CHECKSUMS
        with suppress(OSError):
            self._prefixes = {
                path: prefix
                for path, prefix in self._prefixes.items()
                if (self._volume / path).exists()
            }
            file.parent.mkdir(exist_ok=True)
            draft = file.with_suffix(".tmp")
            draft.write_bytes(_STORED.dump_json(dict(self._prefixes)))
            draft.replace(file)
            self._saved = dict(self._prefixes)
