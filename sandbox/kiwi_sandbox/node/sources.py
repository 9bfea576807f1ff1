"""What a pod takes from Secrets, ConfigMaps and its own fields."""

import base64
import re

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.cluster import Cluster


class NotStartable(Exception):
    """Something the pod names is missing, or unknown to the sandbox. The pod waits and says so."""


class Sources:
    def __init__(self, cluster: Cluster, pod: Object) -> None:
        self._cluster = cluster
        self._pod = pod

    def data(self, resource: str, reference: Object) -> dict[str, bytes]:
        name = reference.get("name") or reference["secretName"]
        found = self._cluster.find(resource, self._pod["metadata"]["namespace"], name)
        if found is None:
            if reference.get("optional"):
                return {}
            raise NotStartable(f"{resource}/{name} not found")
        if resource == "secrets":
            return _decode(found.get("data", {}))
        texts = {key: text.encode() for key, text in found.get("data", {}).items()}
        return texts | _decode(found.get("binaryData", {}))

    def value(self, resource: str, reference: Object, key: str) -> bytes | None:
        """None if it is missing and optional."""
        value = self.data(resource, reference).get(key)
        if value is None and not reference.get("optional"):
            name = reference.get("name") or reference["secretName"]
            raise NotStartable(f"{resource}/{name} has no key {key}")
        return value

    def field(self, path: str) -> str:
        if entry := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
            return str(self._pod["metadata"].get(entry[1], {}).get(entry[2], ""))
        section, _, name = path.partition(".")
        value = self._pod[section].get(name)
        if not isinstance(value, str):
            raise NotStartable(f"the sandbox does not support the field {path}")
        return value


def _decode(data: dict[str, str]) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in data.items()}
