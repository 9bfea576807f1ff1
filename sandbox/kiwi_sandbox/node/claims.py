"""Gives each claim a directory, which outlives pods and goes when the claim is deleted."""

import shutil
from pathlib import Path

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.cluster import CLAIMS, VOLUMES, Cluster, is_deleting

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
