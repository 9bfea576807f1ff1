"""RocksDB checks only a comparator's name, so nothing but these tests checks its order."""

import ctypes
import math
import random
import struct
from itertools import pairwise

import pytest

from kiwi_sidecar.formats.families import LIST_DATA, ZSET_SCORE
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import comparators
from kiwi_sidecar.native.kiwi.instance import open_instance
from tests.support.fixtures import unpack

pytestmark = pytest.mark.parametrize("family", [LIST_DATA, ZSET_SCORE], ids=["lists", "scores"])

USER_KEYS = [b"", b"\0", b"\0\0", b"\0\1", b"\1", b"a", b"a\0", b"a\0b", b"ab", b"\xff"]
NUMBERS = [0, 1, 255, 256, 2**56, 2**63 - 2, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 1]
SCORES = [0.0, -0.0, 5e-324, -5e-324, 1.0, -1.0, 2.0, math.inf, -math.inf, math.nan, -math.nan]
MEMBERS = [b"", b"\0", b"\0\1", b"a", b"a\0", b"\xff"]


def sign(one, other):
    return (one > other) - (one < other)


def compare(family, a, b):
    """Through the function that RocksDB calls."""
    state = ctypes.addressof(comparators._state(family))
    a_address, b_address = (ctypes.cast(key, ctypes.c_void_p).value for key in (a, b))
    order = comparators._COMPARE.ctypes(state, a_address, len(a), b_address, len(b))
    return sign(ctypes.c_int(order).value, 0)


def random_fields(family, luck):
    """The parts of a row key, each as its bytes and as what Kiwi orders it by."""
    prefix = bytes(8) + luck.choice(USER_KEYS).replace(b"\0", b"\0\1") + b"\0\0"
    version, index, score = luck.choice(NUMBERS), luck.choice(NUMBERS), luck.choice(SCORES)
    fields = [(prefix, prefix), (struct.pack("<Q", version), version)]
    if family == LIST_DATA:
        return [*fields, (struct.pack("<Q", index), index), (luck.randbytes(16), 0)]
    rank = (1, 0) if math.isnan(score) else (0, score)
    member = luck.choice(MEMBERS) + bytes(16)
    return [*fields, (struct.pack("<d", score), rank), (member, member)]


def random_pairs(family, count):
    """Most share their first fields, or the later ones would never be compared."""
    luck = random.Random(family)
    for _ in range(count):
        a, shared = random_fields(family, luck), luck.randrange(4)
        yield luck, a, a[:shared] + random_fields(family, luck)[shared:]


def joined(fields):
    return b"".join(raw for raw, _ in fields)


def meaning(fields):
    return [value for _, value in fields]


def test_tables_that_kiwi_wrote_are_in_our_order(family, tmp_path):
    data = unpack("kiwi-3", tmp_path) / "data"
    for directory in data.glob("[0-9]"):
        for wal in list_wals(directory).values():
            wal.unlink()  # our own comparator would sort their rows
        with open_instance(directory, Mode.READ_ONLY) as database:
            keys = [key for key, _ in database.rows(family)]
        assert keys != sorted(keys)
        assert {compare(family, a, b) for a, b in pairwise(keys)} == {-1}


def test_whole_keys_are_ordered_by_their_fields(family):
    for _, a, b in random_pairs(family, 10_000):
        assert compare(family, joined(a), joined(b)) == sign(meaning(a), meaning(b)), (a, b)


def test_a_key_too_short_for_its_next_field_is_ordered_bytewise(family):
    for luck, a, b in random_pairs(family, 10_000):
        whole = luck.randrange(3)
        least = 0 if whole else 9  # Kiwi cannot compare less than this
        short = joined(a[:whole]) + a[whole][0][: luck.randrange(least, len(a[whole][0]))]
        wanted = sign(meaning(a[:whole]), meaning(b[:whole])) or sign(short, joined(b))
        assert compare(family, short, joined(b)) == wanted, (short, b)
        assert compare(family, joined(b), short) == -wanted, (short, b)
