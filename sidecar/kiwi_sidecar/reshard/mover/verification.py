"""Checks the new generation against the old one.

Up to one point in the WALs, the cut, it compares all live rows by content and by placement. Each
write after the cut is read back once it has been replayed.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from kiwi_model.topology.hashing import REDIS_SLOTS, kiwi_slot, redis_slot
from kiwi_sidecar.formats.families import FAMILIES, META, VECTOR_DATA
from kiwi_sidecar.native import call, options, raise_error
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.ranges import KeyRange, ranges_of_each, tables_by_family
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers, as_signed
from kiwi_sidecar.reshard.errors import mismatch, unknown_row
from kiwi_sidecar.reshard.mover import digest_loop, readback_loop
from kiwi_sidecar.reshard.mover.digest_loop import ALL_ROWS, LIVE_ROWS, MISPLACED, OWNED, Subject
from kiwi_sidecar.reshard.mover.scan_pool import ScanPool, run_all
from kiwi_sidecar.reshard.mover.wal_loop import FAMILY

_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Instance:
    database: Database
    number: int
    incarnation: int
    owners: Buffer
    is_shared: bool = True  # it has tables that an engine may be reading

    def owner_of(self, meta_key: bytes) -> int:
        # Not `slot_of_row`, which in Python makes several calls for each zero in the key.
        slot_of = redis_slot if len(self.owners) == REDIS_SLOTS else kiwi_slot
        return int(self.owners[slot_of(rows.user_key_of(META, meta_key))])


def empty_tally() -> Numbers:
    """By family, then in the rows and columns of `digest_loop`."""
    return np.zeros((len(FAMILIES), 2, 3), np.int64)


def tally(instances: Sequence[Instance], now_microseconds: int, scans: ScanPool) -> Numbers:
    tables = [tables_by_family(one.database) for one in instances]

    def tally_range(task: tuple[int, KeyRange]) -> Numbers:
        index, key_range = task
        instance = instances[index]
        part = _tally_range(instance, key_range, now_microseconds, scans)
        for table in tables[index][key_range.family]:
            if not instance.is_shared and key_range.holds(table.largest_key):
                _drop_from_cache(instance.database.path / table.file_name)
        return part

    cut = ranges_of_each([one.database for one in instances], scans.threads)
    return sum(scans.map(tally_range, cut), empty_tally())


def _drop_from_cache(table: Path) -> None:
    """A second copy of the data would push the engine's own out of memory."""
    with table.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _tally_range(instance: Instance, key_range: KeyRange, now: int, scans: ScanPool) -> Numbers:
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
                subject, family, iterator, metas, part[family], scans.slice_bytes(), notes, scratch
            )
            scans.account(count, size)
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


def confirm_applied(
    operations: Numbers,
    source: int,
    incarnation: int,
    owners: Buffer,
    targets: Sequence[Instance],
    pool: ThreadPoolExecutor,
) -> None:
    """Reads back the last operation on each row, from the instance that owns its key."""
    (signed,) = as_signed([incarnation])
    places = readback_loop.final_places(operations, source, signed, owners, targets[0].owners)
    groups = places * len(FAMILIES) + operations[:, FAMILY]
    by_number = {target.number: target for target in targets}

    def count(group: int) -> int:
        number, family = divmod(group, len(FAMILIES))
        return _count_unapplied(operations[groups == group], by_number[number], family)

    present = np.flatnonzero(np.bincount(groups[places != readback_loop.NOWHERE]))
    if wrong := sum(run_all(pool, count, present.tolist())):
        raise mismatch(
            f"the latest writes to instance {source} in the new generation",
            f"{wrong} rows that differ",
        )


def _count_unapplied(operations: Numbers, target: Instance, family: int) -> int:
    _, keys, key_sizes, values, value_sizes = operations.T.copy()
    if family == VECTOR_DATA:
        copies = np.empty(key_sizes.sum(), np.uint8)
        incarnation = np.array([target.incarnation], ">u8").view(np.uint8)
        readback_loop.set_incarnation(keys, key_sizes, incarnation, copies)
    found, errors, database = np.zeros_like(keys), np.zeros_like(keys), target.database
    place = (database.handle, options.configured("readoptions"), database.family_handles[family])
    arrays = (one.ctypes.data for one in (keys, key_sizes, found, errors))
    call("batched_multi_get_cf", *place, len(keys), *arrays, False)
    wrong = readback_loop.count_different(values, value_sizes, found, np.zeros(1, np.int64))
    raise_error(int(errors.max()))
    return wrong
