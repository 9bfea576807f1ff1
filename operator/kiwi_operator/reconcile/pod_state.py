"""What a pod's status means for its store."""

from kiwi_model.protocol import Report
from kiwi_model.refusal import Finding
from kiwi_model.state import Phase
from kiwi_operator.children.names import SIDECAR_CONTAINER
from kiwi_operator.reasons import Problem, Wait
from kiwi_operator.reconcile.facts import Note
from kiwi_operator.resource.base import Json

# ErrImagePull and ImagePullBackOff take turns, so they share one text.
_FAILURES = {
    "CrashLoopBackOff": "it keeps exiting",
    "CreateContainerConfigError": "it cannot be configured",
    "CreateContainerError": "it cannot be created",
    "ErrImageNeverPull": "its image is not on the node",
    "ErrImagePull": "its image cannot be pulled",
    "ImagePullBackOff": "its image cannot be pulled",
    "InvalidImageName": "its image's name is not valid",
}


def _condition(pod: Json, kind: str) -> Json:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def is_ready(pod: Json | None) -> bool:
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return False
    return _condition(pod, "Ready").get("status") == "True"


def is_serving(pod: Json | None, report: Report | None) -> bool:
    """By the pod's probe, with or without a sidecar."""
    if not is_ready(pod):
        return False
    if report is None or report.phase is None:
        return True
    return report.serving or report.phase in (Phase.SWITCHING, Phase.CLEANING)


def is_up(pod: Json | None, report: Report | None) -> bool:
    """Whether clients are served, which is what Ready says."""
    return is_serving(pod, report) or _serves_alone(pod)


def _serves_alone(pod: Json | None) -> bool:
    """The port passes its probe, and only the sidecar's container keeps the pod unready."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return False
    others = [one for one in _containers(pod) if one["name"] != SIDECAR_CONTAINER]
    passes = bool(others) and all(one.get("ready") for one in others)
    # A lost node leaves its containers' statuses as they were, and gives no such reason.
    return passes and _condition(pod, "Ready").get("reason") == "ContainersNotReady"


def failure(pod: Json | None) -> Finding | None:
    if pod is None:
        return None
    for container in _containers(pod):
        if cause := _FAILURES.get(container.get("state", {}).get("waiting", {}).get("reason")):
            return Finding(
                reason=Problem.CONTAINER_FAILING,
                expected=f"container {container['name']} to run {container['image']}",
                found=f"that {cause}",
                next_step=f"See `kubectl describe pod {pod['metadata']['name']}` and its logs.",
            )
    return None


def wait(stateful_set: Json | None, pod: Json | None) -> Note | None:
    if stateful_set is None or pod is None:
        message = "There is no pod yet. If this lasts, see the StatefulSet's Events."
        return Note(Wait.WAITING_FOR_POD, message)
    if "deletionTimestamp" in pod["metadata"]:
        return Note(Wait.WAITING_FOR_POD, "The pod is being replaced.")
    rollout = stateful_set.get("status", {})
    is_seen = rollout.get("observedGeneration") == stateful_set["metadata"]["generation"]
    revision = pod["metadata"]["labels"].get("controller-revision-hash")
    if not is_seen or revision != rollout.get("updateRevision"):
        return Note(Wait.UPDATING_POD, "The pod has yet to get its new settings.")
    if "podIP" not in pod.get("status", {}):
        message = _condition(pod, "PodScheduled").get("message", "The pod is starting.")
        return Note(Wait.WAITING_FOR_POD, message)
    return None
