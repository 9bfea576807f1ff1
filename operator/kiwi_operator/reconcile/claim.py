"""Checks the claims for the data and the backups."""

from pathlib import PurePosixPath

from kiwi_model.backup.location import Location
from kiwi_model.refusal import Finding, Refusal
from kiwi_operator.children.names import BACKUP_MOUNT
from kiwi_operator.children.objects import Blueprint
from kiwi_operator.kube import events, kinds
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reasons import Problem, WarningReason
from kiwi_operator.reconcile.facts import Facts, noting_problems
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.spec import Spec

VOLUME = "claim"  # the pod's name for the one with the data
_SHORT_LIVED = {"emptyDir", "ephemeral"}  # volumes that go with their pod


def requested_size(claim: Json | None) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"]) if claim else "0"


def real_size(claim: Json | None) -> str:
    """Until it has a volume, the size that it asks for."""
    capacity = (claim or {}).get("status", {}).get("capacity", {})
    return str(capacity.get("storage") or requested_size(claim))


def is_bound(claim: Json) -> bool:
    return bool(claim.get("status", {}).get("phase") == "Bound")


def check(blueprint: Blueprint, claim: Json | None, facts: Facts) -> None:
    """Passes if the claim can be used, or may be created."""
    name, storage = blueprint.claim_name, blueprint.spec.storage
    if claim is None and facts.store_id:
        # An empty claim under that name would stand in the way of a restore.
        raise Refusal(
            Problem.CLAIM_LOST,
            expected=f"claim {name}, holding store {facts.store_id}",
            found="no such claim",
            next_step=(
                "Restore the claim and name it in spec.storage.existingClaim. Or give it up: add "
                "spec.bootstrap.restore to start from a backup, and then delete ConfigMap "
                f"{blueprint.names.identity}. With no bootstrap, the store then starts empty."
            ),
        )
    if claim is None and storage.existing_claim:
        raise not_found(name, "spec.storage.existingClaim")
    if claim is None:
        return
    check_stays(claim)
    actual_class = claim["spec"].get("storageClassName")
    if storage.storage_class_name not in (None, actual_class) and not _awaits_class(claim):
        refusal = Refusal(
            Problem.STORAGE_CLASS_DIFFERS,
            expected=f"claim {name} to have class {storage.storage_class_name!r}",
            found=repr(actual_class) if actual_class else "no class",
            next_step="A claim keeps its class. Delete it only if it holds nothing that you need.",
        )
        if facts.store_id is None:
            raise refusal
        facts.warnings.append(refusal.finding)


async def can_mount_backups(cluster: Cluster, blueprint: Blueprint, facts: Facts) -> bool:
    """Notes the problem if a new pod could not. Such a pod is never scheduled."""
    with noting_problems(facts):
        if name := blueprint.spec.sidecar.backup_claim:
            claim = await cluster.find(kinds.CLAIM, Key(blueprint.names.namespace, name))
            if claim is None:
                raise not_found(name, "spec.sidecar.backupClaim")
            check_stays(claim)
        return True
    return False


def backup_disk_warning(spec: Spec) -> Finding | None:
    """Unless something else adds a volume to the pod, such a directory is read-only."""
    if spec.backup is None or not spec.backup.url.startswith("local:"):
        return None
    top = Location.parse(spec.backup.url).path.partition("/")[0]
    if spec.sidecar.backup_claim and f"/{top}" == BACKUP_MOUNT:
        return None
    lasting = {one.get("name") for one in spec.extra_volumes if not one.keys() & _SHORT_LIVED}
    directory = PurePosixPath("/", Location.parse(spec.backup.url).path)
    for mount in spec.sidecar.volume_mounts:
        if mount.get("name") in lasting and directory.is_relative_to(str(mount.get("mountPath"))):
            return None
    return Finding(
        reason=WarningReason.BACKUP_DISK_UNKNOWN,
        expected="backups on a disk that outlives the pod and its volume",
        found=f"{spec.backup.url}, where the operator mounts none",
        next_step=f"Use s3://, or name a claim in sidecar.backupClaim and use local://{BACKUP_MOUNT}.",
    )


def not_found(name: str, field: str) -> Refusal:
    return Refusal(
        Problem.CLAIM_NOT_FOUND,
        expected=f"claim {name}",
        found="no such claim",
        next_step=f"Create it, or correct {field}.",
    )


def check_stays(claim: Json) -> None:
    if "deletionTimestamp" in claim["metadata"]:
        raise Refusal(
            Problem.CLAIM_BEING_DELETED,
            expected=f"claim {claim['metadata']['name']} to stay",
            found="that it has been deleted, and goes once no pod uses it",
            next_step="To keep the data, set its volume's persistentVolumeReclaimPolicy to Retain.",
        )


def check_is_free(cluster: Cluster, blueprint: Blueprint, own: Json | None) -> None:
    """A second store would take the volume over as soon as the first one's pod restarted."""
    name = blueprint.claim_name
    if own and holds_data_on(own, name):
        return
    for other in cluster.cache.each(kinds.STATEFUL_SET, mentioning=name):
        is_near = other["metadata"]["namespace"] == blueprint.names.namespace
        if (
            is_near
            and holds_data_on(other, name)
            and kinds.store_of(other) != blueprint.names.store
        ):
            raise Refusal(
                Problem.CLAIM_IN_USE,
                expected=f"claim {name} to be used by no other store",
                found=f"that it is the volume of {kinds.store_of(other)}",
                next_step="Name another claim in spec.storage.existingClaim, or delete that store.",
            )


def holds_data_on(stateful_set: Json, claim: str) -> bool:
    volumes = stateful_set["spec"]["template"]["spec"].get("volumes", ())
    data = (one.get("persistentVolumeClaim", {}) for one in volumes if one["name"] == VOLUME)
    return any(one.get("claimName") == claim for one in data)


async def give_class(cluster: Cluster, claim: Json, name: str | None) -> Json:
    if name and _awaits_class(claim):
        return await cluster.merge(kinds.CLAIM, claim, {"spec": {"storageClassName": name}})
    return claim


def _awaits_class(claim: Json) -> bool:
    """As in a cluster with no default class. The empty name is a class, and cannot be changed."""
    return "storageClassName" not in claim["spec"] and "volumeName" not in claim["spec"]


async def why_unbound(cluster: Cluster, claim: Json) -> str | None:
    """None too if it only waits for its first pod, or for its volume to be made."""
    phase = claim.get("status", {}).get("phase")
    if phase == "Lost":
        return "that its volume is lost"
    if phase == "Pending":
        for event in await events.about(cluster.api, claim):
            if event.get("type") == "Warning" or event.get("reason") == "FailedBinding":
                return f"that it is not bound ({events.words(event)})"
    return None
