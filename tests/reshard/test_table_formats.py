"""A copy takes no more disk than its source, and compresses only where Kiwi did."""

import pytest

from kiwi_sidecar.kiwi import families, rows
from kiwi_sidecar.kiwi.instance import open_instance
from kiwi_sidecar.rocks.database import Mode
from kiwi_sidecar.rocks.library import call
from kiwi_sidecar.rocks.properties import read_properties
from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.volume.create import init
from tests.support.resharding import reshard
from tests.support.volumes import data_dir

KEYS, VALUE = 2000, b"\0" + b"compressible " * 100 + bytes(32)


def table_bytes(volume):
    return sum(table.stat().st_size for table in data_dir(volume).glob("*/*.sst"))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_new_tables_are_compressed_if_the_old_were(tmp_path, is_compressed):
    init(tmp_path, Topology(db_instance_num=1))
    with open_instance(data_dir(tmp_path) / "0", Mode.READ_WRITE) as database:
        for _ in range(2):  # or else a compaction would only move the table
            database.write((families.META, rows.meta_key(b"%d" % n), VALUE) for n in range(KEYS))
            if is_compressed:
                database.flush()
        database.flush()
        if is_compressed:
            call("compact_range", database.handle, 0, 0, 0, 0)
    before = table_bytes(tmp_path)
    assert (before < KEYS * len(VALUE) / 2) == is_compressed
    reshard(tmp_path, 3)
    assert 0.8 * before < table_bytes(tmp_path) < 1.2 * before


def test_a_table_tells_its_entries_and_a_damaged_one_nothing(tmp_path):
    with open_instance(tmp_path, Mode.CREATE) as database:
        database.write((0, b"%d" % n, None if n % 3 else b"value") for n in range(300))
        database.flush()
    (table,) = tmp_path.glob("*.sst")
    found, content = read_properties(table), table.read_bytes()
    assert (found.entries, found.deletions) == (300, 200)
    for damaged in b"", content[:-1], content[-60:], bytes(len(content) - 53) + content[-53:]:
        table.write_bytes(damaged)
        assert read_properties(table) is None
