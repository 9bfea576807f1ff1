"""A copy takes no more disk than its source, and compresses only where Kiwi did."""

import ctypes

import pytest

from kiwi_model.topology.model import Topology
from kiwi_sidecar.formats import families
from kiwi_sidecar.formats.tables import read_properties
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native import call, checked
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.resources import make_plan
from kiwi_sidecar.volume.store import read_state
from tests.support.resharding import request_for, reshard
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


@pytest.mark.parametrize("version", [5, 6, 7])
@pytest.mark.parametrize("codec", ["kNoCompression", "kLZ4Compression", "kZSTD"])
def test_no_compressed_table_is_taken_for_a_plain_one(tmp_path, version, codec):
    settings, path = call("options_create"), tmp_path / "table.sst"
    text = f"compression={codec};block_based_table_factory={{format_version={version}}}"
    checked("get_options_from_string", call("options_create"), text.encode(), settings)
    writer = call("sstfilewriter_create", call("envoptions_create"), settings)
    checked("sstfilewriter_open", writer, bytes(path))
    checked("sstfilewriter_put", writer, b"key", 3, VALUE, len(VALUE))
    checked("sstfilewriter_finish", writer)
    found = read_properties(path)
    assert found is None if version == 5 else found.is_compressed == (codec != "kNoCompression")


def test_the_plan_counts_the_indexes_that_rocksdb_will_hold(tmp_path):
    init(tmp_path, Topology(db_instance_num=1))
    before = make_plan(tmp_path, read_state(tmp_path), request_for(2)).memory_bytes_needed
    keys = (rows.meta_key(b"long" * 250 + b"%d" % n) for n in range(KEYS))
    with open_instance(data_dir(tmp_path) / "0", Mode.READ_WRITE) as database:
        database.write(((families.META, key, VALUE) for key in keys), wal=False)
        database.flush()
    with open_instance(data_dir(tmp_path) / "0", Mode.READ_ONLY) as database:
        name = b"rocksdb.estimate-table-readers-mem"
        held = int(ctypes.string_at(call("property_value", database.handle, name)))
    after = make_plan(tmp_path, read_state(tmp_path), request_for(2)).memory_bytes_needed
    assert 0.9 * held < after - before < 1.1 * held
