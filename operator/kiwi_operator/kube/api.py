"""The requests that the operator makes. There is none to delete anything."""

import json
from collections.abc import AsyncIterator
from http import HTTPStatus

import aiohttp
from kubernetes.aio.client import ApiClient

from kiwi_operator.kube.kinds import Kind
from kiwi_operator.resource.base import MANAGER, Json

PAGE_SIZE = 200
_TIMEOUT = aiohttp.ClientTimeout(total=60)
_TRANSIENT = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


class ApiError(Exception):
    pass


class Conflict(ApiError):
    """What we read was out of date."""


class Unavailable(ApiError):
    """The same request may work later."""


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

    async def each(self, kind: Kind, namespace: str | None, selector: str) -> AsyncIterator[Json]:
        query = {"labelSelector": selector, "limit": str(PAGE_SIZE)}
        while True:
            page = await self._request("GET", kind.path(namespace), query=query)
            for item in page["items"]:
                yield item
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def create(self, kind: Kind, body: Json) -> Json:
        path = kind.path(body["metadata"]["namespace"])
        return await self._request("POST", path, body=body, query={"fieldManager": MANAGER})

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

    async def _request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        content_type: str = "application/json",
        query: dict[str, str] | None = None,
    ) -> Json:
        request = await self._client.param_serialize(
            method,
            path,
            query_params=query,
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._client.call_api(*request, _request_timeout=_TIMEOUT)
            content = await response.response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(str(error) or f"no answer to {method} {path}") from error
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            return dict(json.loads(content))
        is_json = response.headers.get("Content-Type") == "application/json"
        message = json.loads(content)["message"] if is_json else f"{response.reason}: {path}"
        if response.status == HTTPStatus.CONFLICT:
            raise Conflict(message)
        if response.status in _TRANSIENT:
            raise Unavailable(message)
        raise Rejected(message, response.status)
