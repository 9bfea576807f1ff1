"""Checks that one RocksDB has every file it needs, without opening it or reading a row.

A false refusal takes a store down, so each rule rests on something that RocksDB guarantees even
after a power cut:
- A table is synced before the MANIFEST names it, and deleted only after the MANIFEST drops it.
- The MANIFEST names no WAL number above the newest WAL that exists.
- Each start begins a new MANIFEST, so a WAL number above the MANIFEST's own is a real file's.
- Before a flush is recorded, the WALs behind it are synced.
A WAL that ends early is otherwise normal, because Kiwi never syncs.
"""

import os
import shlex
from pathlib import Path

from kiwi_model.reasons import VolumeReason, unknown_format
from kiwi_model.refusal import Refusal
from kiwi_sidecar.formats import RocksError, manifest, wals
from kiwi_sidecar.formats.families import FAMILIES, Family
from kiwi_sidecar.formats.files import end_of_records, find_endless_header, list_wals
from kiwi_sidecar.paths import entries, is_directory
from kiwi_sidecar.volume import errors
from kiwi_sidecar.volume.errors import RESTORE_OR_ACCEPT, some_of


def read_database(directory: Path) -> manifest.DatabaseState:
    try:
        return manifest.read_manifest(directory)
    except manifest.UnknownFormatError as error:
        raise unknown_format(str(error)) from None
    except (FileNotFoundError, RocksError) as error:
        found = f"no {error.filename}" if isinstance(error, OSError) else f"that {error}"
    expected = f"a whole CURRENT and MANIFEST in {directory}"
    manifests = [one.name for one in entries(directory) if one.name.startswith("MANIFEST-")]
    if len(manifests) == 1 and not _has_current(directory):
        raise Refusal(
            VolumeReason.CURRENT_LOST,
            expected=expected,
            found=found,
            next_step="Write it again, which loses nothing: "
            f"`echo {shlex.quote(manifests[0])} > {shlex.quote(str(directory / 'CURRENT'))}`.",
        )
    raise Refusal(
        VolumeReason.INSTANCE_DAMAGED, expected=expected, found=found, next_step=RESTORE_OR_ACCEPT
    )


def _has_current(directory: Path) -> bool:
    try:
        manifest.current_manifest(directory)
    except (FileNotFoundError, RocksError):
        return False
    return True


def check_quarantine(directory: Path) -> None:
    try:
        database = read_database(directory)
    except Refusal as refusal:
        if refusal.reason != VolumeReason.INSTANCE_DAMAGED:
            raise
        found = refusal.finding.found if is_directory(directory) else f"no {directory}"
        raise errors.quarantine_missing(found) from None
    check_tables(directory, database)


def check_families(
    directory: Path, database: manifest.DatabaseState, required: tuple[Family, ...] = FAMILIES
) -> None:
    known = {family.name: family.comparator.rocksdb_name for family in FAMILIES}
    found = {family.name: family.comparator for family in database.families.values()}
    if unknown := [f"{name} ordered by {order}" for name, order in found.items() - known.items()]:
        raise Refusal(
            VolumeReason.COLUMN_FAMILY_UNKNOWN,
            expected=f"only Kiwi's seven column families in {directory}",
            found=some_of(unknown),
            next_step="If a newer Kiwi added it, use a release that supports that Kiwi. "
            "Otherwise restore the instance from a copy.",
        )
    if missing := [family.name for family in required if family.name not in found]:
        raise Refusal(
            VolumeReason.COLUMN_FAMILY_MISSING,
            expected=f"all of Kiwi's column families in {directory}",
            found=f"no {some_of(missing)}",
            next_step=RESTORE_OR_ACCEPT,
        )


def unsound_tables(
    directory: Path, database: manifest.DatabaseState
) -> dict[manifest.Table, int | None]:
    """Those that are missing or of the wrong size, with the size found."""
    unsound: dict[manifest.Table, int | None] = {}
    for table in database.tables:
        try:
            size = os.stat(f"{directory}/{table.file_name}").st_size  # noqa: PTH116 (quicker)
        except FileNotFoundError:
            size = None
        if size != table.size:
            unsound[table] = size
    return unsound


