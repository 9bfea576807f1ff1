"""What a pod's status means for its store."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from kiwi_model.protocol import Report
from kiwi_model.refusal import Finding
from kiwi_model.state import Phase
from kiwi_operator.children.names import CONTAINERS, SIDECAR_CONTAINER
from kiwi_operator.reasons import Problem, Wait, WarningReason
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
_CRASH_REMEMBERED = timedelta(minutes=10)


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


def unready_container(pod: Json | None) -> Note | None:
    """Of those that the user or a webhook has added."""
    for container in _containers(pod) if pod else ():
        if container["name"] not in CONTAINERS and not container.get("ready"):
            message = f"Kiwi runs, but the pod's container {container['name']} is not ready."
            return Note(Wait.WAITING_FOR_POD, message)
    return None


def failure(pod: Json | None, obstacle: str | None = None) -> Finding | None:
    """`obstacle` is from the pod's Events, which alone say steadily why a pull fails."""
    if pod is None:
        return None
    for container in _containers(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if cause := _FAILURES.get(waiting.get("reason")):
            words = obstacle if "Pull" in waiting["reason"] else waiting.get("message")
            if words and waiting["reason"] != "CrashLoopBackOff":  # which names its growing delay
                cause += f" ({words})"
            return Finding(
                reason=Problem.CONTAINER_FAILING,
                expected=f"container {container['name']} to run {container['image']}",
                found=f"that {cause}",
                next_step=f"See `kubectl describe pod {pod['metadata']['name']}` and its logs.",
            )
    return None


def crashes(pod: Json | None, now: datetime) -> Iterator[Finding]:
    """The containers that ended badly of late. The kubelet restarts them and tells nobody."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return
    for container in _containers(pod):
        states = (container.get(state, {}).get("terminated") for state in ("state", "lastState"))
        end: Json = next(filter(None, states), {})
        if (
            not (at := end.get("finishedAt"))
            or now - datetime.fromisoformat(at) > _CRASH_REMEMBERED
        ):
            continue
        name = container["name"]
        if end.get("reason") == "OOMKilled":
            yield Finding(
                reason=WarningReason.OUT_OF_MEMORY,
                expected=f"container {name} to stay within its memory",
                found=f"that it was OOMKilled at {at}",
                next_step="Raise its memory limit.",
            )
        elif end["exitCode"]:
            yield Finding(
                reason=WarningReason.CONTAINER_CRASHED,
                expected=f"container {name} to keep running",
                found=f"that it exited with status {end['exitCode']} at {at}",
                next_step=f"See `kubectl logs {pod['metadata']['name']} -c {name} --previous`.",
            )


def is_pending(pod: Json) -> bool:
    return "podIP" not in pod.get("status", {}) or any(
        "Pull" in one.get("state", {}).get("waiting", {}).get("reason", "")
        for one in _containers(pod)
    )


def is_observed(stateful_set: Json) -> bool:
    """Whether its controller has acted on its present spec."""
    seen = stateful_set.get("status", {}).get("observedGeneration")
    return bool(seen == stateful_set["metadata"]["generation"])


def is_current(stateful_set: Json | None, pod: Json | None) -> bool:
    """Whether the pod is the one that the present template makes, and stays."""
    if stateful_set is None or pod is None or "deletionTimestamp" in pod["metadata"]:
        return False
    revision = pod["metadata"]["labels"].get("controller-revision-hash")
    return is_observed(stateful_set) and revision == stateful_set["status"].get("updateRevision")


def wait(stateful_set: Json | None, pod: Json | None, obstacle: str | None = None) -> Note | None:
    if stateful_set is None or pod is None:
        return Note(Wait.WAITING_FOR_POD, "There is no pod yet.")
    if "deletionTimestamp" in pod["metadata"]:
        return Note(Wait.WAITING_FOR_POD, "The pod is being replaced.")
    if not is_current(stateful_set, pod):
        return Note(Wait.UPDATING_POD, "The pod has yet to get its new settings.")
    if "podIP" not in pod.get("status", {}):
        # The scheduler's words, or those of a kubelet that turned the pod away.
        said = _condition(pod, "PodScheduled").get("message") or pod.get("status", {}).get(
            "message"
        )
        message = " ".join(filter(None, (said, obstacle and f"{obstacle}.")))
        return Note(Wait.WAITING_FOR_POD, message or "The pod is starting.")
    return None
