"""Compares the live rows of two generations, by content and by placement."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kiwi_sidecar.kiwi import rows
from kiwi_sidecar.kiwi.families import FAMILIES, META
from kiwi_sidecar.kiwi.ranges import KeyRange, key_ranges
from kiwi_sidecar.kiwi.routes import Buffer, Numbers, as_signed
from kiwi_sidecar.reshard.mover import digest_loop
from kiwi_sidecar.reshard.mover.crew import Crew
from kiwi_sidecar.reshard.mover.digest_loop import ALL_ROWS, LIVE_ROWS, MISPLACED, OWNED, Subject
from kiwi_sidecar.reshard.reasons import mismatch, unknown_row
from kiwi_sidecar.rocks import options
from kiwi_sidecar.rocks.database import Database
from kiwi_sidecar.rocks.library import raise_error

_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Instance:
    database: Database
    number: int
    incarnation: int
    owners: Buffer

    def owner_of(self, meta_key: bytes) -> int:
        return int(self.owners[rows.slot_of_row(META, meta_key, len(meta_key), len(self.owners))])


def _subject(instance: Instance, now_microseconds: int) -> Subject:
    return Subject(
        instance.database.handle,
        options.configured("readoptions"),
        instance.database.family_handles[META],
        instance.number,
        int(as_signed([instance.incarnation])[0]),
        now_microseconds,
        instance.owners,
    )


def empty_tally() -> Numbers:
    """By family, then in the rows and columns of `digest_loop`."""
    return np.zeros((len(FAMILIES), 2, 3), np.int64)


def tally(instances: Sequence[Instance], now_microseconds: int, crew: Crew) -> Numbers:
    def tally_range(task: tuple[Instance, KeyRange]) -> Numbers:
        instance, key_range = task
        family, subject, part = (
            key_range.family,
            _subject(instance, now_microseconds),
            empty_tally(),
        )
        database = instance.database
        with database.iterator(family, key_range.start, key_range.end, bulk=True) as iterator:
            status = digest_loop.PAUSED
            while status == digest_loop.PAUSED:
                status, error, count, size = digest_loop.tally_rows(
                    subject, family, iterator, part[family], crew.slice_bytes()
                )
                raise_error(error)
                crew.account(count, size)
        if status == digest_loop.UNKNOWN_ROW:
            raise unknown_row(
                f"another row in {FAMILIES[family].name} of instance {instance.number}"
            )
        return part

    tasks = [(one, part) for one in instances for part in key_ranges([one.database], crew.threads)]
    tasks.sort(key=lambda task: -task[1].table_bytes[0])
    return sum(crew.map(tally_range, tasks), empty_tally())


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


def confirm_applied(operations: Numbers, source: Subject, targets: Sequence[Instance]) -> None:
    """For writes after the cut, which the full comparison has not seen."""
    table = np.zeros((max(one.number for one in targets) + 1, 2 + len(FAMILIES)), np.int64)
    for one in targets:
        (incarnation,) = as_signed([one.incarnation])
        table[one.number] = [one.database.handle, incarnation, *one.database.family_handles]
    wrong, error = digest_loop.count_unapplied(operations, source, targets[0].owners, table)
    raise_error(error)
    if wrong:
        raise mismatch(
            f"the latest writes to instance {source.number} in the new generation",
            f"{wrong} rows that differ",
        )


def closed_source(number: int, incarnation: int, owners: Buffer) -> Subject:
    """A source whose operations are at hand, so that it need not be open."""
    reading = options.configured("readoptions")
    return Subject(0, reading, 0, number, int(as_signed([incarnation])[0]), 0, owners)


def sample_types(instance: Instance) -> dict[bytes, str]:
    """Some reachable keys that never expire, for a real engine to find."""
    types = {}
    for key, meta in islice(instance.database.rows(META), _SAMPLED_ROWS):
        is_lasting = rows.expiry_of(meta, len(meta)) == 0 and rows.is_live(meta, len(meta), 0)
        if is_lasting and instance.owner_of(key) == instance.number:
            types[rows.user_key_of(META, key)] = rows.TYPE_NAMES[meta[0]]
    return types
