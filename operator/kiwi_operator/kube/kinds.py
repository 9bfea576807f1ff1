"""The kinds of object that the operator reads or writes."""

from typing import NamedTuple

from kiwi_operator.resource import base


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str | None, name: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"namespaces/{namespace}" if namespace else ""
        return "/".join(filter(None, (root, self.api_version, scope, self.plural, name)))

    @property
    def header(self) -> base.Json:
        return {"apiVersion": self.api_version, "kind": self.name}


STORE = Kind(f"{base.GROUP}/{base.VERSION}", base.KIND, base.PLURAL)
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
POD = Kind("v1", "Pod", "pods")
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")

CHILDREN = CLAIM, CONFIG_MAP, POD, SECRET, SERVICE, STATEFUL_SET

# Each with its label selector, so that other people's objects never reach the operator.
_OURS = f"{base.STORE_LABEL},{base.MANAGER_LABEL}={base.MANAGER}"
WATCHED = dict.fromkeys(CHILDREN, _OURS) | {STORE: ""}


def store_of(child: base.Json) -> str | None:
    """The name of the store that an object was made for, or None if it is not ours."""
    labels: dict[str, str] = child["metadata"].get("labels", {})
    return labels.get(base.STORE_LABEL) if labels.get(base.MANAGER_LABEL) == base.MANAGER else None


def controller_uid(child: base.Json) -> str | None:
    owners = child["metadata"].get("ownerReferences", ())
    return next((owner["uid"] for owner in owners if owner.get("controller")), None)


def controls(owner: base.Json | None, child: base.Json | None) -> bool:
    return bool(owner and child and controller_uid(child) == owner["metadata"]["uid"])
