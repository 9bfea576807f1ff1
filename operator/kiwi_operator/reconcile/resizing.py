"""Grows the store's claim, and says when it does not grow.

Each value of `storage.size` is passed on once, and noted on the claim. So what somebody then does
to the claim by hand stays.
"""

import contextlib
from datetime import UTC, datetime, timedelta

from kiwi_model.refusal import Finding
from kiwi_operator.kube import events, kinds
from kiwi_operator.kube.api import Rejected
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.quantity import byte_count
from kiwi_operator.reasons import WarningReason
from kiwi_operator.reconcile.claim import is_bound, real_size, requested_size
from kiwi_operator.resource.base import GROUP, Json

_SIZE = f"{GROUP}/spec-size"
_SINCE = f"{GROUP}/spec-size-since"
_PATIENCE = timedelta(minutes=10)
_FAILED = ("VolumeResizeFailed", "FileSystemResizeFailed")


def _noted(claim: Json, annotation: str) -> str | None:
    annotations: dict[str, str] = claim["metadata"].get("annotations", {})
    return annotations.get(annotation)


def _noting(size: str) -> Json:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {"metadata": {"annotations": {_SIZE: size, _SINCE: now}}}


def _exceeds(size: str, other: str) -> bool:
    return byte_count(size) > byte_count(other)


def is_growing(claim: Json) -> bool:
    return _exceeds(requested_size(claim), real_size(claim))


async def keep_size(cluster: Cluster, claim: Json, size: str | None) -> Json:
    """For a claim that the store moves to: the spec's size was meant for the former one."""
    if size and _noted(claim, _SIZE) != size and _exceeds(size, real_size(claim)):
        return await cluster.merge(kinds.CLAIM, claim, _noting(size))
    return claim


async def resize(cluster: Cluster, claim: Json, size: str | None) -> Json:
    """Kubernetes lets a request be lowered too, but only to more than the real size."""
    noted = _noted(claim, _SIZE)
    if size is None or size == noted or not is_bound(claim):
        return claim
    if not _exceeds(size, real_size(claim)):
        return await cluster.merge(kinds.CLAIM, claim, _noting(size)) if noted else claim
    change = _noting(size) | {"spec": {"resources": {"requests": {"storage": size}}}}
    if not _exceeds(requested_size(claim), size):
        return await cluster.merge(kinds.CLAIM, claim, change)
    with contextlib.suppress(Rejected):  # before Kubernetes 1.32; the claim stays as it is
        return await cluster.merge(kinds.CLAIM, claim, change)
    return claim


async def warning(cluster: Cluster, claim: Json, size: str | None) -> Finding | None:
    name, real, requested = claim["metadata"]["name"], real_size(claim), requested_size(claim)
    if is_growing(claim):
        if (cause := await _why_stuck(cluster, claim)) is None:
            return None
        return Finding(
            reason=WarningReason.RESIZE_STUCK,
            expected=f"claim {name} to grow to {requested}",
            found=f"that it still has {real} ({cause})",
            next_step=f"Remove the cause, or lower spec.storage.size to just above {real}.",
        )
    if size and size == _noted(claim, _SIZE) and _exceeds(size, real):
        return Finding(
            reason=WarningReason.CLAIM_SMALLER,
            expected=f"claim {name} to have {size}, as the spec says",
            found=f"{real}, which somebody chose for it",
            next_step=f"Set spec.storage.size to {real}. Any other new size grows the claim.",
        )
    return None


async def _why_stuck(cluster: Cluster, claim: Json) -> str | None:
    conditions = [one for one in claim["status"].get("conditions", ()) if "Resiz" in one["type"]]
    for condition in conditions:
        if condition["type"].endswith("Error"):
            return f"{condition['type']}: {condition.get('message', '').rstrip('.')}"

    # Older drivers report only in Events, and a class with no resizer reports no failure at all.
    times = [one.get("lastTransitionTime") for one in conditions]
    if byte_count(_noted(claim, _SIZE) or "0") == byte_count(requested_size(claim)):
        times = [_noted(claim, _SINCE)]
    if (since := min(map(datetime.fromisoformat, filter(None, times)), default=None)) is None:
        return None
    recent = [
        one
        for one in await events.about(cluster.api, claim)
        if one.get("lastTimestamp") and datetime.fromisoformat(one["lastTimestamp"]) >= since
    ]
    if failure := next((one for one in recent if one.get("reason") in _FAILED), None):
        return events.words(failure)
    if datetime.now(UTC) - since < _PATIENCE:
        return None
    said = (one["message"].rstrip(".") for one in (*conditions, *recent) if one.get("message"))
    return next(said, "nothing has resized it in ten minutes")
