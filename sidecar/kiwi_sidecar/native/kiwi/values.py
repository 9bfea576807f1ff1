"""What Kiwi's rows hold: strings, the members of collections, and vectors."""

import struct
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kiwi_model.reasons import unknown_format
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.compiled_log import little_endian
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.jit import Bytes, shared
from kiwi_sidecar.native.kiwi import rows

ELEMENT_TRAILER = rows.PADDING + 8  # then the creation time
META_TRAILER = ELEMENT_TRAILER + 8  # then the expiry
LIST_META_SIZE = rows.COLLECTION_META_SIZE + 16
_LOW_BITS = (1 << 62) - 1

VECTOR_MAGIC = b"\x56\x01"
# The magic, the quantisation, flags, the dimension, the vector's length and the payload's size.
VECTOR_HEAD = struct.Struct("<2sBBIfI")
FLOATS, BITS, BYTES = range(3)


@shared
def is_whole(meta: Bytes, size: int) -> bool:
    """Whether a meta value is known, and has all that its members are read by."""
    return rows.is_known_meta(meta, size) and (meta[0] != rows.LIST or size >= LIST_META_SIZE)


@shared
def index_before(list_meta: Bytes) -> int:
    return little_endian(list_meta, 17, 8)


@shared
def is_in_list(list_meta: Bytes, index: int) -> bool:
    """Indexes lie around 2**63, where compiled arithmetic overflows, so it uses their low bits."""
    distance = (index & _LOW_BITS) - (index_before(list_meta) & _LOW_BITS)
    return 0 < distance & _LOW_BITS <= rows.count_of(list_meta)


def vector_of(value: bytes) -> list[float]:
    """As VEMB gives it: the stored direction times the stored length."""
    if len(value) >= VECTOR_HEAD.size:
        magic, quantisation, flags, dimension, length, _ = VECTOR_HEAD.unpack_from(value)
        sizes = {FLOATS: 4 * dimension, BITS: (dimension + 7) // 8, BYTES: 8 + dimension}
        payload = value[VECTOR_HEAD.size :]
        if magic == VECTOR_MAGIC and not flags and len(payload) == sizes.get(quantisation):
            direction = _direction(quantisation, dimension, payload)
            vector: list[float] = (direction.astype(np.float64) * length).tolist()
            return vector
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

    def named_rows(self, family: int) -> Generator[tuple[bytes, bytes], None, None]:
        """Each row's value, after the part of its key that is its own."""
        prefix, padding = self.prefix(family), len(_padding(family))
        with closing(self.database.rows(family, prefix=prefix)) as found:
            for key, value in found:
                yield key[len(prefix) : len(key) - padding], value


def _padding(family: int) -> bytes:
    return b"" if family == families.VECTOR_DATA else bytes(rows.PADDING)
