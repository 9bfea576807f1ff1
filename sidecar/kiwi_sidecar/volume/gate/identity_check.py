"""Checks that a data directory holds this store's instances, each in its own place."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from kiwi_model.reasons import TopologyReason, VolumeReason, unknown_format
from kiwi_model.refusal import Refusal
from kiwi_model.state import InstanceRecord, Layout, StoreState
from kiwi_model.topology.model import Routing
from kiwi_sidecar.formats import kiwi_manifests
from kiwi_sidecar.paths import is_directory
from kiwi_sidecar.volume.errors import RESTORE_OR_ACCEPT, some_of
from kiwi_sidecar.volume.layout import epoch_of, generations, number_of

logger = logging.getLogger(__name__)

Manifest = TypeVar("Manifest", kiwi_manifests.RootManifest, kiwi_manifests.InstanceManifest)

_REWRITE = (
    "Put the original back, or run `kiwi-store accept VOLUME`, which writes Kiwi's manifests "
    "anew and gives up no data for that."
)
_ROOT_FILES = {
    kiwi_manifests.RootManifest.FILE_NAME,
    f"{kiwi_manifests.RootManifest.FILE_NAME}.tmp",
}


def check_slot_map(layout: Layout) -> None:
    placement = layout.placement
    owners, count = placement.slot_map(), placement.manifest.db_instance_num
    # Kiwi routes by modulo whatever the map says, so any other map misdescribes the data.
    is_modulo = owners[:count] == bytes(range(count)) and owners[count:] == owners[:-count]
    if count != len(layout.instances):
        expected = f"a map over the {len(layout.instances)} recorded instances"
    elif placement.routing is Routing.KIWI and not is_modulo:
        expected = f"slots dealt in turn to the {count} instances, as Kiwi deals them"
    else:
        return
    raise Refusal(
        TopologyReason.SLOT_MAP_CORRUPT,
        expected=expected,
        found="another map, with a valid checksum",
        next_step="Restore meta/ from a copy. The slot map is never recomputed.",
    )


def check_no_extra_roots(volume: Path, state: StoreState) -> None:
    """Under Redis routing an undeclared instance is a data root, of an epoch that is in use."""
    if state.reshard:  # which retires some
        return
    count, epochs = len(state.layout.instances), set(map(epoch_of, state.layout.data_roots))
    roots = (root for root in generations(volume) if epoch_of(root) in epochs)
    _refuse_undeclared([volume / root for root in roots if (number_of(root) or 0) >= count], count)


def _refuse_undeclared(paths: list[Path], count: int) -> None:
    if paths:
        found = some_of(map(str, paths))
        logger.warning("The manifest does not declare %s", found)
        raise Refusal(
            VolumeReason.INSTANCE_UNDECLARED,
            expected=f"only the {count} instance directories that the manifest declares",
            found=found,
            next_step="Move it off the volume. It may hold keys, so find out who wrote it "
            "before you delete it.",
        )


def check_only_declared_entries(root: Path, count: int) -> None:
    declared = {str(index) for index in range(count)} | _ROOT_FILES
    extra = {entry.name for entry in root.iterdir()} - declared if is_directory(root) else set()
    _refuse_undeclared([root / name for name in extra if name.isdecimal()], count)
    if extra:
        raise Refusal(
            VolumeReason.ENTRY_UNEXPECTED,
            expected=f"only instances and Kiwi's manifest in {root}, or Kiwi will not start",
            found=some_of(extra),
            next_step="Move it out of that directory.",
        )


def check_present(directory: Path) -> None:
    if directory.is_symlink():
        raise Refusal(
            VolumeReason.ENTRY_UNEXPECTED,
            expected=f"a directory at {directory}, or Kiwi will not start",
            found="a symbolic link",
            next_step="Replace the link with the directory that it points to.",
        )
    if not is_directory(directory) or not any(directory.iterdir()):
        raise Refusal(
            VolumeReason.INSTANCE_MISSING,
            expected=f"the instance {directory}",
            found="an empty directory" if is_directory(directory) else "no such directory",
            next_step=RESTORE_OR_ACCEPT,
        )


def check_database_id(volume: Path, layout: Layout, record: InstanceRecord, found: str) -> None:
    if found == record.rocksdb_id:
        return
    expected = f"RocksDB {record.rocksdb_id} in {volume / record.path}"
    for other in layout.instances:
        if other.rocksdb_id == found:
            raise Refusal(
                VolumeReason.INSTANCE_SWAPPED,
                expected=expected,
                found=f"the files of {other.path}",
                next_step=f"Move these files back to {other.path}, and this instance's own here.",
            )
    raise Refusal(
        VolumeReason.INSTANCE_FOREIGN,
        expected=expected,
        found=f"RocksDB {found or 'with no identity'}, from another store or generation",
        next_step="Move this directory off the volume, and put the instance's own files back.",
    )


def read_kiwi_manifest(kind: type[Manifest], directory: Path) -> Manifest:
    try:
        return kind.read(directory)
    except kiwi_manifests.UnknownVersionError as error:
        raise unknown_format(f"that {error}") from None
    except FileNotFoundError:
        reason, found = VolumeReason.KIWI_MANIFEST_MISSING, "no such file"
    except kiwi_manifests.ManifestError as error:
        reason, found = VolumeReason.KIWI_MANIFEST_DAMAGED, f"that {error}"
    expected = f"{directory / kind.FILE_NAME} as it was written"
    raise Refusal(reason, expected=expected, found=found, next_step=_REWRITE)


def check_root_manifest(root: Path, found: kiwi_manifests.RootManifest, count: int) -> None:
    free = {"manifest_id", "created_by", "last_migrated_by"}
    wanted = kiwi_manifests.RootManifest.new(count).model_dump(exclude=free)
    compare(root / found.FILE_NAME, wanted, found.model_dump())


def check_kiwi_manifests(volume: Path, root: str, records: list[InstanceRecord]) -> None:
    found = read_kiwi_manifest(kiwi_manifests.RootManifest, volume / root)
    check_root_manifest(volume / root, found, len(records))
    binding = {"root_manifest_id": found.manifest_id, "root_manifest_digest": found.digest}
    for index, record in enumerate(records):
        manifest = read_kiwi_manifest(kiwi_manifests.InstanceManifest, volume / record.path)
        own = record.model_dump(include={"instance_uuid", "storage_incarnation"})
        wanted = {"instance_id": index, **own, **binding}
        compare(volume / record.path / manifest.FILE_NAME, wanted, manifest.model_dump())


def compare(path: Path, wanted: Mapping[str, object], found: Mapping[str, object]) -> None:
    for name, value in wanted.items():
        if found[name] != value:
            is_short = name != "column_families"
            raise Refusal(
                VolumeReason.KIWI_MANIFEST_MISMATCH,
                expected=f"{name} {value if is_short else 'as Kiwi lists them'} in {path}",
                found=str(found[name]) if is_short else "another list",
                next_step=_REWRITE,
            )
