"""Batches are topped up only where that helps, within the budget, and unseen by users."""

import time
from pathlib import Path

import psutil
import pytest

from kiwi_sandbox.tools import stand_in_engine
from tests.support.engines import real_kiwi
from tests.support.routing import RoutedStore, Wire, until


def writes(store):
    """System calls, of which each filler takes one."""
    lines = Path(f"/proc/{store.router.process.pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["syscw"])


def top_ups(store, wire, requests):
    before = writes(store)
    for _ in range(requests):
        assert wire.ask("GET", "bar") == b"$-1\r\n"
    return (writes(store) - before) // 99


@pytest.fixture
def budget(store, wire, monkeypatch):
    """Sets it, once the router has found the engine's wait."""
    until(lambda: top_ups(store, wire, 1))

    def give(cores):
        monkeypatch.setattr(store, "latency_cpu", cores)
        store.route()

    return give


@real_kiwi
def test_a_lone_request_is_topped_up_and_only_it_is_counted(store, wire, budget):
    budget(100)
    before = store.control.statistics()["get"]
    assert 15 <= top_ups(store, wire, 20) <= 21
    counted = store.control.statistics()
    assert sum(counted["get"].calls_by_latency) - sum(before.calls_by_latency) == 20
    assert store.control.status().requests_in_flight == 0


@real_kiwi
def test_no_budget_and_no_request_each_spend_nothing(store, wire, budget):
    before = writes(store)
    time.sleep(0.3)
    assert writes(store) - before < 20
    budget(0)
    assert top_ups(store, wire, 20) == 0


@real_kiwi
def test_a_small_budget_tops_up_few(store, wire, budget):
    budget(0.005)
    assert top_ups(store, wire, 40) < 10
    budget(100)  # and the debt of the small one is forgotten
    assert top_ups(store, wire, 10) >= 5


def test_an_engine_with_no_wait_gets_no_spare_connections(tmp_path):
    with RoutedStore(tmp_path, 1, engine=stand_in_engine()) as store, Wire(store.address) as wire:
        assert top_ups(store, wire, 30) == 0
        assert len(psutil.Process(store.router.process.pid).net_connections()) < 10


def test_a_plain_request_that_finds_no_connection_to_a_hung_engine_is_not_run(
    store, connect, frozen, settled
):
    store.restart(0)
    store.route(engine_connections=1, wait_seconds=0.5)
    first, second = connect(), connect()
    first.ask("GET", "bar")
    with frozen(0):
        first.send(("GET", "bar"))
        settled(requests_in_flight=1)
        assert second.ask("SET", "{bar}other", "1").startswith(b"-TRYAGAIN")
    assert (first.read(), second.ask("GET", "{bar}other")) == (b"$-1\r\n", b"$-1\r\n")
