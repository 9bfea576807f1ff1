"""Turns watch events and periodic lists into cache updates and wakes."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from http import HTTPStatus
from itertools import product

from kiwi_operator import metrics
from kiwi_operator.controller.concurrency import Priority
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import ApiError, Rejected
from kiwi_operator.kube.cache import Key, key_of, version_of
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.kinds import Kind, store_of
from kiwi_operator.resource.base import Json

logger = logging.getLogger(__name__)

REWATCH_SECONDS = 1


class Feed:
    def __init__(
        self, cluster: Cluster, namespaces: Sequence[str], wake: Callable[[Key, Priority], None]
    ) -> None:
        self._cluster = cluster
        self.scopes: Sequence[str | None] = namespaces or [None]
        self._wake = wake
        self._newest_watched: dict[tuple[Kind, str | None], int] = defaultdict(int)
        self._newest_listed: dict[tuple[Kind, str | None], int] = {}
        self._listed_at: dict[tuple[Kind, str | None], int] = {}
        # Kinds whose watch has not delivered what the list before last showed.
        self.silent: list[Kind] = []

    def on_event(self, kind: Kind, body: Json, *, deleted: bool) -> None:
        scope = None if None in self.scopes else key_of(body).namespace
        self._note_watched(kind, scope, version_of(body))
        if not self._cluster.cache.note(kind, body, deleted=deleted):
            return
        # Our own status write must not cause the next one.
        observed = body.get("status", {}).get("observedGeneration")
        is_news = kind is not kinds.STORE or deleted or observed != body["metadata"]["generation"]
        if is_news and (key := _store_key(kind, body)):
            self._wake(key, Priority.EDITED if kind is kinds.STORE else Priority.CHANGED)

    async def resync(self) -> None:
        self.silent = [
            kind
            for (kind, scope), listed in self._newest_listed.items()
            if self._newest_watched[kind, scope] < listed
        ]
        await self._refresh(product(kinds.WATCHED, self.scopes))

    async def resync_forever(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            with _retrying("The resync", source="resync"):
                await self.resync()

    async def follow(self, kind: Kind, scope: str | None) -> None:
        """Watches for ever, from where the last list left off."""
        version: int | None = self._start_of_watch(kind, scope)
        while True:
            with _retrying(f"The watch of {kind.plural}", source="api"):
                if version is None:
                    await self._refresh([(kind, scope)])
                    version = self._start_of_watch(kind, scope)
                events = self._cluster.api.watch(kind, scope, kinds.WATCHED[kind], after=version)
                try:
                    async for event in events:
                        version = version_of(event["object"])
                        if event["type"] != "BOOKMARK":
                            self.on_event(kind, event["object"], deleted=event["type"] == "DELETED")
                except Rejected as error:
                    version = None
                    if error.status != HTTPStatus.GONE:
                        raise
            await asyncio.sleep(REWATCH_SECONDS)

    def _start_of_watch(self, kind: Kind, scope: str | None) -> int:
        self._note_watched(kind, scope, self._listed_at[kind, scope])
        return self._listed_at[kind, scope]

    def _note_watched(self, kind: Kind, scope: str | None, version: int) -> None:
        self._newest_watched[kind, scope] = max(self._newest_watched[kind, scope], version)

    async def _refresh(self, lists: Iterable[tuple[Kind, str | None]]) -> None:
        """Wakes stores last, so that the first pass over each finds its objects in the cache."""
        changed = set()
        try:
            for kind, scope in lists:
                async for body in self._cluster.cache.refresh(kind, self._list(kind, scope), scope):
                    changed.add(_store_key(kind, body))
        finally:
            for key in filter(None, changed):
                self._wake(key, Priority.CHANGED)

    async def _list(self, kind: Kind, scope: str | None) -> AsyncIterator[Json]:
        newest = 0
        async for page in self._cluster.api.pages(kind, scope, kinds.WATCHED[kind]):
            self._listed_at[kind, scope] = version_of(page)
            for body in page["items"]:
                newest = max(newest, version_of(body))
                yield body
        self._newest_listed[kind, scope] = newest


@contextlib.contextmanager
def _retrying(what: str, *, source: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        logger.warning("%s failed, and will be tried again: %s", what, error)
        metrics.ERRORS.labels(source).inc()
    except Exception:
        logger.exception("%s failed, and will be tried again", what)
        metrics.ERRORS.labels("internal").inc()


def _store_key(kind: Kind, body: Json) -> Key | None:
    namespace, name = key_of(body)
    store = name if kind is kinds.STORE else store_of(body)
    return Key(namespace, store) if store else None