def check_tables(directory: Path, database: manifest.DatabaseState) -> None:
    unsound = unsound_tables(directory, database)
    if missing := [table.file_name for table, size in unsound.items() if size is None]:
        raise Refusal(
            VolumeReason.TABLE_MISSING,
            expected=f"the {len(database.tables)} tables that the MANIFEST of {directory} lists",
            found=f"no {some_of(missing)}",
            next_step=RESTORE_OR_ACCEPT,
        )
    for table, size in unsound.items():
        raise Refusal(
            VolumeReason.TABLE_SIZE_MISMATCH,
            expected=f"{table.size} bytes in {directory / table.file_name}",
            found=f"{size} bytes",
            next_step=RESTORE_OR_ACCEPT,
        )


def check_wals(directory: Path, database: manifest.DatabaseState, *, durable_sequence: int) -> None:
    check_wal_sequences(directory, database, durable_sequence=durable_sequence)
    check_wal_ends(directory, database)


def check_wal_ends(directory: Path, database: manifest.DatabaseState) -> None:
    for wal in _needed_wals(directory, database).values():
        end = end_of_records(wal)  # RocksDB copes with any garbage before a first record
        if end and (position := find_endless_header(wal, end)) is not None:
            raise errors.wal_garbled(wal, position)


def check_wal_sequences(
    directory: Path, database: manifest.DatabaseState, *, durable_sequence: int
) -> None:
    oldest, needed = database.first_needed_log, _needed_wals(directory, database)
    named = {oldest, *(max(oldest, family.log_number) for family in database.families.values())}
    if max(needed, default=-1) < max(named):
        raise _wal_missing(directory, f"no WAL numbered {max(named)} or higher")
    manifest_number = int(database.file_name.removeprefix("MANIFEST-"))
    if lost_wals := [f"{one:06}.log" for one in named - needed.keys() if one > manifest_number]:
        raise _wal_missing(directory, f"no {some_of(lost_wals)}")
    spans = {number: span for number, wal in needed.items() if (span := wals.span_of(wal))}
    if oldest < max(named) and oldest in needed.keys() - spans.keys():
        raise _wal_missing(directory, f"no whole write at the start of {needed[oldest].name}")
    certain = max(durable_sequence, database.last_sequence)
    reached = database.sequence_before_wals
    for number, span in spans.items():
        if number != oldest and reached + 1 < span.first and reached < certain:
            lost = f"writes {reached + 1} to {span.first - 1}"
            raise _wal_missing(directory, f"no WAL with {lost}, before {needed[number].name}")
        reached = span.last
    # With no flush since the start, or no write, the tables may be ours, which had no WAL.
    is_ours = max(named) <= manifest_number or (oldest in needed and not spans)
    if not is_ours and reached < database.last_sequence:
        lost = f"writes {reached + 1} to {database.last_sequence}"
        raise _wal_missing(directory, f"no WAL with {lost}, which are not all in tables")
    reached = max(reached, database.last_sequence)
    if reached < durable_sequence:
        raise Refusal(
            VolumeReason.INSTANCE_ROLLED_BACK,
            expected=f"{directory} to hold its writes up to number {durable_sequence}",
            found=f"that it ends at {reached}, as an older copy or a damaged WAL would",
            next_step="Put the newer files back. If going back was deliberate, confirm it with "
            "`kiwi-store accept VOLUME`.",
        )


def _needed_wals(directory: Path, database: manifest.DatabaseState) -> dict[int, Path]:
    oldest = database.first_needed_log
    return {number: wal for number, wal in list_wals(directory).items() if number >= oldest}


def _wal_missing(directory: Path, found: str) -> Refusal:
    return Refusal(
        VolumeReason.WAL_MISSING,
        expected=f"every WAL (*.log) of {directory}, since recent writes are nowhere else",
        found=found,
        next_step=RESTORE_OR_ACCEPT,
    )
