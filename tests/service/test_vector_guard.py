"""No engine starts with a compaction of its vector sets due. Kiwi's own log is the witness."""

import random
import re
import shutil
import threading
import time

import pytest

from kiwi_sidecar import jobs
from kiwi_sidecar.formats.compaction_rules import CompactionRules
from kiwi_sidecar.formats.families import VECTOR_DATA
from kiwi_sidecar.formats.files import append_record, records_backward
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.maintenance.due_compactions import may_be_due
from kiwi_sidecar.native import call
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS
from kiwi_sidecar.processes.vector_guard import protect_vectors
from kiwi_sidecar.volume.store import read_state
from tests.service.pod import ask
from tests.support.engines import real_kiwi, serve
from tests.support.resharding import reshard
from tests.support.serving import serving, wait_until
from tests.support.volumes import adopted, assert_holds, data_dir

pytestmark = real_kiwi


def with_vector_tables(directory, added, *, in_wal=True):
    """With `in_wal` it leaves a vector row there too, of which recovery makes one more table."""
    store = adopted("kiwi-1-killed", directory)
    instance = data_dir(store.volume) / "0"
    with Database(instance, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        # The fixture's own tables grow old, which would make a compaction due by itself.
        call("compact_range_cf", database.handle, database.family_handles[VECTOR_DATA], 0, 0, 0, 0)
        row = (VECTOR_DATA, *next(database.rows(VECTOR_DATA)))
        for _ in range(added):
            database.write([row])
            database.flush()
        if in_wal:
            database.write([row])
    if not in_wal:
        assert not any(wal.stat().st_size for wal in instance.glob("*.log"))
    return store, instance


def vector_compactions(instance):
    lines = (instance / "LOG").read_text().splitlines()
    return sum("compaction_started" in line and "vector_data_cf" in line for line in lines)


def vector_tables(instance):
    return list(read_manifest(instance).families[VECTOR_DATA].tables.values())


def settle(instance, settings):
    protect_vectors([instance], settings, threading.Event())


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def age_vector_tables(instance, days):
    """Rewrites their times in the MANIFEST, where RocksDB reads them."""
    times = range(int(time.time()) - 600, int(time.time()) + 1)  # since the test made them
    pattern = b"|".join(re.escape(b"\5" + varint(at)) for at in times)  # after the length
    then = b"\5" + varint(int(time.time()) - days * 86400)
    manifest, content = instance / read_manifest(instance).file_name, bytearray()
    for record in reversed(list(records_backward(manifest))):
        append_record(content, re.sub(pattern, lambda _: then, record))
    manifest.write_bytes(content)


@pytest.mark.parametrize(("added", "is_due"), [(2, False), (3, True)])
def test_our_rocksdb_compacts_when_plain_kiwi_would(added, is_due, tmp_path):
    _, instance = with_vector_tables(tmp_path, added)
    copy = shutil.copytree(instance, tmp_path / "copy")
    with serve(instance.parent):
        time.sleep(0.5)
    assert vector_compactions(instance) == is_due
    settle(copy, {})
    assert sum(table.level == 0 for table in vector_tables(copy)) == (0 if is_due else added + 1)


@pytest.mark.parametrize(
    ("added", "settings"),
    [
        (4, {}),
        pytest.param(
            1, {"rocksdb-level0-file-num-compaction-trigger": "1"}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_full_level_zero_is_compacted_first(added, settings, tmp_path):
    _, instance = with_vector_tables(tmp_path, added, in_wal=False)
    assert_only_unsettled_kiwi_compacts(instance, settings)


@pytest.mark.parametrize(
    ("added", "settings"),
    [
        (3, {}),
        (0, {"rocksdb-level0-file-num-compaction-trigger": "1"}),
        (3, {"rocksdb-level-compaction-dynamic-level-bytes": "no"}),
    ],
)
def test_the_sidecar_compacts_them_before_the_start(added, settings, tmp_path):
    store, instance = with_vector_tables(tmp_path, added)
    with serving(store.volume, 1, settings=settings) as service:
        time.sleep(0.5)
        assert vector_compactions(instance) == 0
        service.stop()
    assert_holds(store.volume, store.expected)


def assert_only_unsettled_kiwi_compacts(instance, settings):
    settled = shutil.copytree(instance.parent, instance.parent.with_name("settled")) / "0"
    settle(settled, settings)
    config = "".join(f"{key}={value}\n" for key, value in settings.items())
    with serve(settled.parent, config=config), serve(instance.parent, config=config):
        wait_until(lambda: vector_compactions(instance), "Kiwi's own compaction")
    assert vector_compactions(settled) == 0


@pytest.mark.parametrize("open_files", ["10000", pytest.param("-1", marks=pytest.mark.slow)])
def test_a_small_table_of_many_deletions_is_compacted_first(open_files, tmp_path):
    """RocksDB weighs each deletion by the size of the values, here of 4,096 dimensions."""
    _, instance = with_vector_tables(tmp_path, 0)
    with Database(instance, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        key, noise = next(database.rows(VECTOR_DATA))[0], random.Random(1).randbytes
        database.write([(VECTOR_DATA, key + b"%05d" % n, noise(16_384)) for n in range(400)])
        call("compact_range_cf", database.handle, database.family_handles[VECTOR_DATA], 0, 0, 0, 0)
        database.write([(VECTOR_DATA, key + b"%05d" % n, None) for n in range(40_000)])
        database.flush()
    assert not any(wal.stat().st_size for wal in instance.glob("*.log"))
    assert_only_unsettled_kiwi_compacts(instance, {"rocksdb-max-open-files": open_files})


@pytest.mark.parametrize(
    ("periodic", "days", "added"),
    [
        (0, 31, 0),
        pytest.param(86400, 2, 0, marks=pytest.mark.slow),
        pytest.param(2**63 - 1, 31, 1, marks=pytest.mark.slow),  # level 0 has a limit of its own
    ],
)
def test_old_tables_are_compacted_first(periodic, days, added, tmp_path):
    _, instance = with_vector_tables(tmp_path, added, in_wal=False)
    assert not may_be_due(instance, CompactionRules.of({"rocksdb-periodic-second": str(periodic)}))
    age_vector_tables(instance, days)
    assert_only_unsettled_kiwi_compacts(instance, {"rocksdb-periodic-second": str(periodic)})


@pytest.mark.slow
@pytest.mark.parametrize("routing", ["Kiwi", "Redis"])
def test_a_reshard_leaves_nothing_to_compact_in_its_pause(routing, tmp_path):
    store, _ = with_vector_tables(tmp_path, 0)
    reshard(store.volume, 2, routing=routing)
    for count in (3, 2):
        reshard(store.volume, count, routing=routing)
        for instance in read_state(store.volume).layout.instances:
            rules = CompactionRules(level_zero_trigger=1)
            assert not may_be_due(store.volume / instance.path, rules)


def test_a_store_without_vector_sets_starts_no_child(routed, monkeypatch):
    instance = routed / read_state(routed).layout.instances[0].path
    with serve(instance.parent) as address:
        ask(address, "SET", "k", "v")
    calls = []
    monkeypatch.setattr(jobs, "run", lambda *arguments, **_: calls.append(arguments))
    settle(instance, {})
    assert calls == []
