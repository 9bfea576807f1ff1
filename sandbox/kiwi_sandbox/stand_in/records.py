"""One key as one command sees it: its meta row, its values, and the rows that it will write."""

import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass

from kiwi_model.reasons import unknown_format
from kiwi_sandbox.stand_in.storage import Instance
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.database import Change
from kiwi_sidecar.native.kiwi import rows, values

PADDING = bytes(rows.PADDING)
_HEAD = struct.Struct("<BQQ")  # the type, the count and the version
_TIMES = struct.Struct("<QQ")  # of creation and of expiry
INDEX, SCORE = struct.Struct("<Q"), struct.Struct("<d")


def require_known_meta(user_key: bytes, meta: bytes) -> None:
    if not values.is_whole(meta, len(meta)):
        raise unknown_format(f"type 0x{meta[:1].hex()} in {len(meta)} bytes for {user_key!r}")


def string_of(meta: bytes) -> bytes:
    return meta[1 : -values.META_TRAILER]


def element_of(value: bytes) -> bytes:
    """A hash field's value, a list's element, or a score as text."""
    return value[: -values.ELEMENT_TRAILER]


def list_indexes(meta: bytes) -> range:
    first = values.index_before(meta) + 1
    return range(first, first + rows.count_of(meta))


class Stored(values.Collection):
    def fields(self) -> dict[bytes, bytes]:
        return {name: element_of(value) for name, value in self.named_rows(families.HASH_DATA)}

    def members(self) -> list[bytes]:
        return [name for name, _ in self.named_rows(families.SET_DATA)]

    def elements(self) -> list[bytes]:
        return [
            element_of(value)
            for name, value in self.named_rows(families.LIST_DATA)
            if values.is_in_list(self.meta, INDEX.unpack(name)[0])
        ]

    def ranking(self) -> list[tuple[bytes, float]]:
        return [
            (name[SCORE.size :], SCORE.unpack_from(name)[0])
            for name, _ in self.named_rows(families.ZSET_SCORE)
        ]

    def vectors(self) -> dict[bytes, list[float]]:
        found = self.named_rows(families.VECTOR_DATA)
        return {name: values.vector_of(value) for name, value in found}


class WrongTypeError(Exception):
    pass


def now_microseconds() -> int:
    return time.time_ns() // 1000


@dataclass
class Meta:
    """Of a collection. `middle` is what its type keeps between the version and the times."""

    kind: int
    count: int
    version: int
    middle: bytes
    created: int
    expiry: int = 0

    @classmethod
    def parse(cls, raw: bytes) -> "Meta":
        kind, count, version = _HEAD.unpack_from(raw)
        middle = raw[_HEAD.size : -_TIMES.size]
        return cls(kind, count, version, middle, *_TIMES.unpack(raw[-_TIMES.size :]))

    def encode(self) -> bytes:
        head = _HEAD.pack(self.kind, self.count, self.version)
        return head + self.middle + _TIMES.pack(self.created, self.expiry)

    def renew_version(self) -> None:
        self.version = max(now_microseconds(), self.version + 1)


class Key:
    def __init__(self, instance: Instance, name: bytes) -> None:
        self.instance = instance
        self.name = name
        self._row = rows.meta_key(name)
        raw = instance.database.get(families.META, self._row)
        if raw is not None:
            require_known_meta(name, raw)
        # The meta value, if the key can be seen.
        self.live = raw if raw and rows.is_live(raw, len(raw), now_microseconds()) else None

    @property
    def expiry(self) -> int:
        return rows.expiry_of(self.live, len(self.live)) if self.live else 0

    def live_as(self, kind: int) -> bytes | None:
        if self.live and self.live[0] != kind:
            raise WrongTypeError
        return self.live

    def string(self) -> bytes | None:
        meta = self.live_as(rows.STRING)
        return string_of(meta) if meta else None

    def meta_change(self, meta: bytes | None) -> Change:
        return families.META, self._row, meta

    def string_change(self, value: bytes, *, expiry: int = 0) -> Change:
        """A collection under this key keeps its data rows."""
        times = _TIMES.pack(now_microseconds(), expiry)
        return self.meta_change(bytes([rows.STRING]) + value + PADDING + times)

    def write(self, *changes: Change) -> None:
        self.instance.database.write(changes)

    def set_string(self, value: bytes, *, expiry: int = 0) -> None:
        self.write(self.string_change(value, expiry=expiry))

    def set_expiry(self, expiry: int) -> bool:
        if self.live:
            self.write(self.meta_change(self.live[:-8] + expiry.to_bytes(8, "little")))
        return bool(self.live)

    def delete(self) -> bool:
        """A collection is not deleted but emptied, and its data rows stay."""
        if not self.live:
            return False
        if self.live[0] == rows.STRING:
            self.write(self.meta_change(None))
        else:
            meta = Meta.parse(self.live)
            meta.count = meta.expiry = 0
            meta.renew_version()
            self.write(self.meta_change(meta.encode()))
        return True


class Draft:
    """A collection, empty and with a new version if the key is absent. `commit` is one batch."""

    def __init__(self, key: Key, kind: int, *, middle: bytes = PADDING) -> None:
        self.key = key
        live, now = key.live_as(kind), now_microseconds()
        self.meta = Meta.parse(live) if live else Meta(kind, 0, now, middle, now)
        self._changes: dict[tuple[int, bytes], bytes | None] = {}

    @property
    def stored(self) -> Stored:
        """The committed rows of the current version."""
        instance = self.key.instance
        incarnation = instance.manifest.storage_incarnation
        return Stored(instance.database, self.key.name, self.meta.encode(), incarnation)

    def row(self, family: int, name: bytes) -> bytes | None:
        row = (family, self.stored.row_key(family, name))
        return self._changes[row] if row in self._changes else self.key.instance.database.get(*row)

    def element(self, family: int, name: bytes) -> bytes | None:
        value = self.row(family, name)
        return None if value is None else element_of(value)

    def set_row(self, family: int, name: bytes, value: bytes | None) -> None:
        """Leaves the count alone. None deletes the row."""
        if family != families.VECTOR_DATA and value is not None:
            value += PADDING + now_microseconds().to_bytes(8, "little")
        self._changes[family, self.stored.row_key(family, name)] = value

    def add(self, family: int, name: bytes, value: bytes = b"") -> bool:
        """Whether the name is new."""
        is_new = self.row(family, name) is None
        self.set_row(family, name, value)
        self.meta.count += is_new
        return is_new

    def remove(self, family: int, name: bytes) -> bool:
        is_there = self.row(family, name) is not None
        if is_there:
            self.set_row(family, name, None)
            self.meta.count -= 1
        return is_there

    def commit(self) -> None:
        if self._changes:
            data = [(family, row, value) for (family, row), value in self._changes.items()]
            # Of the collections that lose their last member, only a hash keeps its meta row.
            is_kept = self.meta.count or self.meta.kind == rows.HASH
            meta = self.meta.encode() if is_kept else None
            self.key.write(*data, self.key.meta_change(meta))
            self._changes.clear()

    def commit_without(self, family: int, names: Iterable[bytes]) -> int:
        """Returns how many of them it had."""
        removed = sum(self.remove(family, name) for name in names)
        self.commit()
        return removed
