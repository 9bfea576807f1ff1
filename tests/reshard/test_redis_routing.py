"""Reshards to, within and from Redis routing, judged by each instance's own engine."""

import contextlib
import json

import pytest

from kiwi_model.reshard.request import SlotRange
from kiwi_model.topology.hashing import redis_slot
from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sidecar.formats import families
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import serve
from tests.support.fixtures import FIXTURES
from tests.support.resharding import reshard
from tests.support.volumes import assert_holds


def served(volume):
    """What the engines hold. Under Redis routing each must hold only keys of its own slots."""
    state, found = read_state(volume), []
    gate.check(volume, state, topologies=[state.topology], accept_former=False)
    owner_of = state.layout.placement.owner_lookup()
    for number, root in enumerate(state.layout.data_roots):
        with serve(volume / root) as address:
            keys = read_server(address)
        if state.topology.routing == "Redis":
            assert {owner_of(key.encode("latin-1")) for key in keys} <= {number}
        found += keys.values()
    return found


def finish(volume, count, routing="Redis", **terms):
    outcome = reshard(volume, count, routing=routing, **terms)
    assert (outcome.result, outcome.cause) == ("Finished", None)
    return outcome


@pytest.mark.parametrize("family", range(7))
def test_a_rows_slot_is_valkeys(family):
    for line in (FIXTURES / "redis-slots.jsonl").read_text().splitlines():
        key, slot = json.loads(line)["key"].encode("latin-1"), json.loads(line)["slot"]
        row = rows.data_prefix(family, key, version=1, incarnation=2) + b"{member}" + bytes(16)
        row = rows.meta_key(key) if family == families.META else row
        assert rows.slot_of_row(family, row, len(row), 16384) == slot


@pytest.mark.slow
def test_every_key_survives_the_way_there_and_back(store):
    for count, routing in ((3, "Redis"), (4, "Redis"), (7, "Redis"), (2, "Redis"), (3, "Kiwi")):
        finish(store.volume, count, routing)
        manifest = read_state(store.volume).layout.placement.manifest
        versions = (manifest.slot_hash_version, manifest.hashtag_rule_version)
        assert versions == ((2, 1) if routing == "Redis" else (1, 0))
        assert_holds(store.volume, store.expected)
        assert differences(store.expected, served(store.volume)) == []


@pytest.mark.slow
def test_a_move_links_its_instances_tables_and_leaves_the_others_alone(store):
    finish(store.volume, 4)
    before = read_state(store.volume).layout.instances
    tables = read_manifest(store.volume / before[0].path).families[families.META].tables.values()
    inodes = {
        one.file_name: (store.volume / before[0].path / one.file_name).stat().st_ino
        for one in tables
    }
    finish(store.volume, 4, slots=[SlotRange(first=0, last=999, instance=2)])
    after = read_state(store.volume).layout.instances
    assert [old == new for old, new in zip(before, after, strict=True)] == [0, 1, 0, 1]
    assert inodes
    assert inodes == {name: (store.volume / after[0].path / name).stat().st_ino for name in inodes}
    assert after[0].rocksdb_id != before[0].rocksdb_id


VECTOR = ("VALUES", 2, 3, 4)
FILL_AND_REMOVE = {
    "string": ([("SET", "x")], ("DEL",)),
    "hash": ([("HSET", "gone", 1), ("HSET", "kept", 2)], ("HDEL", "gone")),
    "set": ([("SADD", "gone", "kept")], ("SREM", "gone")),
    "list": ([("RPUSH", "kept", "gone")], ("RPOP",)),
    "zset": ([("ZADD", 1, "gone", 2, "kept")], ("ZREM", "gone")),
    "vectorset": (
        [("VADD", *VECTOR, "gone", "NOQUANT"), ("VADD", *VECTOR, "kept", "NOQUANT")],
        ("VREM", "gone"),
    ),
}


@pytest.mark.slow
def test_what_is_deleted_while_a_slot_is_away_stays_deleted(flushed_store):
    volume, slot = flushed_store.volume, redis_slot(b"tag")

    def move_to(instance):
        finish(volume, 2, slots=[SlotRange(first=slot, last=slot, instance=instance)])

    @contextlib.contextmanager
    def client_of(instance):
        root = volume / read_state(volume).layout.data_roots[instance]
        with serve(root) as address, contextlib.closing(Client(address)) as client:
            yield client

    move_to(0)
    with client_of(0) as client:
        for kind, (commands, _) in FILL_AND_REMOVE.items():
            for name, *arguments in commands:
                client.ask(name, f"{{tag}}{kind}", *arguments)
    with client_of(0):  # a start puts them in tables, which the successor then inherits
        pass
    move_to(1)
    with client_of(1) as client:
        for kind, (_, (name, *arguments)) in FILL_AND_REMOVE.items():
            client.ask(name, f"{{tag}}{kind}", *arguments)
    move_to(0)

    with client_of(0) as client:
        found = {kind: client.read(f"{{tag}}{kind}").get("value") for kind in FILL_AND_REMOVE}
    assert list(found.pop("vectorset")) == ["kept"]
    assert found == {
        "string": None,
        "hash": {"kept": "2"},
        "set": ["kept"],
        "list": ["kept"],
        "zset": [["kept", 2]],
    }


@pytest.mark.slow
def test_a_successor_is_handed_over_with_few_tables_in_level_zero(flushed_store):
    volume = flushed_store.volume
    finish(volume, 2)
    path = volume / read_state(volume).layout.instances[0].path
    with Database(path, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        row = next(database.rows(families.META))
        for _ in range(19):
            database.write([(families.META, *row)])
            database.flush()
    finish(volume, 3)
    tables = read_manifest(volume / read_state(volume).layout.instances[0].path).families[0].tables
    assert 0 < sum(table.level == 0 for table in tables.values()) < 16
    assert differences(flushed_store.expected, served(volume)) == []
