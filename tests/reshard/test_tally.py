"""The comparison passes over dead rows, so it must take no live row for one."""

import random
import struct
import time
from collections import Counter

import numpy as np
import pytest

from kiwi_sidecar.formats import RocksError, families
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.mover import verification
from kiwi_sidecar.reshard.mover.digest_loop import LIVE_ROWS
from kiwi_sidecar.reshard.mover.scan_pool import ScanPool
from tests.support.fixtures import read_expected, unpack

Z = bytes(16)
FAMILIES_OF_TYPE = {
    "string": [],
    "hash": [families.HASH_DATA],
    "set": [families.SET_DATA],
    "list": [families.LIST_DATA],
    "zset": [families.ZSET_DATA, families.ZSET_SCORE],
    "vectorset": [families.VECTOR_DATA],
}


def live_rows(directory, incarnation, slice_bytes=None):
    scans = ScanPool(2, low_priority=False)
    if slice_bytes:
        scans.slice_bytes = lambda: slice_bytes
    with open_instance(directory, Mode.READ_ONLY) as database:
        instance = verification.Instance(
            database, 0, incarnation, np.frombuffer(bytes(65536), np.uint8)
        )
        tally = verification.tally([instance], time.time_ns() // 1000, scans)
    return Counter(dict(enumerate(tally[:, :, LIVE_ROWS].sum(axis=1).tolist())))


@pytest.mark.parametrize("name", ["kiwi-3", "kiwi-1-killed"])
def test_it_counts_the_rows_of_what_kiwi_was_sent(tmp_path, name):
    fixture, wanted, found = unpack(name, tmp_path), Counter(), Counter()
    for entry in read_expected(fixture / "expected.jsonl").values():
        if entry["type"] != "none":
            wanted[families.META] += 1
            wanted.update(dict.fromkeys(FAMILIES_OF_TYPE[entry["type"]], len(entry["value"])))
    for directory in (fixture / "data").glob("[0-9]"):
        found += live_rows(directory, InstanceManifest.read(directory).storage_incarnation)
    assert found == wanted


def scattered_collections(directory):
    """Runs of strings and of collections with no meta row lie between the live ones."""
    luck, changes, wanted = random.Random(1), [], Counter()
    keys = {bytes(luck.choices(b"\0\1ab", k=luck.choice([1, 3, 7, 8, 300]))) for _ in range(6000)}
    kind = 0
    for key in sorted(keys):
        if luck.random() < 0.15:
            kind, has_meta = luck.choice([0, 1, 7]), luck.random() < 0.7
        prefix = bytes(8) + key.replace(b"\0", b"\0\1") + b"\0\0"
        if not kind or has_meta:
            meta = struct.pack("<BQQ", kind, 1, 5) + bytes(32)
            changes.append((families.META, prefix + Z, meta))
            wanted[families.META] += 1
        for version in (4, 5) if kind else ():
            family, row = families.HASH_DATA, prefix + struct.pack("<Q", version) + b"f" + Z
            if kind == 7:
                family = families.VECTOR_DATA
                row = struct.pack(">BI", 1, len(key)) + key + struct.pack(">QQ", 9, version)
            changes.append((family, row, bytes(24)))
            wanted[family] += has_meta and version == 5
    with open_instance(directory, Mode.CREATE) as database:
        database.write(changes, wal=False)
        database.flush()
    return wanted


@pytest.mark.parametrize("slice_bytes", [None, 1, 3000])
def test_it_finds_each_collection_among_other_keys(tmp_path, slice_bytes):
    wanted = scattered_collections(tmp_path)
    assert +live_rows(tmp_path, 9, slice_bytes) == wanted


def test_an_unreadable_meta_row_is_not_taken_for_an_absent_one(tmp_path, monkeypatch):
    scattered_collections(tmp_path)
    with open_instance(tmp_path, Mode.READ_ONLY) as database:
        (table,) = verification.tables_by_family(database)[families.META]
    with (tmp_path / table.file_name).open("r+b") as file:
        file.seek(table.size // 3)
        file.write(b"damage")
    cut = verification.ranges_of_each

    def only_vectors(*arguments):
        return [task for task in cut(*arguments) if task[1].family == families.VECTOR_DATA]

    monkeypatch.setattr(verification, "ranges_of_each", only_vectors)
    with pytest.raises(RocksError, match="checksum"):
        live_rows(tmp_path, 9)
