import random
import re

import fastcrc
import pytest

from kiwi_model.topology.hashing import kiwi_slot
from kiwi_sidecar.formats import families
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance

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
