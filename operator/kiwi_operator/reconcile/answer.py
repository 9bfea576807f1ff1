"""Asks a sidecar for its report before a pass reads the store's objects.

A call that hangs then holds almost no memory, however many stores are in that state.
"""

from collections.abc import Callable
from typing import NamedTuple

from yarl import URL

from kiwi_model.protocol import Report
from kiwi_operator.children.names import Names
from kiwi_operator.children.objects import token_of
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Cache, Key
from kiwi_operator.reconcile.sidecar import Sidecar, Unreachable, control_url
from kiwi_operator.resource.base import Json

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
    silence: str | None = None


async def ask(connect: Connect, address: Address | None) -> Answer:
    if address is None:
        return Answer(None)
    try:
        return Answer(address, await connect(address.url, address.token).report())
    except Unreachable as error:
        return Answer(address, silence=str(error))
