"""Generated keys as Redis commands, encoded a chunk at a time."""

from collections.abc import Iterator

import numpy as np

from benchmarks.kiwi_rows import LIFETIME_SECONDS
from benchmarks.shapes import SCORE_DIGITS, Fate, Group, digits, join
from kiwi_sidecar.native.kiwi import rows


def mset(group: Group, numbers: np.ndarray) -> bytes:
    pairs = _bulks(len(numbers), group.names(numbers), group.values(numbers))
    return b"*%d\r\n$4\r\nMSET\r\n" % (1 + 2 * len(numbers)) + pairs.tobytes()


def for_each_key(group: Group, numbers: np.ndarray, name: bytes, argument: bytes) -> bytes:
    count = len(numbers)
    return join(count, b"*3\r\n", _bulks(count, name, group.names(numbers), argument)).tobytes()


def creation(group: Group, numbers: np.ndarray) -> Iterator[bytes]:
    """For keys of one slot. A vector set becomes a hash, since neither peer has that type."""
    for some in group.chunks(numbers):
        yield mset(group, some) if group.kind == rows.STRING else _collections(group, some)
        if len(expiring := some[group.fates(some) == Fate.EXPIRING]):
            yield for_each_key(group, expiring, b"EXPIRE", b"%d" % LIFETIME_SECONDS)


def _collections(group: Group, numbers: np.ndarray) -> bytes:
    count, names = len(numbers), group.member_names(numbers)
    if group.kind == rows.SET:
        name, columns = b"SADD", [names]
    elif group.kind == rows.LIST:
        name, columns = b"RPUSH", [group.values(numbers)]
    elif group.kind == rows.ZSET:
        name, columns = b"ZADD", [digits(group.scores(numbers))[:, -SCORE_DIGITS:], names]
    else:
        name, columns = b"HSET", [names, group.values(numbers)]
    length = b"*%d\r\n" % (2 + group.members * len(columns))
    members = _bulks(len(names), *columns).reshape(count, -1)
    return join(count, length, _bulks(count, name, group.names(numbers)), members).tobytes()


def _bulks(count: int, *columns: bytes | np.ndarray) -> np.ndarray:
    parts: list[bytes | np.ndarray] = []
    for column in columns:
        size = len(column) if isinstance(column, bytes) else column.shape[1]
        parts += [b"$%d\r\n" % size, column, b"\r\n"]
    return join(count, *parts)
