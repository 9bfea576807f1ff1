"""Verifies every record of a database's WALs.

RocksDB cannot be asked: it passes over zeroed blocks, and takes other damage for a power cut.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.formats import wals
from kiwi_sidecar.formats.files import find_endless_header, list_wals
from kiwi_sidecar.formats.manifest import DatabaseState, read_manifest
from kiwi_sidecar.formats.whole_records import (
    NOTHING,
    Prefix,
    last_record_crc,
    size_of_whole_records,
)
from kiwi_sidecar.volume import errors, failed_syncs
from kiwi_sidecar.volume.wal_checksums import read_checksums


class Scan(NamedTuple):
    endless: dict[str, int]  # by name, where a WAL has garbage that recovery would never get past
    ends: dict[Path, int]  # a WAL with an excused hole and all later ones, and what counts of each


class WalScanner:
    """For the databases of one volume."""

    def __init__(self, volume: Path) -> None:
        self.ends: dict[Path, int] = {}  # as in `Scan`, of all that have passed
        self._volume = volume
        self._checksums = read_checksums(volume)

    def check(
        self,
        path: str,
        *,
        durable_sequence: int,
        snapshot: Path | None = None,
        database: DatabaseState | None = None,
    ) -> None:
        """RocksDB may open the database at `path`, or that snapshot of it, once this has passed."""
        shown_as = self._volume / path
        directory = snapshot or shown_as
        found = list_wals(directory).values()
        has_failed = any(failed_syncs.has_failed(self._volume, wal) for wal in found)
        endless, ends = scan_wals(
            directory,
            durable_sequence=None if has_failed else durable_sequence,
            known={wal.name: self._checksums.get(f"{path}/{wal.name}", NOTHING) for wal in found},
            database=database,
            shown_as=shown_as,
        )
        for name, position in endless.items():
            raise errors.wal_garbled(shown_as / name, position)
        self.ends |= ends


def check_snapshots(volume: Path, view: Path, durable_sequences: Mapping[str, int]) -> None:
    """`view` is laid out like the volume. RocksDB would silently drop what follows any damage."""
    scanner = WalScanner(volume)
    for path, sequence in durable_sequences.items():
        scanner.check(path, durable_sequence=sequence, snapshot=view / path)


def scan_wals(
    directory: Path,
    *,
    durable_sequence: int | None,
    known: Mapping[str, Prefix] | None = None,
    database: DatabaseState | None = None,
    shown_as: Path | None = None,
) -> Scan:
    """A hole after `durable_sequence` is a power cut's doing. With None, no hole is excused.

    Nor is one within what `known` covers, unless that was taken of another file.
    """
    database, scan = database or read_manifest(directory), Scan({}, {})
    reached = database.sequence_before_wals
    for number, wal in list_wals(directory).items():
        size = wal.stat().st_size
        if number < database.first_needed_log or not (ending := wals.last_batch(wal, size)):
            continue
        required = ending.last
        if durable_sequence is not None:
            required = min(required, max(durable_sequence, database.last_sequence))
        synced = (known or {}).get(wal.name, NOTHING)
        position = size_of_whole_records(wal, size, synced)
        if (
            position < synced.size <= size
            and last_record_crc(wal, synced.size) == synced.last_record_crc
        ):
            required = ending.last  # the record that was synced last is here, beyond the damage
        if last_whole := ending if position == size else wals.last_batch(wal, position):
            reached = last_whole.last
        if reached < required:
            raise Refusal(
                VolumeReason.WAL_DAMAGED,
                expected=f"whole records in {(shown_as or directory) / wal.name}",
                found=f"damage from byte {position}, after write {reached} of {ending.last}, "
                "where recovery would stop",
                next_step=errors.RESTORE_OR_ACCEPT,
            )
        if (header := find_endless_header(wal, position)) is not None:
            scan.endless[wal.name] = header
        if scan.ends:
            scan.ends[wal] = 0
        elif reached < ending.last:
            scan.ends[wal] = position
    return scan
