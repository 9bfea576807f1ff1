"""Checks the claims, Secrets and ConfigMaps that a pod names. The API server does not."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from kiwi_model.refusal import Refusal
from kiwi_operator.kube import events, kinds
from kiwi_operator.kube.api import Rejected
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.kinds import Kind
from kiwi_operator.reasons import Problem
from kiwi_operator.reconcile import claim
from kiwi_operator.resource.base import Json

_SOURCES = {"secret": kinds.SECRET, "configMap": kinds.CONFIG_MAP}


class _Reference(NamedTuple):
    kind: Kind
    name: str
    keys: list[str]


async def check(cluster: Cluster, pod: Json, replacing: Json | None) -> None:
    """Raises a refusal if `pod` would wait for something that it names."""
    namespace = pod["metadata"]["namespace"]
    for kind, name, keys in _references(pod["spec"]):
        found = await cluster.find(kind, Key(namespace, name))
        if found is None:
            raise _not_found(f"{kind.name} {name}", f"no such {kind.name}")
        if lacking := set(keys).difference(found.get("data", ()), found.get("binaryData", ())):
            raise _not_found(f"the key {min(lacking)} in {kind.name} {name}", "no such key")

    claims = {}
    for volume, name in _claims_of(pod).items():
        if (found := await cluster.find(kinds.CLAIM, Key(namespace, name))) is None:
            raise claim.not_found(name, f"the volume {volume}")
        claim.check_stays(found)
        claims[volume] = found
    if replacing and "nodeName" in replacing["spec"] and (data := claims.pop(claim.VOLUME, None)):
        for other in claims.values():
            if other["metadata"]["name"] not in _claims_of(replacing).values():
                await _check_can_join(cluster, other, data, replacing)


def _not_found(expected: str, found: str) -> Refusal:
    return Refusal(
        Problem.POD_REFUSED,
        expected=f"{expected}, which the store's new pod needs",
        found=found,
        next_step="Create it, or correct the spec.",
    )


def _references(pod: Json) -> Iterator[_Reference]:
    """Of those that are not optional."""
    holders = []
    for volume in pod.get("volumes", ()):
        holders += [volume, *volume.get("projected", {}).get("sources", ())]
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        holders += container.get("envFrom", ())
        holders += [variable.get("valueFrom", {}) for variable in container.get("env", ())]
    for holder in holders:
        for field, source in holder.items():
            kind = _SOURCES.get(field.removesuffix("Ref").removesuffix("Key"))
            if kind and not source.get("optional"):
                keys = [one["key"] for one in (source, *source.get("items", ())) if "key" in one]
                if name := source.get("name") or source.get("secretName"):
                    yield _Reference(kind, name, keys)


def _claims_of(pod: Json) -> dict[str, str]:
    """By the volume's name."""
    return {
        volume["name"]: volume["persistentVolumeClaim"]["claimName"]
        for volume in pod["spec"].get("volumes", ())
        if "persistentVolumeClaim" in volume
    }


async def _check_can_join(cluster: Cluster, new: Json, data: Json, running: Json) -> None:
    """Whether one pod could have this claim beside the store's own."""
    found = (
        await claim.why_unbound(cluster, new)
        or await _held_elsewhere(cluster, new, running)
        or await _placed_apart(cluster, new, data)
    )
    if found:
        raise Refusal(
            Problem.CLAIM_UNUSABLE,
            expected=f"claim {new['metadata']['name']} to be usable beside the store's own",
            found=found,
            next_step="Name a ReadWriteMany claim, or one that is free and in the same place.",
        )


async def _held_elsewhere(cluster: Cluster, new: Json, running: Json) -> str | None:
    modes = new["spec"]["accessModes"]
    if {"ReadWriteMany", "ReadOnlyMany"}.intersection(modes):
        return None
    alive = "status.phase!=Succeeded,status.phase!=Failed"
    for pod in await cluster.api.items(kinds.POD, new["metadata"]["namespace"], fields=alive):
        node = pod["spec"].get("nodeName")
        is_in_the_way = "ReadWriteOncePod" in modes or node != running["spec"]["nodeName"]
        if node and is_in_the_way and new["metadata"]["name"] in _claims_of(pod).values():
            return f"that it is {modes[0]}, and used by pod {pod['metadata']['name']} on {node}"
    return None


async def _placed_apart(cluster: Cluster, new: Json, data: Json) -> str | None:
    theirs, ours = await _places(cluster, new), await _places(cluster, data)
    for label in sorted(theirs.keys() & ours.keys()):
        if theirs[label].isdisjoint(ours[label]):
            there, here = (" or ".join(sorted(one[label])) for one in (theirs, ours))
            return f"that its volume needs a node whose {label} is {there}, and the store's {here}"
    return None


async def _places(cluster: Cluster, bound: Json) -> dict[str, set[str]]:
    """The values that a node's labels must have for a claim's volume."""
    volume = None
    with contextlib.suppress(Rejected):  # a Role gives no right to read a PersistentVolume
        if name := bound["spec"].get("volumeName"):
            volume = await cluster.api.get(kinds.VOLUME, None, name)
    affinity = volume["spec"].get("nodeAffinity", {}) if volume else {}
    choices = [
        {
            one["key"]: one["values"]
            for one in term.get("matchExpressions", ())
            if one["operator"] == "In"
        }
        for term in affinity.get("required", {}).get("nodeSelectorTerms", ())
    ]
    return {
        label: {value for choice in choices for value in choice[label]}
        for label in (choices[0] if choices else ())
        if all(label in choice for choice in choices)
    }


async def why_pending(cluster: Cluster, pod: Json) -> str | None:
    """What the Events of a pod that has not started, or those of its claims, hold against it."""
    if "nodeName" in pod["spec"]:
        warnings = [one for one in await events.about(cluster.api, pod) if _is_obstacle(one)]
        return events.words(warnings[0]) if warnings else None
    for name in _claims_of(pod).values():
        found = await cluster.find(kinds.CLAIM, Key(pod["metadata"]["namespace"], name))
        if found and (cause := await claim.why_unbound(cluster, found)):
            return f"For claim {name}, found {cause}"
    return None


def _is_obstacle(event: Json) -> bool:
    """Not what the scheduler said before it found a node, nor that a pull is being put off."""
    is_repeat = event.get("message", "").startswith("Error: ")
    is_past = event.get("reason") == "FailedScheduling"
    return event.get("type") == "Warning" and not is_past and not is_repeat
