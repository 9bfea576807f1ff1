import json
import math
import struct
import time

import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.kiwi import families
from kiwi_sidecar.kiwi.creation import create_data_root
from kiwi_sidecar.kiwi.entries import entries
from kiwi_sidecar.kiwi.instance import open_instance
from kiwi_sidecar.kiwi.manifests import InstanceManifest
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.database import Mode
from tests.support.engines import real_kiwi, serve
from tests.support.fixtures import read_expected

Z = bytes(16)
PREFIX = bytes(8) + b"k\0\0"
FAR_EXPIRY = 4102444800


def read(data, **options):
    found = []
    options.setdefault("now_microseconds", time.time_ns() // 1000)
    for directory in data.glob("[0-9]"):
        incarnation = InstanceManifest.read(directory).storage_incarnation
        with open_instance(directory, Mode.READ_ONLY) as database:
            found += entries(database, incarnation=incarnation, **options)
    return json.loads(json.dumps(found, allow_nan=False))


def store(data, make_rows):
    (manifest,) = create_data_root(data, 1)
    with open_instance(data / "0", Mode.READ_WRITE) as database:
        database.write(make_rows(manifest.storage_incarnation))
    return data


def vector_set(quantisation, payload, *, bounds=b"", flags=0):
    """One element of length 2 in 3 dimensions."""

    def make_rows(incarnation):
        meta = struct.pack("<BQQ4BIQQQ", 7, 1, 5, 1, quantisation, 1, 0, 3, 1, 0, 0)
        key = b"\1\0\0\0\1k" + struct.pack(">QQ", incarnation, 5) + b"e"
        head = struct.pack("<4BIfI", 0x56, 1, quantisation, flags, 3, 2, len(payload))
        return [
            (families.META, PREFIX + Z, meta),
            (families.VECTOR_DATA, key, head + bounds + payload),
        ]

    return make_rows


def infinite_scores(_):
    yield families.META, PREFIX + Z, struct.pack("<BQQ", 4, 2, 5) + Z + bytes(16)
    for member, score in (b"high", math.inf), (b"low", -math.inf):
        key = PREFIX + struct.pack("<Qd", 5, score) + member + Z
        yield families.ZSET_SCORE, key, Z + bytes(8)


RARE_VALUES = {
    "floats": (vector_set(0, struct.pack("<3f", 0.6, 0, -0.8)), {"e": [1.2, 0, -1.6]}),
    "bits": (vector_set(1, bytes([0b011])), {"e": [2, 2, -2]}),
    "bytes": (
        vector_set(2, struct.pack("3b", -128, 127, -77), bounds=struct.pack("<2f", -0.5, 0.75)),
        {"e": [-1, 1.5, -0.5]},
    ),
    "infinities": (infinite_scores, [["low", "-inf"], ["high", "inf"]]),
}


@pytest.mark.parametrize("name", ["kiwi-3", "kiwi-1-killed", "upgraded-3"])
def test_the_entries_are_what_kiwi_was_sent(unpacked, name):
    fixture = unpacked(name)
    assert differences(read_expected(fixture / "expected.jsonl"), read(fixture / "data")) == []


def test_only_keys_that_are_kept_and_have_not_expired_are_given(unpacked):
    fixture = unpacked("kiwi-1-killed")
    wanted = [
        entry
        for key, entry in read_expected(fixture / "expected.jsonl").items()
        if "\0" in key and entry.get("expire_at") != FAR_EXPIRY
    ]
    later = (FAR_EXPIRY + 1) * 10**6
    found = read(fixture / "data", now_microseconds=later, keep=lambda key: b"\0" in key)
    assert found
    assert differences(wanted, found) == []


@pytest.mark.parametrize("name", RARE_VALUES)
def test_rare_values_are_decoded(tmp_path, name):
    make_rows, value = RARE_VALUES[name]
    (entry,) = read(store(tmp_path, make_rows))
    assert differences([entry | {"value": value}], [entry]) == []


@real_kiwi
@pytest.mark.parametrize("name", RARE_VALUES)
def test_kiwi_reads_rare_values_as_we_do(tmp_path, name):
    ours = read(store(tmp_path, RARE_VALUES[name][0]))
    with serve(tmp_path) as address:
        assert list(read_server(address).values()) == ours


@pytest.mark.parametrize(
    "make_rows",
    [
        lambda _: [(families.META, PREFIX + Z, b"\5" + bytes(48))],
        lambda _: [(families.META, PREFIX + Z, b"")],
        lambda _: [(families.META, PREFIX + Z, b"\3\1" + bytes(47))],
        lambda _: [(families.META, b"foreign", bytes(33))],
        vector_set(3, bytes(3)),
        vector_set(0, bytes(11)),
        vector_set(0, bytes(12), flags=1),
    ],
    ids=["type", "empty", "short list", "key", "quantisation", "short vector", "vector flags"],
)
def test_an_unknown_row_is_a_refusal(tmp_path, make_rows):
    with pytest.raises(Refusal, match="FormatUnknown"):
        read(store(tmp_path, make_rows))
