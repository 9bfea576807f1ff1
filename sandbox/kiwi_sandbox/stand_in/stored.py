"""Reads values as commands need them."""

import struct

from kiwi_model.reasons import unknown_format
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.kiwi import rows, values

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
