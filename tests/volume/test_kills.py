"""The gate against a real engine's files, caught at random moments."""

import random
import signal
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest
import redis

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sandbox.readback import Client
from kiwi_sidecar.formats.files import list_wals
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.formats.wals import span_of
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume.records import Recorder, last_sequence
from kiwi_sidecar.volume.store import Store
from tests.support.engines import Server
from tests.support.volumes import data_dir
from tests.volume.harm import instance, pass_gate, sync_and_record

# Flushes and compactions all the time, with each column family at a different point.
RESTLESS = "rocksdb-write-buffer-size=65536\nrocksdb-level0-file-num-compaction-trigger=2\n"


def write(address, seed):
    chance = random.Random(seed)
    with suppress(redis.ConnectionError), closing(Client(address)) as client:
        while True:
            number, value = chance.randrange(50), "v" * chance.choice([10, 3000, 40_000])
            commands = [
                ("MSET", *[part for n in range(4) for part in (f"s{number + n}", value)]),
                ("HSET", f"h{number}", chance.randrange(20), value),
                ("SADD", f"e{number}", value),
                ("ZADD", f"z{number}", chance.random(), value),
                ("PSETEX", f"t{number}", 1, value),
                ("DEL", f"{chance.choice('shez')}{number}"),
            ]
            client.ask(*chance.choice(commands))


@contextmanager
def writing_until_killed(server, seed):
    writers = [threading.Thread(target=write, args=(server.address, seed + n)) for n in range(8)]
    for writer in writers:
        writer.start()
    try:
        yield
    finally:
        server.stop(signal.SIGKILL)
        for writer in writers:
            writer.join()


def assert_each_wal_would_be_missed(volume):
    oldest = read_manifest(instance(volume)).first_needed_log
    for number, wal in list_wals(instance(volume)).items():
        if number >= oldest and (span := span_of(wal)) and span.first <= span.last:
            aside = wal.rename(volume / "aside")
            with pytest.raises(Refusal, match=r"WalMissing|InstanceRolledBack"):
                pass_gate(volume, 2)
            aside.rename(wal)


@pytest.mark.parametrize(
    "kills", [4, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_an_engine_killed_under_writes_is_never_refused(tmp_path, kills):
    init(tmp_path, Topology(db_instance_num=2))
    chance = random.Random(5)
    with Server(data_dir(tmp_path), config=RESTLESS) as server, Store.open(tmp_path) as store:
        recorder = Recorder(store)
        for kill in range(kills):
            with writing_until_killed(server, seed=kill * 8):
                deadline = time.monotonic() + chance.uniform(0.05, 0.6)
                while time.monotonic() < deadline:
                    sync_and_record(tmp_path, recorder)
                    assert pass_gate(tmp_path, 2, serving=True) == ()
                    time.sleep(0.03)
            assert pass_gate(tmp_path, 2) == ()
            sync_and_record(tmp_path, recorder)
            with open_instance(instance(tmp_path), Mode.READ_ONLY) as database:
                assert last_sequence(instance(tmp_path)) == database.latest_sequence
                assert store.state.layout.instances[1].durable_sequence == database.latest_sequence
            assert_each_wal_would_be_missed(tmp_path)
            if kill % 3 == 0:  # once more, during recovery
                server.launch()
                time.sleep(chance.uniform(0, 0.15))
                server.stop(signal.SIGKILL)
                assert pass_gate(tmp_path, 2) == ()
            server.start()
        assert store.state.layout.instances[1].durable_sequence > 0
