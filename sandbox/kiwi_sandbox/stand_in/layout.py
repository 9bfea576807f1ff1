"""The checks that Kiwi makes of its data directory before it opens any RocksDB.

Like Kiwi, they do not notice keys in the wrong instance, or files swapped between instances.
"""

from dataclasses import dataclass
from pathlib import Path

from kiwi_sandbox.stand_in import StartError
from kiwi_sidecar.formats import kiwi_manifests
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, ManifestError, RootManifest


@dataclass(frozen=True)
class Layout:
    instances: list[InstanceManifest]
    was_upgraded: bool = False


def storage_refusal(root: Path, count: int, cause: object) -> StartError:
    return StartError(
        f"storage compatibility refusal: current=db-instance-num {count}; on_disk={root}; "
        f"action=correct the config or restore the directory; cause={cause}"
    )


def check_layout(root: Path, count: int) -> Layout | None:
    """None for an absent or empty directory, which Kiwi silently makes a new database."""
    try:
        if root.name in ("", ".."):
            raise ManifestError("data-dir has no last component")
        marker = root.with_name(f".{root.name}.snapshot-install-in-progress.json")
        if marker.exists():
            raise ManifestError(f"{marker} marks an unfinished Raft snapshot install")
        names = {entry.name for entry in root.iterdir()} if root.exists() else set()
        return _check_used(root, count, names) if names else None
    except (OSError, ManifestError) as error:
        raise storage_refusal(root, count, error) from None


def _check_used(root: Path, count: int, names: set[str]) -> Layout:
    allowed = {str(index) for index in range(count)}
    if names == allowed:
        raise ManifestError(
            "it has no root manifest, and the stand-in cannot upgrade a legacy directory; "
            "adopt it with kiwi-store, or start real Kiwi on it once"
        )
    manifest = RootManifest.read(root)
    if manifest.db_instance_num != count:
        raise ManifestError(f"the root manifest has db_instance_num {manifest.db_instance_num}")
    if (
        manifest.slot_mapping_digest != kiwi_manifests.slot_mapping_digest(count)
        or manifest.column_families != kiwi_manifests.family_entries()
    ):
        raise ManifestError("the root manifest has another slot mapping or other column families")
    allowed |= {RootManifest.FILE_NAME, f"{RootManifest.FILE_NAME}.tmp"}
    if migration := manifest.migration:
        if migration["phase"] != "rollback_window_closed":
            raise ManifestError(f"Kiwi's upgrade of it stopped in phase {migration['phase']}")
        allowed |= {migration["shadow_name"], migration["backup_name"]}
    if foreign := names - allowed:
        raise ManifestError(f"it has the unexpected entry {min(foreign)!r}")
    instances = [_check_instance(root / str(index), manifest) for index in range(count)]
    return Layout(instances, was_upgraded=bool(migration))


def _check_instance(directory: Path, root: RootManifest) -> InstanceManifest:
    if directory.is_symlink():
        raise ManifestError(f"{directory} is a symbolic link")
    manifest = InstanceManifest.read(directory)
    binding = (str(manifest.instance_id), manifest.root_manifest_id, manifest.root_manifest_digest)
    if binding != (directory.name, root.manifest_id, root.digest):
        raise ManifestError(f"the manifest in {directory} belongs to another instance or root")
    if not (manifest.storage_incarnation and manifest.next_generation):
        raise ManifestError(f"the manifest in {directory} has a zero incarnation or generation")
    if not (directory / "CURRENT").is_file():
        raise ManifestError(f"{directory} has no CURRENT")
    return manifest
