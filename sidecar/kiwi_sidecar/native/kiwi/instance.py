"""Opens or creates Kiwi's databases, with its families and orders but no compaction filters."""

from dataclasses import replace
from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.formats.families import FAMILIES
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, write_manifests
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


def create_data_root(root: Path, db_instance_num: int) -> list[InstanceManifest]:
    durable.make_directory(root)
    for index in range(db_instance_num):
        open_instance(root / str(index), Mode.CREATE).close()
    return write_manifests(root, [{}] * db_instance_num)
