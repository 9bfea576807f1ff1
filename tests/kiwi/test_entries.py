import json
import math
import random
import struct
import time

import fastcrc
import pytest

from kiwi_model.refusal import Refusal
from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.formats import families
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.entries import entries, parse_entries
from kiwi_sidecar.native.kiwi.instance import create_data_root, open_instance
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
            found += parse_entries(entries(database, incarnation=incarnation, **options))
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


def test_only_keys_that_are_owned_and_have_not_expired_are_given(unpacked):
    fixture = unpacked("kiwi-1-killed")
    wanted = [
        entry
        for key, entry in read_expected(fixture / "expected.jsonl").items()
        if fastcrc.crc16.arc(key.encode("latin-1")) % 2 and entry.get("expire_at") != FAR_EXPIRY
    ]
    later = (FAR_EXPIRY + 1) * 10**6
    found = read(fixture / "data", now_microseconds=later, owners=b"\0\1" * 32768, number=1)
    assert found
    assert differences(wanted, found) == []


@pytest.mark.parametrize("name", RARE_VALUES)
def test_rare_values_are_decoded(tmp_path, name):
    make_rows, value = RARE_VALUES[name]
    (entry,) = read(store(tmp_path, make_rows))
    assert differences([entry | {"value": value}], [entry]) == []


def test_any_bytes_and_scores_come_out_as_they_went_in(tmp_path):
    """Some values, and the collections, are longer than the pieces in which the text comes."""
    luck = random.Random(1)
    names = sorted({luck.randbytes(luck.randrange(40)) for _ in range(20_000)})
    scores = [struct.unpack("<d", luck.randbytes(8))[0] for _ in names]
    round_ones = [-0.0, 1.0, 1e5, 1.7e9, 1e15, 1e16, 1e22, 0.1, 1e-4, 9e-5, -1.2345678901234567e-4]
    scores = [*round_ones, *(one for one in scores[20:] if math.isfinite(one))]
    ranking = sorted(zip(scores, names, strict=False))
    strings = {b"\0\0": bytes(range(256)), b"": b"", b"s\0\1\0": luck.randbytes(3 << 20)}
    fields = {name: name[::-1] for name in names} | {b"long": luck.randbytes(5 << 20)}

    def make_rows(_):
        def prefix(key):
            return bytes(8) + key.replace(b"\0", b"\0\1") + b"\0\0"

        for key, value in strings.items():
            yield families.META, prefix(key) + Z, b"\0" + value + Z + bytes(16)
        for key, kind in (b"h", 1), (b"z", 4):
            yield families.META, prefix(key) + Z, struct.pack("<BQQ", kind, 1, 5) + Z + bytes(16)
        for version in 4, 5, 6:
            for name, value in fields.items() if version == 5 else [(b"stale", b"")]:
                key = prefix(b"h") + struct.pack("<Q", version) + name + Z
                yield families.HASH_DATA, key, value + Z + bytes(8)
        for score, name in ranking:
            key = prefix(b"z") + struct.pack("<Qd", 5, score) + name + Z
            yield families.ZSET_SCORE, key, Z + bytes(8)

    def text(raw):
        return raw.decode("latin-1")

    found = {entry["key"]: entry["value"] for entry in read(store(tmp_path, make_rows))}
    spelt = json.dumps([[text(name), score] for score, name in ranking])
    with open_instance(tmp_path / "0", Mode.READ_ONLY) as database:
        assert spelt.encode() in b"".join(entries(database, incarnation=0, now_microseconds=0))
    del found["z"]
    assert found.pop("h") == {text(name): text(value) for name, value in fields.items()}
    assert found == {text(key): text(value) for key, value in strings.items()}


@pytest.mark.parametrize("microseconds", [2**63 - 1, 2**63, 9999999999999 * 10**6, 2**64 - 1])
def test_the_latest_expiries_are_given_whole(tmp_path, microseconds):
    meta = b"\0v" + Z + struct.pack("<QQ", 0, microseconds)
    (entry,) = read(store(tmp_path, lambda _: [(families.META, PREFIX + Z, meta)]))
    assert entry["expire_at"] == microseconds // 10**6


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
