"""The client of a sidecar's control API."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
from pydantic import BaseModel, ValidationError
from yarl import URL

from kiwi_model.protocol import Declaration, Intent, Report
from kiwi_model.refusal import Finding, Refusal
from kiwi_operator import metrics
from kiwi_operator.children.names import CONTROL_PORT_NAME, SIDECAR_CONTAINER, Names
from kiwi_operator.children.objects import token_of
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Cache, Key
from kiwi_operator.resource.base import Json

_READ_TIMEOUT = aiohttp.ClientTimeout(total=3)
_WRITE_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=3)


class Unreachable(Exception):
    pass


def new_session() -> aiohttp.ClientSession:
    """No limit on connections, so that sidecars that hang cannot use them all up.

    None is kept open either: a pod's address goes to another pod once it is gone.
    """
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))


def control_url(pod: Json) -> URL | None:
    """None unless the pod holds its address."""
    status = pod.get("status", {})
    is_gone = "deletionTimestamp" in pod["metadata"] or status.get("phase") in (
        "Failed",
        "Succeeded",
    )
    if is_gone or "podIP" not in status:
        return None
    for container in pod["spec"].get("initContainers", ()):
        for port in container.get("ports", ()):
            if (container["name"], port.get("name")) == (SIDECAR_CONTAINER, CONTROL_PORT_NAME):
                return URL.build(scheme="http", host=status["podIP"], port=port["containerPort"])
    return None


@dataclass(frozen=True, repr=False)
class Sidecar:
    session: aiohttp.ClientSession
    url: URL
    token: str
    while_waiting: Callable[[], contextlib.AbstractAsyncContextManager[None]]

    async def report(self) -> Report:
        return await self._call("GET", "report", None)

    async def declare(self, declaration: Declaration) -> Report:
        return await self._call("PUT", "declaration", declaration)

    async def submit(self, intent: Intent) -> Report:
        return await self._call("PUT", "intent", intent)

    async def _call(self, method: str, resource: str, message: BaseModel | None) -> Report:
        async with self.while_waiting():
            with metrics.ERRORS.labels("sidecar").count_exceptions(Unreachable):
                return await self._request(method, resource, message)

    async def _request(self, method: str, resource: str, message: BaseModel | None) -> Report:
        is_write = method != "GET"
        try:
            async with self.session.request(
                method,
                self.url / "v1" / resource,
                json=message and message.model_dump(mode="json"),
                headers={"Authorization": f"Bearer {self.token}"},
                timeout=_WRITE_TIMEOUT if is_write else _READ_TIMEOUT,
                allow_redirects=False,
            ) as response:
                if is_write and response.status == HTTPStatus.CONFLICT:
                    raise Refusal.of(Finding.model_validate_json(await response.read()))
                if response.status != HTTPStatus.OK:
                    raise Unreachable(f"answers {response.status} {response.reason}")
                return Report.read(await response.read())
        except ValidationError:
            raise Unreachable("sends a reply that this operator cannot read") from None
        except (aiohttp.ClientError, TimeoutError):
            # Without the error's text, which varies and would cause a status write each time.
            raise Unreachable("does not answer") from None


Connect = Callable[[URL, str], Sidecar]


class Address(NamedTuple):
    pod_uid: str
    url: URL
    token: str

    @classmethod
    def of(cls, pod: Json | None, token: str) -> "Address | None":
        url = control_url(pod) if pod else None
        return cls(pod["metadata"]["uid"], url, token) if pod and url else None

    @classmethod
    def in_cache(cls, cache: Cache, names: Names) -> "Address | None":
        def get(kind: kinds.Kind, name: str) -> Json | None:
            return cache.get(kind, Key(names.namespace, name))

        pod = get(kinds.POD, names.pod)
        if not kinds.controls(get(kinds.STATEFUL_SET, names.store), pod):
            return None
        return cls.of(pod, token_of(get(kinds.SECRET, names.token)))


class Answer(NamedTuple):
    address: Address | None
    report: Report | None = None
    error: str | None = None  # why there is no report


async def ask(connect: Connect, address: Address | None) -> Answer:
    if address is None:
        return Answer(None)
    try:
        return Answer(address, await connect(address.url, address.token).report())
    except Unreachable as error:
        return Answer(address, error=str(error))
