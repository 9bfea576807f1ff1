"""Opens or creates Kiwi's databases, with its families and orders but no compaction filters."""

from dataclasses import replace
from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.formats.families import FAMILIES
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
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
    """Durable on return. The root manifest comes last, so Kiwi refuses an unfinished one."""
    durable.make_directory(root)
    root_manifest = RootManifest.new(db_instance_num)
    manifests = [InstanceManifest.new(root_manifest, index) for index in range(db_instance_num)]
    for manifest in manifests:
        directory = root / str(manifest.instance_id)
        open_instance(directory, Mode.CREATE).close()
        manifest.write(directory)
    root_manifest.write(root)
    return manifests
