"""The requests that the operator makes. There is none to delete anything."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from http import HTTPStatus

import aiohttp
import tenacity
from kubernetes.aio.client import ApiClient

from kiwi_operator import metrics
from kiwi_operator.kube.kinds import Kind
from kiwi_operator.resource.base import MANAGER, Json

PAGE_SIZE = 100
_TIMEOUT = aiohttp.ClientTimeout(total=60)
_WATCH_SECONDS = 600
# The server sends a bookmark each minute, so a longer silence is a dead connection.
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 60, sock_connect=60, sock_read=150)
_TRANSIENT = HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS
# An apply with an unknown field or a wrong type gets a 500, although the request is at fault.
_MALFORMED_APPLY = "failed to create typed patch object"
_ATTEMPTS = 4
_LONGEST_RETRY_AFTER_SECONDS = 60


class ApiError(Exception):
    pass


class Conflict(ApiError):
    """What we read was out of date."""


class Unavailable(ApiError):
    """The same request may work later."""


class ServerFault(Unavailable):
    """The server answered, so trying again costs no time-out."""


class Rejected(ApiError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        try:
            return await self._request("GET", kind.path(namespace, name))
        except Rejected as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def items(self, kind: Kind, namespace: str, *, fields: str = "") -> list[Json]:
        pages = self.pages(kind, namespace, "", fields=fields)
        return [item async for page in pages for item in page["items"]]

    async def pages(
        self, kind: Kind, namespace: str | None, selector: str, *, fields: str = ""
    ) -> AsyncIterator[Json]:
        query = {"labelSelector": selector, "fieldSelector": fields, "limit": str(PAGE_SIZE)}
        while True:
            page = await self._request("GET", kind.path(namespace), query=query)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def watch(
        self, kind: Kind, namespace: str | None, selector: str, *, after: int
    ) -> AsyncIterator[Json]:
        """Yields events for some minutes. Raises `Rejected` if that version is too old."""
        query = {
            "watch": "true",
            "labelSelector": selector,
            "resourceVersion": str(after),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._response("GET", kind.path(namespace), query, _WATCH_TIMEOUT) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise _error(event["object"]["code"], event["object"]["message"])
                yield event

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        path = kind.path(body["metadata"]["namespace"])
        query = {"fieldManager": MANAGER} | ({"dryRun": "All"} if dry_run else {})
        return await self._request("POST", path, body=body, query=query)

    async def apply(self, kind: Kind, body: Json, *, over: Json | None) -> Json:
        """Server-side apply. Fields are taken by force only from the very version that was read."""
        if over is not None:
            seen = {key: over["metadata"][key] for key in ("uid", "resourceVersion")}
            body = body | {"metadata": body["metadata"] | seen}
        return await self._request(
            "PATCH",
            kind.path(body["metadata"]["namespace"], body["metadata"]["name"]),
            body=body,
            content_type="application/apply-patch+yaml",
            query={"fieldManager": MANAGER, "force": str(over is not None).lower()},
        )

    async def set_field(
        self, kind: Kind, live: Json, pointer: str, value: object, *, subresource: str = ""
    ) -> Json:
        """Replaces the value at a JSON pointer, unless the object has changed since `live`."""
        metadata = live["metadata"]
        version = metadata["resourceVersion"]
        return await self._request(
            "PATCH",
            f"{kind.path(metadata['namespace'], metadata['name'])}/{subresource}".rstrip("/"),
            body=[
                {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
                {"op": "add", "path": pointer, "value": value},
            ],
            content_type="application/json-patch+json",
            query={"fieldManager": MANAGER},
        )

    async def merge(self, kind: Kind, live: Json, change: Json) -> Json:
        """A merge patch, unless the object has changed since `live`."""
        metadata = live["metadata"]
        seen = {"resourceVersion": metadata["resourceVersion"]}
        return await self._request(
            "PATCH",
            kind.path(metadata["namespace"], metadata["name"]),
            body=change | {"metadata": change.get("metadata", {}) | seen},
            content_type="application/merge-patch+json",
            query={"fieldManager": MANAGER},
        )

    # Any write can be repeated: if the first one was carried out, the second is a conflict.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(ServerFault),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.1),
        reraise=True,
    )
    async def _request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        content_type: str = "application/json",
        query: dict[str, str] | None = None,
    ) -> Json:
        metrics.API_REQUESTS.labels(method).inc()
        async with self._response(method, path, query, _TIMEOUT, body, content_type) as response:
            return dict(json.loads(await response.read()))

    @contextlib.asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        body: object = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        request = await self._client.param_serialize(
            method,
            path,
            query_params=query,
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            reply = await self._client.call_api(*request, _request_timeout=timeout)
            async with reply.response as response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    message = f"{response.reason}: {path}"
                    if response.content_type == "application/json":
                        message = (await response.json()).get("message", message)
                    # Here, so that no caller can come back sooner.
                    if (seconds := response.headers.get("Retry-After", "")).isdecimal():
                        response.release()
                        await asyncio.sleep(min(int(seconds), _LONGEST_RETRY_AFTER_SECONDS))
                    raise _error(response.status, message)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(str(error) or f"no answer to {method} {path}") from error


def _error(status: int, message: str) -> ApiError:
    if status == HTTPStatus.CONFLICT:
        return Conflict(message)
    is_servers = status >= HTTPStatus.INTERNAL_SERVER_ERROR and _MALFORMED_APPLY not in message
    return ServerFault(message) if is_servers or status in _TRANSIENT else Rejected(message, status)
