"""Reads from the cache where it can, and writes only what differs."""

import json

from kiwi_operator.kube.api import Api
from kiwi_operator.kube.cache import Cache, Key, key_of
from kiwi_operator.kube.fields import applied_fields, is_applied
from kiwi_operator.kube.kinds import STORE, Kind, store_of
from kiwi_operator.resource.base import Json


class Cluster:
    def __init__(self, api: Api, cache: Cache) -> None:
        self.api = api
        self.cache = cache
        # The server rewrites some values (0.5 becomes 500m) and drops others (false). This holds
        # what such a request turned into, so that it is sent once and not on every pass.
        self._rewritten: dict[tuple[Kind, Key], int] = {}

    async def find(self, kind: Kind, key: Key) -> Json | None:
        """Only the server can say that an object is absent: the cache holds just ours."""
        return self.cache.get(kind, key) or await self.api.get(kind, *key)

    async def create(self, kind: Kind, body: Json) -> Json:
        return self._written(kind, await self.api.create(kind, body))

    async def converge(self, kind: Kind, wanted: Json, live: Json | None) -> Json:
        slot = kind, key_of(wanted)
        if live and (
            is_applied(wanted, live) or self._rewritten.get(slot) == _fingerprint(wanted, live)
        ):
            return live
        live = self._written(kind, await self.api.apply(kind, wanted, over=live))
        if not is_applied(wanted, live):
            self._rewritten[slot] = _fingerprint(wanted, live)
        return live

    async def set_field(
        self, kind: Kind, live: Json, pointer: str, value: object, *, subresource: str = ""
    ) -> Json:
        body = await self.api.set_field(kind, live, pointer, value, subresource=subresource)
        return self._written(kind, body)

    def _written(self, kind: Kind, body: Json) -> Json:
        """An existing claim has none of our labels, so no watch would keep it current."""
        if kind is STORE or store_of(body):
            self.cache.note(kind, body)
        return body


def _fingerprint(wanted: Json, live: Json) -> int:
    return hash(json.dumps([wanted, applied_fields(live)], sort_keys=True))
