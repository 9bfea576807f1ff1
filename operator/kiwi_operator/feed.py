"""Turns watch events and periodic lists into cache updates and wakes."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence

from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Key, key_of, version_of
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.kinds import Kind, store_of
from kiwi_operator.resource.base import Json


class Feed:
    def __init__(
        self, cluster: Cluster, namespaces: Sequence[str], wake: Callable[[Key], None]
    ) -> None:
        self._cluster = cluster
        self._namespaces = namespaces
        self._wake = wake
        self._newest_watched: dict[Kind, int] = defaultdict(int)
        self._newest_listed: dict[Kind, int] = defaultdict(int)
        # Kinds whose watch has not delivered what the list before last showed.
        self.silent: list[Kind] = []

    def on_event(self, kind: Kind, body: Json, *, deleted: bool) -> None:
        self._newest_watched[kind] = max(self._newest_watched[kind], version_of(body))
        if not self._cluster.cache.note(kind, body, deleted=deleted):
            return
        # Our own status write must not cause the next one.
        observed = body.get("status", {}).get("observedGeneration")
        if kind is not kinds.STORE or deleted or observed != body["metadata"]["generation"]:
            self._wake_store_of(kind, body)

    async def resync(self) -> None:
        """Wakes stores last, so that the first pass over each finds its objects in the cache."""
        self.silent = [
            kind
            for kind, listed in self._newest_listed.items()
            if self._newest_watched[kind] < listed
        ]
        changed = set()
        try:
            for kind in kinds.WATCHED:
                async for body in self._cluster.cache.refresh(kind, self._list(kind)):
                    changed.add(_store_key(kind, body))
        finally:
            for key in filter(None, changed):
                self._wake(key)

    async def _list(self, kind: Kind) -> AsyncIterator[Json]:
        newest = 0
        scopes: Sequence[str | None] = self._namespaces or [None]
        for namespace in scopes:
            async for body in self._cluster.api.each(kind, namespace, kinds.WATCHED[kind]):
                newest = max(newest, version_of(body))
                yield body
        self._newest_listed[kind] = newest

    def _wake_store_of(self, kind: Kind, body: Json) -> None:
        if key := _store_key(kind, body):
            self._wake(key)


def _store_key(kind: Kind, body: Json) -> Key | None:
    namespace, name = key_of(body)
    store = name if kind is kinds.STORE else store_of(body)
    return Key(namespace, store) if store else None
