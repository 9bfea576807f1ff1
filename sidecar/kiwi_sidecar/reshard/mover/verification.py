"""Compares the live rows of two generations, by content and by placement."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from kiwi_sidecar.formats.families import FAMILIES, META
from kiwi_sidecar.native import raise_error
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.ranges import KeyRange, ranges_of_each, tables_by_family
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers, as_signed
from kiwi_sidecar.reshard.errors import mismatch, unknown_row
from kiwi_sidecar.reshard.mover import digest_loop
from kiwi_sidecar.reshard.mover.crew import Crew
from kiwi_sidecar.reshard.mover.digest_loop import ALL_ROWS, LIVE_ROWS, MISPLACED, OWNED, Subject

_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Instance:
    database: Database
    number: int
    incarnation: int
    owners: Buffer
    is_shared: bool = True  # it has tables that an engine may be reading

    def owner_of(self, meta_key: bytes) -> int:
        return int(self.owners[rows.slot_of_row(META, meta_key, len(meta_key), len(self.owners))])


def empty_tally() -> Numbers:
    """By family, then in the rows and columns of `digest_loop`."""
    return np.zeros((len(FAMILIES), 2, 3), np.int64)


def tally(instances: Sequence[Instance], now_microseconds: int, crew: Crew) -> Numbers:
    tables = [tables_by_family(one.database) for one in instances]

    def tally_range(task: tuple[int, KeyRange]) -> Numbers:
        index, key_range = task
        instance = instances[index]
        part = _tally_range(instance, key_range, now_microseconds, crew)
        for table in tables[index][key_range.family]:
            if not instance.is_shared and key_range.holds(table.largest_key):
                _drop_from_cache(instance.database.path / table.file_name)
        return part

    cut = ranges_of_each([one.database for one in instances], crew.threads)
    return sum(crew.map(tally_range, cut), empty_tally())


def _drop_from_cache(table: Path) -> None:
    """A second copy of the data would push the engine's own out of memory."""
    with table.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _tally_range(instance: Instance, key_range: KeyRange, now: int, crew: Crew) -> Numbers:
    family, database, part = key_range.family, instance.database, empty_tally()
    subject = Subject(instance.number, as_signed([instance.incarnation])[0], now, instance.owners)
    notes, scratch = np.zeros(digest_loop.NOTES, np.int64), digest_loop.new_scratch(0)
    with (
        database.iterator(family, key_range.start, key_range.end, bulk=True) as iterator,
        database.iterator(META, None, bulk=True) as metas,
    ):
        status = digest_loop.PAUSED
        while status != digest_loop.FINISHED:
            status, detail, count, size = digest_loop.tally_rows(
                subject, family, iterator, metas, part[family], crew.slice_bytes(), notes, scratch
            )
            crew.account(count, size)
            if status == digest_loop.NEEDS_SCRATCH:
                scratch = digest_loop.new_scratch(detail)
            elif status == digest_loop.READ_FAILED:
                raise_error(detail)
            elif status == digest_loop.UNKNOWN_ROW:
                raise unknown_row(
                    f"another row in {FAMILIES[family].name} of instance {instance.number}"
                )
    return part


def compare(source: Numbers, target: Numbers, quarantined: Numbers) -> None:
    for index, family in enumerate(FAMILIES):
        if strays := target[index, MISPLACED, ALL_ROWS]:
            raise mismatch(
                f"every row of {family.name} in the instance that owns it", f"{strays} elsewhere"
            )
        for kind, expected, found in (
            ("live", source[index, OWNED], target[index, OWNED]),
            ("misplaced", source[index, MISPLACED], quarantined[index].sum(axis=0)),
        ):
            if not np.array_equal(expected[LIVE_ROWS:], found[LIVE_ROWS:]):
                raise mismatch(
                    f"a copy of the {expected[LIVE_ROWS]} {kind} rows of {family.name}",
                    f"{found[LIVE_ROWS]} rows whose content differs",
                )


def sample_types(instance: Instance) -> dict[bytes, str]:
    """Some reachable keys that never expire, for a real engine to find."""
    types = {}
    for key, meta in islice(instance.database.rows(META), _SAMPLED_ROWS):
        is_lasting = rows.expiry_of(meta, len(meta)) == 0 and rows.is_live(meta, len(meta), 0)
        if is_lasting and instance.owner_of(key) == instance.number:
            types[rows.user_key_of(META, key)] = rows.TYPE_NAMES[meta[0]]
    return types
