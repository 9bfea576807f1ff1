"""Makes an empty Kiwi data directory."""

from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance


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
