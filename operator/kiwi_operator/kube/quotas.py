"""Whether a namespace's quotas have room for a pod once another is gone.

The API server cannot be asked that: in a dry run, the pod that would be replaced still counts.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from kiwi_operator.kube.quantity import amount
from kiwi_operator.resource.base import Json

_EXCEEDED = re.compile(r"exceeded quota: (?P<quota>\S+), requested: (?P<requested>\S+), used: ")
_Usage = dict[str, Decimal]


def is_exceeded(message: str) -> bool:
    """Quotas are checked last, so a pod that is refused like this has passed all else."""
    return _EXCEEDED.search(message) is not None


def objection(message: str, quotas: Iterable[Json], *, old: Json, new: Json) -> str | None:
    """`message` refused `new` while `old` ran. It names only the first quota that was exceeded."""
    match = _EXCEEDED.search(message)
    assert match
    freed = _usage(old["spec"])
    # The server's figures have what admission adds, such as a LimitRange's defaults.
    stated = (pair.split("=") for pair in match["requested"].split(","))
    needed = _usage(_with_defaults(new["spec"], old["spec"]))
    needed |= {name: amount(quantity) for name, quantity in stated}
    for quota in quotas:
        name, status = quota["metadata"]["name"], quota.get("status", {})
        if name != match["quota"] and not _covers(quota, new["spec"]):
            continue
        for resource, hard in status.get("hard", {}).items():
            used = status.get("used", {}).get(resource, 0)
            others = amount(used) - (freed[resource] if _covers(quota, old["spec"]) else 0)
            if needed[resource] and others + needed[resource] > amount(hard):
                if name == match["quota"]:
                    return message
                return (
                    f"exceeded quota: {name}, requested: {resource}={needed[resource]:f}, "
                    f"used: {resource}={used}, limited: {resource}={hard}"
                )
    return None


def _containers(pod: Json) -> list[Json]:
    return [*pod.get("initContainers", ()), *pod["containers"]]


def _with_defaults(new: Json, old: Json) -> Json:
    """What `new` leaves open is taken from `old`, which admission has already completed."""
    former = {one["name"]: one.get("resources", {}) for one in _containers(old)}

    def completed(container: Json) -> Json:
        own, before = container.get("resources", {}), former.get(container["name"], {})
        limits = own.get("limits", {})
        requests = before.get("requests", {}) | limits | own.get("requests", {})
        resources = {"requests": requests, "limits": before.get("limits", {}) | limits}
        return container | {"resources": resources}

    lists = ("initContainers", "containers")
    return new | {name: list(map(completed, new.get(name, ()))) for name in lists}


def _usage(pod: Json) -> _Usage:
    """By a quota's names. An init container that runs to its end counts only if it needs most."""
    lasting: _Usage = defaultdict(Decimal, {"pods": Decimal(1), "count/pods": Decimal(1)})
    peak: _Usage = defaultdict(Decimal)
    for container in _containers(pod):
        ends = container not in pod["containers"] and container.get("restartPolicy") != "Always"
        for part, prefixes in (("requests", ("", "requests.")), ("limits", ("limits.",))):
            for resource, quantity in container.get("resources", {}).get(part, {}).items():
                for name in (prefix + resource for prefix in prefixes):
                    total = lasting[name] + amount(quantity)
                    peak[name] = max(peak[name], total)
                    if not ends:
                        lasting[name] = total
    return defaultdict(Decimal, lasting | peak)


def _covers(quota: Json, pod: Json) -> bool:
    """A store's pod has no deadline, and has requests. An unknown scope does not cover it."""
    spec = quota["spec"]
    terms = [
        *({"scopeName": scope, "operator": "Exists"} for scope in spec.get("scopes", ())),
        *spec.get("scopeSelector", {}).get("matchExpressions", ()),
    ]
    priority = pod.get("priorityClassName")

    def holds(term: Json) -> bool:
        if term["scopeName"] != "PriorityClass":
            return term["scopeName"] in ("NotTerminating", "NotBestEffort")
        is_met = priority in term["values"] if term.get("values") else bool(priority)
        return is_met == (term["operator"] in ("In", "Exists"))

    return all(map(holds, terms))
