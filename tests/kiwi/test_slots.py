import random
import re
import sys

import fastcrc
import numba
import numpy as np
import pytest

from kiwi_model.topology.hashing import kiwi_slot
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.mover.verification import Instance

ALL_FAMILIES = range(len(families.FAMILIES))


@pytest.mark.parametrize(("key", "slot"), [(b"123456789", 0xBB3D), (b"foo", 0xC38D), (b"", 0)])
def test_known_slots(key, slot):
    assert kiwi_slot(key) == slot


def test_a_key_and_each_of_its_rows_hash_as_each_routing_says():
    luck = random.Random(1)
    for _ in range(2000):
        alphabet = luck.choice([b"\0\0\1{}a\xff", b"abc"]) + luck.randbytes(2)
        key = bytes(luck.choices(alphabet, k=luck.choice([*range(12), 15, 16, 17, 50])))
        assert kiwi_slot(key) == fastcrc.crc16.arc(key)
        family = luck.choice(ALL_FAMILIES)
        row = rows.meta_key(key)
        if family != families.META:
            version = luck.choice([0, 1, 256, luck.getrandbits(64)])
            row = rows.data_prefix(family, key, version=version, incarnation=2**64 - 1)
            row += b"" if family == families.VECTOR_DATA else bytes(rows.PADDING)
            assert rows.version_of_row(family, row, len(row)) == version
        assert rows.slot_of_row(family, row, len(row), 65536) == fastcrc.crc16.arc(key)
        tag = re.search(rb"\{(.*?)\}", key, re.DOTALL)
        hashed = tag[1] if tag and tag[1] else key
        assert (
            rows.slot_of_row(family, row, len(row), 16384) == fastcrc.crc16.xmodem(hashed) % 16384
        )
        assert rows.user_key_of(family, row) == key


@pytest.mark.parametrize(
    ("family", "row"),
    [
        (families.META, b""),
        (families.META, bytes(8) + b"no terminator, however long it is"),
        (families.META, bytes(8) + b"a\0\2\0\0" + bytes(16)),
        (families.META, bytes(8) + b"a\0\0" + bytes(15)),
        (families.VECTOR_DATA, b"\1\0\0"),
        (families.VECTOR_DATA, b"\2\0\0\0\1a" + bytes(16)),
        (families.VECTOR_DATA, b"\1\xff\xff\xff\xffa" + bytes(16)),
    ],
)
def test_a_row_that_kiwi_would_not_write_has_no_slot(family, row):
    assert rows.slot_of_row(family, row, len(row), 65536) == rows.MALFORMED


@pytest.mark.parametrize("index", range(3))
def test_kiwi_put_every_row_in_the_instance_of_its_slot(unpacked, index):
    with open_instance(unpacked("kiwi-3") / "data" / str(index), Mode.READ_ONLY) as database:
        for family in ALL_FAMILIES:
            slots = {
                rows.slot_of_row(family, row, len(row), 65536) for row, _ in database.rows(family)
            }
            assert rows.MALFORMED not in slots
            assert {slot % 3 for slot in slots} == {index}


def test_compiled_code_finds_the_end_of_a_key_among_many_zeros():
    compiled, luck = numba.njit(lambda *row: rows.prefix_end(*row)), random.Random(1)
    for _ in range(5000):
        key = bytes(luck.choices(b"\0\0\0\1\x80a", k=luck.randrange(40)))
        row = rows.meta_key(key)
        size = luck.choice([len(row), luck.randrange(len(row))])
        expected = min(8 + len(key) + key.count(0) + 2, size)
        assert compiled(families.META, np.frombuffer(row, np.uint8), size) == expected


def lines_run(function, *arguments):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    former = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(former)
    return count


@pytest.mark.parametrize("slots", [16384, 65536])
def test_a_key_of_zeros_costs_python_no_more_steps_than_one_of_letters(slots):
    instance = Instance(None, 0, 0, np.zeros(slots, np.uint8))

    def read(row):
        instance.owner_of(row)
        rows.user_key_of(families.META, row)
        rows.version_of_row(families.LIST_DATA, row, len(row))

    zeros, letters = (lines_run(read, rows.meta_key(byte * 1000)) for byte in (b"\0", b"k"))
    assert zeros == letters
