"""Generated keys as the rows that Kiwi would have written for them, in each family's order."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.shapes import SCORE_DIGITS, Fate, Group, digits, join
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.kiwi import rows, values

LIFETIME_SECONDS = 365 * 86400  # of the keys that are yet to expire
_PADDING = bytes(rows.PADDING)
_FIRST_INDEX = 1 << 63
_AGE_MICROSECONDS = 3600 * 10**6
_UNQUANTISED_COSINE = bytes([1, values.FLOATS, 1, 0])


class Rows(NamedTuple):
    family: int
    keys: np.ndarray
    values: np.ndarray | None  # None deletes them


class Writes:
    """What happens to some keys of one group, all in one instance, in one layer.

    Layer 0 creates every key. A later one rewrites or deletes it, as its fate says.
    """

    def __init__(
        self, group: Group, numbers: np.ndarray, layer: int, *, now: int, incarnation: int
    ) -> None:
        self.group, self.numbers, self.layer, self.now = group, numbers, layer, now
        self.incarnation = incarnation
        self.fates = group.fates(numbers)
        self.names = group.names(numbers)
        self.created = now - _AGE_MICROSECONDS + layer * 10**8 + numbers % 10**8
        self.versions = numbers + 1 if group.kind == rows.VECTOR_SET else self.created

    def creation(self) -> Iterator[Rows]:
        group, count = self.group, len(self.numbers)
        if group.kind == rows.STRING:
            yield self._meta(self._values(), _PADDING)
            return
        yield self._meta(np.full(count, group.members), self.versions, *self._middle())
        trailer = (_PADDING, self._each(self.created))
        if group.kind == rows.LIST:
            indexes = np.uint64(_FIRST_INDEX) + np.arange(group.members, dtype=np.uint64)
            keys = self._data_keys(np.tile(indexes, count))
            yield Rows(families.LIST_DATA, keys, join(len(keys), self._values(), *trailer))
            return
        members = group.member_names(self.numbers)
        if group.kind == rows.VECTOR_SET:
            yield self._vectors(members)
            return
        keys = self._data_keys(members)
        if group.kind == rows.HASH:
            yield Rows(families.HASH_DATA, keys, join(len(keys), self._values(), *trailer))
        elif group.kind == rows.SET:
            yield Rows(families.SET_DATA, keys, join(len(keys), *trailer))
        else:
            scores = group.scores(self.numbers)
            text = digits(scores)[:, -SCORE_DIGITS:]
            yield Rows(families.ZSET_DATA, keys, join(len(keys), text, *trailer))
            order = np.argsort(self._each(np.arange(count)) << 32 | scores, kind="stable")
            keys = self._data_keys(scores[order].astype("<f8"), members[order])
            yield Rows(families.ZSET_SCORE, keys, join(len(keys), *trailer))

    def deletion(self) -> Iterator[Rows]:
        """A collection is emptied and given a new version. Its data rows stay."""
        if self.group.kind == rows.STRING:
            yield Rows(families.META, self._meta_keys(), None)
        else:
            yield self._meta(bytes(8), self.versions, *self._middle())

    def _values(self) -> np.ndarray:
        is_stale = (self.fates == Fate.REWRITTEN) & (self.layer == 0)
        return self.group.values(self.numbers, is_stale=is_stale)

    def _each(self, per_key: np.ndarray) -> np.ndarray:
        return np.repeat(per_key, self.group.members, axis=0)

    def _meta_keys(self) -> np.ndarray:
        return join(len(self.names), bytes(rows.RESERVED), self.names, bytes(2), _PADDING)

    def _meta(self, *body: bytes | np.ndarray) -> Rows:
        expiries = np.zeros(len(Fate), np.int64)
        expiries[Fate.EXPIRING] = self.now + LIFETIME_SECONDS * 10**6
        expiries[Fate.EXPIRED] = self.now - 10**6
        parts = (bytes([self.group.kind]), *body, self.created, expiries[self.fates])
        return Rows(families.META, self._meta_keys(), join(len(self.names), *parts))

    def _middle(self) -> list[bytes]:
        group = self.group
        if group.kind == rows.LIST:
            return [struct.pack("<QQ", _FIRST_INDEX - 1, _FIRST_INDEX + group.members), _PADDING]
        if group.kind == rows.VECTOR_SET:
            return [_UNQUANTISED_COSINE, struct.pack("<IQ", group.value_bytes // 4, group.members)]
        return [_PADDING]

    def _data_keys(self, *own: np.ndarray) -> np.ndarray:
        prefixes = join(len(self.names), bytes(rows.RESERVED), self.names, bytes(2), self.versions)
        return join(len(own[0]), self._each(prefixes), *own, _PADDING)

    def _vectors(self, members: np.ndarray) -> Rows:
        size, count = self.group.value_bytes, len(members)
        start = b"\1" + self.names.shape[1].to_bytes(4, "big")
        owner = (self.incarnation.to_bytes(8, "big"), self.versions.astype(">u8"))
        keys = join(count, self._each(join(len(self.names), start, self.names, *owner)), members)
        head = values.VECTOR_HEAD.pack(values.VECTOR_MAGIC, values.FLOATS, 0, size // 4, 1, size)
        return Rows(families.VECTOR_DATA, keys, join(count, head, self._values()))
