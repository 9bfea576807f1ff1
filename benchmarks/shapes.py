"""Generated data, as Redis commands would see it. Kiwi and the peers are both filled from it.

Every byte is a function of the seed and of a key's number, so any part can be made, or checked,
without the rest. Arrays have one row for each key or member, all of one length.
"""

import functools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kiwi_model.topology.hashing import CRC16_ARC_TABLE, CRC16_XMODEM_TABLE, REDIS_SLOTS
from kiwi_model.topology.model import Routing
from kiwi_sidecar.native.kiwi import rows

DIGITS = 12
MEMBER_PREFIX = b"mem:"
NAME_BYTES = len(MEMBER_PREFIX) + DIGITS
SCORE_BYTES, SCORE_DIGITS = 8, 9
REWRITES, DELETIONS, UNFLUSHED = 1, 2, 3  # the layers of changes, oldest first
_FEWEST_KEYS = 48  # collections shrink before a group has fewer, so every instance gets some
_CHUNK_BYTES = 2 << 20
_POOL_RECORDS = 30_000
_FOUR_DIGITS = np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), np.uint32)


class Fate(IntEnum):
    KEPT = 0
    EXPIRING = 1
    REWRITTEN = 2
    EXPIRED = 3
    DELETED = 4


_AGED_FATES = np.repeat(np.arange(len(Fate), dtype=np.uint8), (12, 3, 1, 2, 2))


