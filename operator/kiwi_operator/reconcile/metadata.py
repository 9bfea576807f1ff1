"""Keeps the spec's labels and annotations on the claim and the connection Secret.

Both are made by a create, and an apply never removes what a create has set. So an annotation lists
the keys that came from the spec, and only those are removed again.
"""

import json
from contextlib import suppress

from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.kinds import Kind
from kiwi_operator.resource.base import GROUP, Json
from kiwi_operator.resource.spec import ExtraMetadata

ADDED_ANNOTATION = f"{GROUP}/from-spec"
_PARTS = ("labels", "annotations")


def with_extras(body: Json, extras: ExtraMetadata) -> Json:
    metadata, former = dict(body["metadata"]), _added_to(body)
    wanted = {"labels": dict(extras.labels), "annotations": dict(extras.annotations)}
    if added := sorted(f"{part}:{key}" for part in _PARTS for key in wanted[part]):
        wanted["annotations"][ADDED_ANNOTATION] = json.dumps(added)
    for part in _PARTS:
        kept = {
            key: value
            for key, value in metadata.pop(part, {}).items()
            if f"{part}:{key}" not in former and key != ADDED_ANNOTATION
        }
        if values := kept | wanted[part]:
            metadata[part] = values
    return body | {"metadata": metadata}


async def put_extras(cluster: Cluster, kind: Kind, live: Json, extras: ExtraMetadata) -> Json:
    metadata = with_extras(live, extras)["metadata"]
    if metadata == live["metadata"]:
        return live
    metadata.pop("managedFields", None)  # the cache has only some; without any, the server's stay
    return await cluster.set_field(kind, live, "/metadata", metadata)


def _added_to(body: Json) -> set[str]:
    with suppress(KeyError, TypeError, ValueError):
        return set(json.loads(body["metadata"]["annotations"][ADDED_ANNOTATION]))
    return set()
