import json
import signal
from contextlib import closing

import pytest

from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sidecar.formats.files import list_wals
from tests.stand_in.wire import exchange
from tests.support.engines import Server, serve
from tests.support.fixtures import read_expected, unpack


@pytest.mark.parametrize("name", ["kiwi-3", "kiwi-1-killed", "upgraded-3"])
def test_data_that_kiwi_wrote_is_served(engine, tmp_path, name):
    fixture = unpack(name, tmp_path)
    with serve(fixture / "data", engine) as address:
        assert differences(read_expected(fixture / "expected.jsonl"), read_server(address)) == []


def test_writes_outlive_each_signal_in_the_wal_alone(engine, tmp_path):
    statuses = {signal.SIGINT: 0, signal.SIGTERM: -signal.SIGTERM}
    with Server(tmp_path, engine, instances=1) as server:
        for number, status in statuses.items():
            tables = set(tmp_path.glob("0/*.sst"))
            exchange(server.address, [("RPUSH", "signals", number.name)])
            assert server.stop(number) == status
            assert set(tmp_path.glob("0/*.sst")) == tables
            wals = list_wals(tmp_path / "0").values()
            assert any(number.name.encode() in wal.read_bytes() for wal in wals)
            server.start()
        assert read_server(server.address)["signals"]["value"] == ["SIGINT", "SIGTERM"]


def test_each_new_vector_set_advances_the_generation_on_disk(engine, tmp_path):
    def add(key, element):
        client.ask("VADD", key, "VALUES", 1, 1, element, "NOQUANT")
        return json.loads((tmp_path / "0/__kiwi_storage_manifest").read_text())["next_generation"]

    with serve(tmp_path, engine, instances=1) as address, closing(Client(address)) as client:
        assert [add("a", "old"), add("a", "other"), add("b", "old")] == [2, 2, 3]
        client.ask("DEL", "a")
        assert add("a", "new") == 4
        assert list(client.read("a")["value"]) == ["new"]


def test_a_small_write_buffer_turns_wals_into_tables(engine, tmp_path):
    config = "rocksdb-write-buffer-size 65536\n"
    with serve(tmp_path, engine, instances=1, config=config) as address:
        exchange(address, [("SET", number, "x" * 60_000) for number in range(20)])
        assert list(tmp_path.glob("0/*.sst"))
