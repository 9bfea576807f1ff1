"""No engine starts with a compaction of its vector sets due. Kiwi's own log is the witness."""

import random
import time

import pytest

from kiwi_sidecar.kiwi.families import VECTOR_DATA
from kiwi_sidecar.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS
from kiwi_sidecar.kiwi.vector_risk import CompactionRules, is_at_risk
from kiwi_sidecar.rocks.database import Database, Mode
from kiwi_sidecar.rocks.library import call
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import real_kiwi, serve
from tests.support.resharding import reshard
from tests.support.serving import serving, wait_until
from tests.support.volumes import adopted, assert_holds, data_dir

pytestmark = real_kiwi


def with_vector_tables(directory, added):
    """Leaves a vector row in the WAL too, of which recovery makes one more table."""
    store = adopted("kiwi-1-killed", directory)
    instance = data_dir(store.volume) / "0"
    with Database(instance, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        # The fixture's own tables grow old, which would make a compaction due by itself.
        call("compact_range_cf", database.handle, database.family_handles[VECTOR_DATA], 0, 0, 0, 0)
        row = (VECTOR_DATA, *next(database.rows(VECTOR_DATA)))
        for _ in range(added):
            database.write([row])
            database.flush()
        database.write([row])
    return store, instance


def vector_compactions(instance):
    lines = (instance / "LOG").read_text().splitlines()
    return sum("compaction_started" in line and "vector_data_cf" in line for line in lines)


@pytest.mark.parametrize(("added", "is_due"), [(2, False), (3, True)])
def test_the_judgement_agrees_with_plain_kiwi(added, is_due, tmp_path):
    _, instance = with_vector_tables(tmp_path, added)
    assert is_at_risk(instance, CompactionRules()) is is_due
    with serve(instance.parent):
        time.sleep(0.5)
    assert vector_compactions(instance) == is_due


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


def test_a_small_table_of_many_deletions_is_a_risk(tmp_path):
    """RocksDB weighs each deletion by the size of the values, here of 4,096 dimensions."""
    _, instance = with_vector_tables(tmp_path, 0)
    with Database(instance, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        key, noise = next(database.rows(VECTOR_DATA))[0], random.Random(1).randbytes
        database.write([(VECTOR_DATA, key + b"%05d" % n, noise(16_384)) for n in range(400)])
        call("compact_range_cf", database.handle, database.family_handles[VECTOR_DATA], 0, 0, 0, 0)
        database.write([(VECTOR_DATA, key + b"%05d" % n, None) for n in range(40_000)])
        database.flush()
    judgement = is_at_risk(instance, CompactionRules())
    with serve(instance.parent):
        wait_until(lambda: vector_compactions(instance), "Kiwi's own compaction", 10)
    assert judgement


def test_an_old_table_is_a_risk(tmp_path):
    _, instance = with_vector_tables(tmp_path, 0)
    time.sleep(1)
    assert is_at_risk(instance, CompactionRules(periodic_seconds=1))


@pytest.mark.parametrize("routing", ["Kiwi", "Redis"])
def test_a_reshard_hands_over_nothing_that_is_at_risk(routing, tmp_path):
    store, _ = with_vector_tables(tmp_path, 0)
    reshard(store.volume, 2, routing=routing)
    for count in (3, 2):
        reshard(store.volume, count, routing=routing)
        for instance in read_state(store.volume).layout.instances:
            assert not is_at_risk(
                store.volume / instance.path, CompactionRules(level_zero_trigger=1)
            )