@dataclass(frozen=True)
class Group:
    """Keys of one type and size: the prefix, and then a number."""

    prefix: bytes
    kind: int
    value_bytes: int = 0  # of a string, a field's value, an element or a vector
    members: int = 1
    is_aged: bool = False  # whether some keys have expired, or been deleted or rewritten
    keys: int = 0
    seed: int = 0

    @property
    def member_bytes(self) -> int:
        name = 0 if self.kind in (rows.STRING, rows.LIST) else NAME_BYTES
        return name + self.value_bytes + (SCORE_BYTES if self.kind == rows.ZSET else 0)

    @property
    def logical_bytes(self) -> int:
        """Of one key: its name, and all that a client put under it."""
        return len(self.prefix) + DIGITS + self.members * self.member_bytes

    def sized(self, live_bytes: float, seed: int) -> "Group":
        wanted = live_bytes / (np.mean(_AGED_FATES < Fate.EXPIRED) if self.is_aged else 1)
        members = max(1, min(self.members, int(wanted / _FEWEST_KEYS / self.member_bytes)))
        group = replace(self, members=members, seed=seed)
        return replace(group, keys=max(1, round(wanted / group.logical_bytes)))

    def chunks(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, _CHUNK_BYTES // self.logical_bytes)
        return (numbers[first : first + step] for first in range(0, len(numbers), step))

    def names(self, numbers: np.ndarray) -> np.ndarray:
        return join(len(numbers), self.prefix, digits(numbers))

    def slots(self, routing: Routing) -> np.ndarray:
        """Of every key."""
        return _slots(self.prefix, self.keys, routing)

    def fates(self, numbers: np.ndarray) -> np.ndarray:
        if not self.is_aged:
            return np.zeros(len(numbers), np.uint8)
        return _AGED_FATES[self._noise(numbers, "fate", len(_AGED_FATES))]

    def layers(self, numbers: np.ndarray) -> np.ndarray:
        """The layer in which a key is rewritten or deleted, if it is."""
        flushed = np.where(self.fates(numbers) == Fate.DELETED, DELETIONS, REWRITES)
        return np.where(self._noise(numbers, "layer", 8), flushed, UNFLUSHED)

    def live(self) -> np.ndarray:
        numbers = np.arange(self.keys)
        return numbers[self.fates(numbers) < Fate.EXPIRED]

    # The rest have a row for each member of each key.

    def member_names(self, numbers: np.ndarray) -> np.ndarray:
        """In ascending order within a key, with gaps."""
        ordinals = np.tile(np.arange(self.members), len(numbers))
        ids = ordinals * 1000 + self._noise(self._places(numbers), "name", 1000)
        return join(len(ids), MEMBER_PREFIX, digits(ids))

    def values(self, numbers: np.ndarray, *, is_stale: np.ndarray | bool = False) -> np.ndarray:
        """`is_stale` marks the keys whose values are those from before a rewrite."""
        places = self._places(numbers + is_stale * self.keys)
        if self.kind == rows.VECTOR_SET:
            pool = _directions(self.seed, self.value_bytes // 4)
        else:
            pool = sliding_window_view(_text(self.seed), self.value_bytes)
        return pool[self._noise(places, "value", len(pool))]

    def scores(self, numbers: np.ndarray) -> np.ndarray:
        """Whole numbers of SCORE_DIGITS digits."""
        least = 10 ** (SCORE_DIGITS - 1)
        return least + self._noise(self._places(numbers), "score", 9 * least)

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers[:, None] * self.members + np.arange(self.members)).ravel()

    def _noise(self, numbers: np.ndarray, purpose: str, bound: int) -> np.ndarray:
        """SplitMix64, scaled to below `bound`."""
        salt = zlib.crc32(self.prefix + purpose.encode(), self.seed) << 32
        mixed = (numbers.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return ((mixed >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32)).astype(np.int64)


SHAPES = {
    "strings-100": [Group(b"key:", rows.STRING, 100)],
    "strings-512": [Group(b"key:", rows.STRING, 512)],
    "strings-16k": [Group(b"key:", rows.STRING, 16384)],
    "hashes": [Group(b"usr:", rows.HASH, 32, members=10)],
    "zsets": [Group(b"top:", rows.ZSET, members=50_000)],
    "lists": [Group(b"log:", rows.LIST, 100, members=20_000)],
    "vectors": [Group(b"vec:", rows.VECTOR_SET, 4 * 128, members=5_000)],
    "mix": [
        Group(b"doc:", rows.STRING, 2000, is_aged=True),
        Group(b"key:", rows.STRING, 100, is_aged=True),
        Group(b"log:", rows.LIST, 100, members=200, is_aged=True),
        Group(b"tag:", rows.SET, members=50, is_aged=True),
        Group(b"top:", rows.ZSET, members=1000, is_aged=True),
        Group(b"usr:", rows.HASH, 32, members=10, is_aged=True),
    ],
    # Nothing is tuned on this one, so it shows how far the others' figures carry over.
    "aside": [Group(b"tenant:eu-central:catalogue:recommendations:" * 2, rows.SET, members=40)],
}


@dataclass(frozen=True)
class Dataset:
    groups: tuple[Group, ...]  # in the order of their prefixes

    @classmethod
    def of(cls, shape: str, live_bytes: float, seed: int) -> "Dataset":
        """The shape's groups share the bytes equally."""
        share = live_bytes / len(SHAPES[shape])
        return cls(tuple(group.sized(share, seed) for group in SHAPES[shape]))

    @property
    def live_keys(self) -> int:
        return sum(len(group.live()) for group in self.groups)

    @property
    def live_bytes(self) -> int:
        return sum(len(group.live()) * group.logical_bytes for group in self.groups)


def join(count: int, *parts: bytes | np.ndarray) -> np.ndarray:
    """`count` rows of bytes. A `bytes` part is the same in each; an array has one for each."""
    columns = [
        np.frombuffer(part, np.uint8)
        if isinstance(part, bytes)
        else np.ascontiguousarray(part if part.ndim == 2 else part[:, None]).view(np.uint8)
        for part in parts
    ]
    return np.hstack([np.broadcast_to(one, (count, one.shape[-1])) for one in columns])


def digits(numbers: np.ndarray) -> np.ndarray:
    fours = [numbers // 10**8, numbers // 10**4 % 10**4, numbers % 10**4]
    return _FOUR_DIGITS[np.stack(fours, axis=1)].view(np.uint8)


@functools.lru_cache(maxsize=16)
def _slots(prefix: bytes, keys: int, routing: Routing) -> np.ndarray:
    is_redis = routing is Routing.REDIS
    table = np.array(CRC16_XMODEM_TABLE if is_redis else CRC16_ARC_TABLE, np.uint16)

    def extended(crc: np.ndarray, byte: np.ndarray | int) -> np.ndarray:
        if is_redis:
            return crc << 8 ^ table[crc >> 8 ^ byte]
        return crc >> 8 ^ table[(crc ^ byte) & 0xFF]

    # Keys that differ only in later digits share the CRC so far.
    crc = functools.reduce(extended, prefix, np.zeros(1, np.uint16))
    for power in reversed(range(DIGITS)):
        crc = extended(crc[:, None], np.frombuffer(b"0123456789", np.uint8)).ravel()
        crc = crc[: -(-keys // 10**power)]
    return crc % REDIS_SLOTS if is_redis else crc


@functools.lru_cache(maxsize=1)
def _text(seed: int) -> np.ndarray:
    """JSON records, which LZ4 shrinks to about half in 4 KiB blocks."""
    random, count = np.random.default_rng(seed), _POOL_RECORDS

    def drawn(alphabet: bytes, width: int, count: int = count) -> np.ndarray:
        return random.choice(np.frombuffer(alphabet, np.uint8), (count, width))

    words = drawn(b"etaoinshrdlucmfw", 7, 1000)
    parts = [b'{"id":', drawn(b"123456789", 9), b',"session":"', drawn(b"0123456789abcdef", 24)]
    parts += [b'","created_at":"2026-01-', drawn(b"12", 2), b"T", drawn(b"012345", 6)]
    parts += [b'Z","status":"active","amount":', drawn(b"123456789", 4), b',"note":"']
    for _ in range(8):
        parts += [words[random.zipf(1.3, count) % len(words)], b" "]
    return join(count, *parts, b'"}').ravel()


@functools.lru_cache(maxsize=1)
def _directions(seed: int, dimension: int) -> np.ndarray:
    vectors = np.random.default_rng(seed).standard_normal((8192, dimension), np.float32)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).view(np.uint8)
