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
from pathlib import Path

from kiwi_sidecar.kiwi.families import FAMILIES, Family
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks import RocksError
from kiwi_sidecar.rocks.files import list_wals
from kiwi_sidecar.rocks.manifest import DatabaseState, Table, UnknownFormatError, read_manifest
from kiwi_sidecar.volume import wals
from kiwi_sidecar.volume.errors import RESTORE_OR_ACCEPT, some_of, unknown_format
from kiwi_sidecar.volume.reasons import VolumeReason


def read_database(directory: Path) -> DatabaseState:
    try:
        return read_manifest(directory)
    except UnknownFormatError as error:
        raise unknown_format(str(error)) from None
    except (FileNotFoundError, RocksError) as error:
        raise Refusal(
            VolumeReason.INSTANCE_DAMAGED,
            expected=f"a whole CURRENT and MANIFEST in {directory}",
            found=f"no {error.filename}" if isinstance(error, OSError) else f"that {error}",
            next_step=RESTORE_OR_ACCEPT,
        ) from None


def check_families(
    directory: Path, database: DatabaseState, required: tuple[Family, ...] = FAMILIES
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


def unsound_tables(directory: Path, database: DatabaseState) -> dict[Table, int | None]:
    """Those that are missing or of the wrong size, with the size found."""
    unsound: dict[Table, int | None] = {}
    for table in database.tables:
        try:
            size = os.stat(f"{directory}/{table.file_name}").st_size  # noqa: PTH116 (quicker)
        except FileNotFoundError:
            size = None
        if size != table.size:
            unsound[table] = size
    return unsound


def check_tables(directory: Path, database: DatabaseState) -> None:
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


def check_wals(directory: Path, database: DatabaseState, *, durable_sequence: int) -> None:
    oldest = database.first_needed_log
    needed = {number: wal for number, wal in list_wals(directory).items() if number >= oldest}
    named = {oldest, *(max(oldest, family.log_number) for family in database.families.values())}
    if max(needed, default=-1) < max(named):
        raise _wal_missing(directory, f"no WAL numbered {max(named)} or higher")
    manifest_number = int(database.file_name.removeprefix("MANIFEST-"))
    if lost_wals := [f"{one:06}.log" for one in named - needed.keys() if one > manifest_number]:
        raise _wal_missing(directory, f"no {some_of(lost_wals)}")
    certain = max(durable_sequence, database.last_sequence)
    # After a start, `oldest` is a number that no file has, and only sequences can tell.
    reached = None if oldest in needed else database.sequence_before_wals
    for wal in needed.values():
        if span := wals.span_of(wal):
            if reached is not None and reached + 1 < span.first and reached < certain:
                lost = f"writes {reached + 1} to {span.first - 1}"
                raise _wal_missing(directory, f"no WAL with {lost}, which come before {wal.name}")
            reached = span.last
    # With no flush since the start, the tables may be ours, which were written with no WAL.
    if max(named) > manifest_number and reached is not None and reached < database.last_sequence:
        lost = f"writes {reached + 1} to {database.last_sequence}"
        raise _wal_missing(directory, f"no WAL with {lost}, which are not all in tables")
    reached = max(reached or 0, database.last_sequence)
    if reached < durable_sequence:
        raise Refusal(
            VolumeReason.INSTANCE_ROLLED_BACK,
            expected=f"{directory} to hold its writes up to number {durable_sequence}",
            found=f"that it ends at {reached}, as an older copy or a damaged WAL would",
            next_step="Put the newer files back. If going back was deliberate, confirm it with "
            "`kiwi-store accept`.",
        )


def _wal_missing(directory: Path, found: str) -> Refusal:
    return Refusal(
        VolumeReason.WAL_MISSING,
        expected=f"every WAL (*.log) of {directory}, since recent writes are nowhere else",
        found=found,
        next_step=RESTORE_OR_ACCEPT,
    )
