"""The node's view of the API server: mirrors of what it acts on, and its few writes.

`Sources` reads from the mirrors what a pod takes from Secrets, ConfigMaps and its own fields.
"""

import asyncio
import base64
import json
import math
import re
import ssl
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import TypeVar

import aiohttp

from kiwi_sandbox.kubectl import Object
from kiwi_sandbox.node.launch import NodeSettings

T = TypeVar("T")

CLAIMS = "persistentvolumeclaims"
VOLUMES = "persistentvolumes"
RESOURCES = ("configmaps", "pods", "secrets", "services", CLAIMS, VOLUMES)
LONGEST_OBJECT_BYTES = 4 * 2**20
# The object or its namespace is going, or was replaced. The mirror is about to say so.
OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


def key_of(item: Object) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def is_deleting(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


class Cluster:
    def __init__(self, settings: NodeSettings) -> None:
        self._session = aiohttp.ClientSession(
            settings.server,
            headers={"Authorization": f"Bearer {settings.token}"},
            connector=aiohttp.TCPConnector(
                ssl=ssl.create_default_context(cafile=settings.certificate)
            ),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=LONGEST_OBJECT_BYTES,
        )
        self._mirrors: dict[str, dict[tuple[str, str], Object]] = {one: {} for one in RESOURCES}
        self._changed = asyncio.Event()

    def all(self, resource: str) -> list[Object]:
        return list(self._mirrors[resource].values())

    def find(self, resource: str, namespace: str, name: str) -> Object | None:
        return self._mirrors[resource].get((namespace, name))

    def latest(self, resource: str, item: Object) -> Object | None:
        """None once the object is gone, even if another has taken its name."""
        found = self.find(resource, *key_of(item))
        return found if found and found["metadata"]["uid"] == item["metadata"]["uid"] else None

    async def changes(self) -> AsyncIterator[None]:
        """Yields at once, and again whenever something has changed since the last yield."""
        while True:
            changed = self._changed
            yield
            await changed.wait()

    async def until(self, look: Callable[[], T | None]) -> T:
        while not (result := look()):
            await self._changed.wait()
        return result

    def announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def mirror(self, resource: str) -> None:
        path = f"/api/v1/{resource}"
        while True:  # the API server ends a watch after half an hour or so
            async with self._session.get(path, raise_for_status=True) as response:
                listing = await response.json()
            items = self._mirrors[resource] = {key_of(item): item for item in listing["items"]}
            self.announce_change()
            query = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
            async with self._session.get(path, params=query, raise_for_status=True) as response:
                async for line in response.content:
                    match json.loads(line):
                        case {"type": "ADDED" | "MODIFIED", "object": item}:
                            items[key_of(item)] = item
                        case {"type": "DELETED", "object": item}:
                            del items[key_of(item)]
                    self.announce_change()

    async def create(self, resource: str, item: Object) -> None:
        namespace, _ = key_of(item)
        await self._send("POST", _path(resource, namespace), item)

    async def patch(self, resource: str, item: Object, change: Object, part: str = "") -> None:
        metadata = {**change.get("metadata", {}), "uid": item["metadata"]["uid"]}
        await self._send(
            "PATCH",
            _path(resource, *key_of(item), part),
            {**change, "metadata": metadata},
            content_type="application/merge-patch+json",
        )

    async def delete(self, resource: str, item: Object) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": item["metadata"]["uid"]}}
        await self._send("DELETE", _path(resource, *key_of(item)), options)

    async def _send(
        self, method: str, path: str, body: Object, content_type: str = "application/json"
    ) -> None:
        async with self._session.request(
            method, path, data=json.dumps(body), headers={"Content-Type": content_type}
        ) as response:
            if not response.ok and response.status != HTTPStatus.CONFLICT:
                print(method, path, await response.text(), flush=True)
                if response.status not in OVERTAKEN:
                    response.raise_for_status()


def _path(resource: str, namespace: str, *rest: str) -> str:
    scope = ("namespaces", namespace) if namespace else ()
    return "/".join(("/api/v1", *scope, resource, *filter(None, rest)))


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

    def resource(self, reference: Object) -> str:
        """A kubelet gives the node's size for a missing limit. This node has none, and gives 0."""
        spec, (section, _, name) = self._pod["spec"], reference["resource"].partition(".")
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            if container["name"] == reference.get("containerName"):
                quantity = container.get("resources", {}).get(section, {}).get(name)
                if quantity is None:
                    return "0"
                from kiwi_operator.kube.quantity import amount  # slow to import

                return str(math.ceil(amount(quantity) / (amount(reference["divisor"]) or 1)))
        raise NotStartable("the sandbox needs a resourceFieldRef to name a container of the pod")


def _decode(data: dict[str, str]) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in data.items()}
