"""Reads from the cache where it can, and writes only what differs."""

import copy
import json
from typing import Self

from kiwi_operator.kube.api import Api, Conflict
from kiwi_operator.kube.cache import Cache, Key, key_of, version_of
from kiwi_operator.kube.fields import applied_fields, is_applied
from kiwi_operator.kube.kinds import STORE, Kind, store_of
from kiwi_operator.resource.base import Json

Versions = dict[tuple[Kind, Key], int | None]  # None for an object that is not there


class Cluster:
    def __init__(self, api: Api, cache: Cache) -> None:
        self.api = api
        self.cache = cache
        # The server rewrites some values (0.5 becomes 500m) and drops others (false). This holds
        # what such a request turned into, so that it is sent once and not on every pass.
        self._rewritten: dict[tuple[Kind, Key], int] = {}
        self._basis: Json | None = None
        self._is_confirmed = False
        self.versions_read: Versions = {}

    def acting_for(self, store: Json) -> Self:
        """A view that writes only while this is still the store's spec."""
        view = copy.copy(self)
        view._basis = store
        view.versions_read = {(STORE, key_of(store)): version_of(store)}
        return view

    async def confirm_spec(self) -> None:
        """A watch can be behind, and a stale spec would undo what another operator has done."""
        if self._basis is None:
            return
        latest = await self.api.get(STORE, *key_of(self._basis))
        if latest:
            self.cache.note(STORE, latest)
        if latest is None or _spec_version(latest) != _spec_version(self._basis):
            raise Conflict("the store has been edited or deleted since it was read")
        self._is_confirmed = True

    async def _confirm_spec_once(self) -> None:
        """Enough for writes that name a version read before: a later spec's would change it."""
        if not self._is_confirmed:
            await self.confirm_spec()

    def cached(self, kind: Kind, key: Key) -> Json | None:
        self.versions_read[kind, key] = self.cache.version(kind, key)
        return self.cache.get(kind, key)

    async def find(self, kind: Kind, key: Key) -> Json | None:
        """Only the server can say that an object is absent: the cache holds just ours."""
        found = self.cached(kind, key)
        if found is None and (found := await self.api.get(kind, *key)):
            self.versions_read[kind, key] = version_of(found)
        return found

    async def still_has(self, versions: Versions) -> bool:
        """Asks the server about what was found but is not watched, such as a user's Secret."""
        for (kind, key), version in versions.items():
            latest = self.cache.version(kind, key)
            if latest is None and version and (found := await self.api.get(kind, *key)):
                latest = version_of(found)
            if latest != version:
                return False
        return True

    async def create(self, kind: Kind, body: Json) -> Json:
        await self._confirm_spec_once()
        return self._written(kind, await self.api.create(kind, body))

    async def converge(self, kind: Kind, wanted: Json, live: Json | None) -> Json:
        slot = kind, key_of(wanted)
        if live and (
            is_applied(wanted, live) or self._rewritten.get(slot) == _fingerprint(wanted, live)
        ):
            return live
        await self._confirm_spec_once()
        live = self._written(kind, await self.api.apply(kind, wanted, over=live))
        if not is_applied(wanted, live):
            self._rewritten[slot] = _fingerprint(wanted, live)
        return live

    async def set_field(
        self, kind: Kind, live: Json, pointer: str, value: object, *, subresource: str = ""
    ) -> Json:
        await self._confirm_spec_once()
        body = await self.api.set_field(kind, live, pointer, value, subresource=subresource)
        return self._written(kind, body)

    async def merge(self, kind: Kind, live: Json, change: Json) -> Json:
        await self._confirm_spec_once()
        return self._written(kind, await self.api.merge(kind, live, change))

    def _written(self, kind: Kind, body: Json) -> Json:
        """An existing claim has none of our labels, so no watch would keep it current."""
        if kind is STORE or store_of(body):
            self.cache.note(kind, body)
        return body


def _spec_version(store: Json) -> tuple[str, int]:
    return store["metadata"]["uid"], store["metadata"]["generation"]


def _fingerprint(wanted: Json, live: Json) -> int:
    return hash(json.dumps([wanted, applied_fields(live)], sort_keys=True))
