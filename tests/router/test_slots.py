import json
import random
import subprocess

import pytest
import redis

from kiwi_model.topology.hashing import redis_slot
from tests.support.engines import HOST, free_port
from tests.support.fixtures import FIXTURES
from tests.support.routing import until, valkey


def slots_by(client, keys):
    with client.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.execute_command("CLUSTER", "KEYSLOT", key)
        return pipeline.execute()


@pytest.fixture
def live_valkey(tmp_path):
    port = free_port()
    options = f"--bind {HOST} --port {port} --cluster-enabled yes --cluster-port {free_port()}"
    command = [valkey("valkey-server"), *options.split(), "--unixsocket", "socket"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        try:
            until((tmp_path / "socket").exists)
            with redis.Redis(HOST, port) as client:
                yield client
        finally:
            process.kill()


def test_every_recorded_slot_matches(store):
    lines = list(map(json.loads, (FIXTURES / "redis-slots.jsonl").read_text().splitlines()))
    keys = [line["key"].encode("latin-1") for line in lines]
    slots = [line["slot"] for line in lines]
    assert list(map(redis_slot, keys)) == slots
    with redis.Redis(*store.address) as client:
        assert slots_by(client, keys) == slots


def test_random_keys_get_the_slots_of_a_live_valkey(store, live_valkey):
    chance = random.Random(7)
    alphabet = b"{}" * 40 + bytes(range(256))
    keys = [bytes(chance.choices(alphabet, k=chance.randrange(24))) for _ in range(5000)]
    with redis.Redis(*store.address) as client:
        assert slots_by(client, keys) == slots_by(live_valkey, keys)


@pytest.mark.parametrize(
    ("key", "instance"), [("bar", 0), ("{bar}foo", 0), ("c", 1), ("foo", 2), ("x{foo}{bar}", 2)]
)
def test_a_key_is_stored_only_by_the_owner_of_its_slot(store, wire, key, instance):
    wire.ask("SET", key, "v")
    found = [store.ask_engine(number, "EXISTS", key) == b":1\r\n" for number in range(3)]
    assert found == [number == instance for number in range(3)]
