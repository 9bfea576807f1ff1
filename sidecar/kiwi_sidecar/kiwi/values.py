"""What Kiwi's rows hold: strings, the members of collections, and vectors."""

from kiwi_sidecar.kiwi import rows  # isort: skip

import struct
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kiwi_sidecar.kiwi import families
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.database import Database
from kiwi_sidecar.topology.reasons import TopologyReason

ELEMENT_TRAILER = rows.PADDING + 8  # then the creation time
META_TRAILER = ELEMENT_TRAILER + 8  # then the expiry
LIST_META_SIZE = rows.COLLECTION_META_SIZE + 16
INDEX, SCORE = struct.Struct("<Q"), struct.Struct("<d")

VECTOR_MAGIC = b"\x56\x01"
# The magic, the quantisation, flags, the dimension, the vector's length and the payload's size.
VECTOR_HEAD = struct.Struct("<2sBBIfI")
FLOATS, BITS, BYTES = range(3)


def unknown_format(found: str) -> Refusal:
    return Refusal(
        TopologyReason.FORMAT_UNKNOWN,
        expected="rows in the formats of Kiwi 0.1",
        found=found,
        next_step="Use a release that knows the Kiwi that wrote this data.",
    )


def require_known_meta(user_key: bytes, meta: bytes) -> None:
    size = len(meta)
    if not rows.is_known_meta(meta, size) or (meta[0] == rows.LIST and size < LIST_META_SIZE):
        raise unknown_format(f"type 0x{meta[:1].hex()} in {size} bytes for the key {user_key!r}")


def string_of(meta: bytes) -> bytes:
    return meta[1:-META_TRAILER]


def element_of(value: bytes) -> bytes:
    """A hash field's value, a list's element, or a score as text."""
    return value[:-ELEMENT_TRAILER]


def list_indexes(meta: bytes) -> range:
    left: int = INDEX.unpack_from(meta, 17)[0]
    return range(left + 1, left + 1 + rows.count_of(meta))


def vector_of(value: bytes) -> list[float]:
    """As VEMB gives it: the stored direction times the stored length."""
    if len(value) >= VECTOR_HEAD.size:
        magic, quantisation, flags, dimension, length, _ = VECTOR_HEAD.unpack_from(value)
        sizes = {FLOATS: 4 * dimension, BITS: (dimension + 7) // 8, BYTES: 8 + dimension}
        payload = value[VECTOR_HEAD.size :]
        if magic == VECTOR_MAGIC and not flags and len(payload) == sizes.get(quantisation):
            direction = _direction(quantisation, dimension, payload)
            return [float(component) * length for component in direction]
    raise unknown_format(f"a vector of {len(value)} bytes that begins {value[:4].hex()}")


def _direction(quantisation: int, dimension: int, payload: bytes) -> NDArray[np.float32]:
    if quantisation == FLOATS:
        return np.frombuffer(payload, "<f4")
    if quantisation == BITS:
        bits = np.unpackbits(np.frombuffer(payload, np.uint8), count=dimension, bitorder="little")
        return np.where(bits, 1, -1).astype(np.float32)
    low, high = np.frombuffer(payload, "<f4", 2)
    codes = np.frombuffer(payload, np.int8, offset=8).astype(np.float32)
    return np.asarray(low + (codes + 128) / 255 * (high - low), np.float32)


@dataclass(frozen=True)
class Collection:
    """Reads the rows that belong to one meta value, in Kiwi's order."""

    database: Database
    user_key: bytes
    meta: bytes
    incarnation: int

    def prefix(self, family: int) -> bytes:
        version = rows.version_of(self.meta)
        return rows.data_prefix(
            family, self.user_key, version=version, incarnation=self.incarnation
        )

    def row_key(self, family: int, name: bytes) -> bytes:
        return self.prefix(family) + name + _padding(family)

    def named_rows(self, family: int) -> list[tuple[bytes, bytes]]:
        """Each row's value, after the part of its key that is its own."""
        prefix, padding = self.prefix(family), len(_padding(family))
        with closing(self.database.rows(family, prefix=prefix)) as found:
            return [(key[len(prefix) : len(key) - padding], value) for key, value in found]

    def fields(self) -> dict[bytes, bytes]:
        return {name: element_of(value) for name, value in self.named_rows(families.HASH_DATA)}

    def members(self) -> list[bytes]:
        return [name for name, _ in self.named_rows(families.SET_DATA)]

    def elements(self) -> list[bytes]:
        indexes = list_indexes(self.meta)
        return [
            element_of(value)
            for name, value in self.named_rows(families.LIST_DATA)
            if INDEX.unpack(name)[0] in indexes
        ]

    def ranking(self) -> list[tuple[bytes, float]]:
        return [
            (name[SCORE.size :], SCORE.unpack_from(name)[0])
            for name, _ in self.named_rows(families.ZSET_SCORE)
        ]

    def vectors(self) -> dict[bytes, list[float]]:
        return {name: vector_of(value) for name, value in self.named_rows(families.VECTOR_DATA)}


def _padding(family: int) -> bytes:
    return b"" if family == families.VECTOR_DATA else bytes(rows.PADDING)
