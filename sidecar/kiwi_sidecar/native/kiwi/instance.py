"""Opens one Kiwi instance's RocksDB, with Kiwi's families and orders but no compaction filters."""

from dataclasses import replace
from pathlib import Path

from kiwi_sidecar.formats.families import FAMILIES
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.comparators import comparator_of
from kiwi_sidecar.native.options import FamilyOptions

FAMILY_OPTIONS = tuple(
    FamilyOptions(family.name, comparator_of(index), family.bloom_filter, family.block_size)
    for index, family in enumerate(FAMILIES)
)
UNCOMPACTED_FAMILY_OPTIONS = tuple(replace(one, compacts=False) for one in FAMILY_OPTIONS)


def open_instance(path: Path, mode: Mode) -> Database:
    return Database(path, FAMILY_OPTIONS, mode)
