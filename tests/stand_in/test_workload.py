"""The workload's model raises no false alarm, and misses no loss."""

import signal

import pytest

from kiwi_sandbox.readback import read_server
from kiwi_sidecar.formats.files import list_wals
from tests.support.engines import Server
from tests.support.workload import KINDS, Workload


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_kills_and_restarts_raise_no_alarm(engine, tmp_path, rounds):
    with Server(tmp_path, engine) as server:
        with Workload(server.address, seed=rounds) as load:
            load.wait_for_writes(100)
            load.flush_all()
            for number in [signal.SIGINT, signal.SIGKILL] * rounds:
                server.stop(number)
                server.start()
                load.wait_for_writes(400)
            server.stop(signal.SIGKILL)
        server.start()
        found = read_server(server.address)
    assert load.differences(found) == []
    assert {entry["type"] for entry in found.values()} == set(KINDS)
    assert load.longest_gap_seconds > 0

    key = next(key for key in found if ":once:" in key)
    assert load.differences(found | {key: {"key": key, "type": "none"}}) == [f"{key!a} is missing"]
    assert load.differences([*found.values(), found[key] | {"key": "x"}]) == ["'x' is extra"]


def test_a_lost_end_of_the_wal_is_noticed_although_writing_goes_on(engine, tmp_path):
    with Server(tmp_path, engine, instances=1) as server:
        with Workload(server.address, seed=1, writers=4) as load:
            load.wait_for_writes(100)
            wal = max(list_wals(tmp_path / "0").values())
            kept = wal.read_bytes()
            load.wait_for_writes(30)
            server.stop(signal.SIGKILL)
            wal.write_bytes(kept)
            server.start()
            load.wait_for_writes(200)
        problems = load.differences(read_server(server.address))
    assert any(problem.startswith("while writing: ") for problem in problems)
