"""Tries a store's pod with a server-side dry run, and checks what it would mount.

A StatefulSet deletes its pod before it finds out that the next one cannot be made.
"""

from typing import Any

from kiwi_model.refusal import Finding, Refusal
from kiwi_operator.children.names import Names
from kiwi_operator.kube import kinds, quotas
from kiwi_operator.kube.api import Conflict, Rejected, Unavailable
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reasons import Problem
from kiwi_operator.reconcile import mounts
from kiwi_operator.resource.base import Json

# Changing it wakes the StatefulSet's controller, which after refusals waits up to 16 minutes.
REFUSED_ANNOTATION = "kiwistore.io/pod-refused"


async def objection(
    cluster: Cluster, names: Names, owner: Json, template: Json, *, replacing: Json | None
) -> Finding | None:
    """Why the StatefulSet `owner` would get no working pod from this template."""
    pod = _pod_of(names, owner, template)
    try:
        if message := await _refusal(cluster, pod, replacing):
            raise Refusal(
                Problem.POD_REFUSED,
                expected="the API server to accept the store's new pod",
                found=message.rstrip("."),
                next_step="Correct the spec, or the quota or policy that is named.",
            )
        await mounts.check(cluster, pod, replacing)
    except Refusal as refusal:
        return refusal.finding
    return None


def _pod_of(names: Names, owner: Json, template: Json) -> Json:
    """As the controller would make it, since a policy may look at any of this."""
    identity = {
        "statefulset.kubernetes.io/pod-name": names.pod,
        "apps.kubernetes.io/pod-index": "0",
    }
    reference = {"name": names.store, "uid": owner["metadata"]["uid"], "controller": True}
    metadata = template["metadata"] | {
        "namespace": names.namespace,
        "name": names.pod,
        "labels": template["metadata"]["labels"] | identity,
        "ownerReferences": [kinds.STATEFUL_SET.header | reference],
    }
    spec = template["spec"] | {"hostname": names.pod, "subdomain": names.headless_service}
    return kinds.POD.header | {"metadata": metadata, "spec": _without_nulls(spec)}


def _without_nulls(value: Any) -> Any:
    """To the API server a null is a field left out. Templates write them, as in a bare `env:`."""
    if isinstance(value, dict):
        return {key: _without_nulls(one) for key, one in value.items() if one is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


async def _refusal(cluster: Cluster, pod: Json, replacing: Json | None) -> str | None:
    try:
        await cluster.api.create(kinds.POD, pod, dry_run=True)
    except Conflict:
        pass  # its name is taken, which the server notices only after admission
    except Rejected as error:
        message = str(error)
        if "status unknown for quota" in message:  # a new quota, which has yet to be counted
            raise Unavailable(message) from None
        if replacing and quotas.is_exceeded(message):
            found = await cluster.api.items(kinds.QUOTA, pod["metadata"]["namespace"])
            return quotas.objection(message, found, old=replacing, new=pod)
        return message
    return None
