"""Claims and a pod's volumes as directories. A claim's outlives pods, and goes with the claim."""

import shutil
import tempfile
from pathlib import Path

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.cluster import CLAIMS, VOLUMES, Cluster, NotStartable, Sources, is_deleting

Files = dict[str, tuple[bytes, int]]  # a relative path's content and mode
RESOURCE_BY_SOURCE = {"secret": "secrets", "configMap": "configmaps"}
STORAGE_CLASS: Object = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {
        "name": "standard",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": "kiwistore.io/sandbox",
    "allowVolumeExpansion": True,
}
CLASS_NAME = STORAGE_CLASS["metadata"]["name"]
PROVISIONED_BY = {"pv.kubernetes.io/provisioned-by": STORAGE_CLASS["provisioner"]}


async def provision_claims(cluster: Cluster, root: Path) -> None:
    async for _ in cluster.changes():
        for claim in cluster.all(CLAIMS):
            if claim["spec"].get("storageClassName") == CLASS_NAME and not is_deleting(claim):
                await _provide(cluster, claim, root)
        for volume in cluster.all(VOLUMES):
            if _is_ours_to_delete(volume):
                shutil.rmtree(_directory(root, volume["spec"]["claimRef"]), ignore_errors=True)
                await cluster.delete(VOLUMES, volume)


async def _provide(cluster: Cluster, claim: Object, root: Path) -> None:
    size = {"storage": claim["spec"]["resources"]["requests"]["storage"]}
    name = f"pvc-{claim['metadata']['uid']}"
    volume = cluster.find(VOLUMES, "", name)
    if volume is None and "volumeName" not in claim["spec"]:
        reference = {field: claim["metadata"][field] for field in ("namespace", "name", "uid")}
        directory = _directory(root, reference)
        directory.mkdir(parents=True, exist_ok=True)
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": size,
            "claimRef": reference,
            "hostPath": {"path": str(directory)},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": CLASS_NAME,
        }
        metadata = {"name": name, "annotations": PROVISIONED_BY}
        await cluster.create(VOLUMES, {"metadata": metadata, "spec": spec})
    elif volume is not None and claim["status"].get("capacity", size) != size:
        await cluster.patch(VOLUMES, volume, {"spec": {"capacity": size}})
        await cluster.patch(CLAIMS, claim, {"status": {"capacity": size}}, "status")


def _is_ours_to_delete(volume: Object) -> bool:
    return bool(
        PROVISIONED_BY.items() <= volume["metadata"].get("annotations", {}).items()
        and volume["status"].get("phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        and not is_deleting(volume)
    )


def _directory(root: Path, claim: Object) -> Path:
    """With the UID, so that a claim made again under the same name starts empty."""
    return Path(root, claim["namespace"], f"{claim['name'][:200]}-{claim['uid'][:8]}")


class Volumes:
    def __init__(self, cluster: Cluster, pod: Object, root: Path) -> None:
        self._cluster = cluster
        self._namespace = pod["metadata"]["namespace"]
        self._sources = Sources(cluster, pod)
        self._volumes: list[Object] = pod["spec"].get("volumes", [])
        self._root = root
        self._directories: dict[str, Path] = {}
        self._written: dict[str, Files] = {}

    def find_claims(self) -> None:
        for volume in self._volumes:
            if source := volume.get("persistentVolumeClaim"):
                self._directories[volume["name"]] = self._claim_directory(source["claimName"])

    def refresh(self) -> None:
        """Makes the other volumes, and brings their files up to date."""
        for volume in self._volumes:
            name = volume["name"]
            directory = self._directories.setdefault(name, self._root / name)
            if "emptyDir" in volume:
                directory.mkdir(parents=True, exist_ok=True)
            elif "persistentVolumeClaim" not in volume:
                files = self._files_of(volume)
                if files != self._written.get(name):
                    swap_in(directory, files)
                    self._written[name] = files

    def mounts_of(self, container: Object) -> dict[str, Path]:
        mounts = {}
        for mount in container.get("volumeMounts", []):
            path = self._directories[mount["name"]] / mount.get("subPath", "")
            if not path.exists():
                path.mkdir(parents=True)
            mounts[mount["mountPath"].rstrip("/")] = path
        return mounts

    def _claim_directory(self, name: str) -> Path:
        claim = self._cluster.find(CLAIMS, self._namespace, name)
        if claim is None or is_deleting(claim):
            raise NotStartable(f"{CLAIMS}/{name} not found")
        volume = self._cluster.find(VOLUMES, "", claim["spec"].get("volumeName", ""))
        if volume is None or "hostPath" not in volume["spec"]:
            raise NotStartable(f"{CLAIMS}/{name} is not bound to a directory")
        return Path(volume["spec"]["hostPath"]["path"])

    def _files_of(self, volume: Object) -> Files:
        if projected := volume.get("projected"):
            sources, default_mode = projected["sources"], projected["defaultMode"]
        elif kinds := RESOURCE_BY_SOURCE.keys() & volume.keys():
            sources, default_mode = [volume], volume[kinds.pop()]["defaultMode"]
        else:
            raise NotStartable(f"the sandbox does not support the kind of volume {volume['name']}")
        files: Files = {}
        for source in sources:
            for kind in RESOURCE_BY_SOURCE.keys() & source.keys():
                resource, reference = RESOURCE_BY_SOURCE[kind], source[kind]
                keys = self._sources.data(resource, reference)
                whole: list[Object] = [{"key": key, "path": key} for key in keys]
                for item in reference.get("items") or whole:
                    content = self._sources.value(resource, reference, item["key"])
                    if content is not None:
                        files[item["path"]] = content, item.get("mode", default_mode)
        return files


def swap_in(directory: Path, files: Files) -> None:
    """As a kubelet does: each name is a link through `..data`, which moves in one step."""
    directory.mkdir(parents=True, exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=directory))
    for name, (content, mode) in files.items():
        (version / name).parent.mkdir(parents=True, exist_ok=True)
        (version / name).write_bytes(content)
        (version / name).chmod(mode)
    (directory / "..next").symlink_to(version.name)
    (directory / "..next").replace(directory / "..data")
    for entry in version.iterdir():
        if not (directory / entry.name).is_symlink():
            (directory / entry.name).symlink_to(Path("..data", entry.name))
    for entry in directory.iterdir():
        if entry.is_symlink():
            if not entry.exists():
                entry.unlink()
        elif entry != version:
            shutil.rmtree(entry, ignore_errors=True)
