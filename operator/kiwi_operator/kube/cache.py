"""The newest known version of each watched object, from watches, lists and our own writes."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

from kiwi_operator.kube.fields import our_records
from kiwi_operator.kube.kinds import Kind
from kiwi_operator.resource.base import Json


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def key_of(body: Json) -> Key:
    return Key(body["metadata"]["namespace"], body["metadata"]["name"])


def version_of(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


class _Entry(NamedTuple):
    version: int
    text: str | None  # a fifth the size of the parsed object; None once it is deleted

    @classmethod
    def of(cls, body: Json) -> "_Entry":
        metadata = body["metadata"] | {"managedFields": our_records(body)}
        return cls(
            version_of(body), json.dumps(body | {"metadata": metadata}, separators=(",", ":"))
        )


class Cache:
    def __init__(self) -> None:
        self._entries: dict[Kind, dict[Key, _Entry]] = defaultdict(dict)

    def get(self, kind: Kind, key: Key) -> Json | None:
        entry = self._entries[kind].get(key)
        return dict(json.loads(entry.text)) if entry and entry.text else None

    def version(self, kind: Kind, key: Key) -> int | None:
        entry = self._entries[kind].get(key)
        return entry.version if entry and entry.text else None

    def keys(self, kind: Kind) -> list[Key]:
        return [key for key, entry in self._entries[kind].items() if entry.text]

    def each(self, kind: Kind, *, mentioning: str) -> list[Json]:
        """Those that have this name as some key or value. Only they are parsed."""
        quoted = json.dumps(mentioning)
        texts = (entry.text for entry in self._entries[kind].values())
        return [json.loads(text) for text in texts if text and quoted in text]

    def note(self, kind: Kind, body: Json, *, deleted: bool = False) -> bool:
        """Says whether this was news. A watch can be behind the reply to our own write."""
        key, version = key_of(body), version_of(body)
        known = self._entries[kind].get(key)
        if known and (version, deleted) <= (known.version, known.text is None):
            return False
        self._entries[kind][key] = _Entry(version, None) if deleted else _Entry.of(body)
        return True

    async def refresh(
        self, kind: Kind, listing: AsyncIterator[Json], namespace: str | None = None
    ) -> AsyncIterator[Json]:
        """Takes in a list of one namespace or of all, and yields what was new, changed or gone.

        A watch that has to start over does not report what was deleted meanwhile. Whatever is
        noted while the list is being read is newer than the list, or is soon put right.
        """
        entries = self._entries[kind]
        unlisted = {key: one for key, one in entries.items() if namespace in (None, key.namespace)}
        async for body in listing:
            key = key_of(body)
            before = unlisted.pop(key, None)
            if entries.get(key) is before and not (before and before.version == version_of(body)):
                entries[key] = _Entry.of(body)
                yield body
        for key, before in unlisted.items():
            if entries.get(key) is before:
                del entries[key]
                if before.text:
                    yield json.loads(before.text)
