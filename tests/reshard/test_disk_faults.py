"""Power cuts and full disks, on a real file system."""

import contextlib
import itertools
import os
import threading
import time

import pytest
import redis

from kiwi_sandbox.readback import Client, read_server
from kiwi_sidecar import durable
from tests.support import moments
from tests.support.disks import Disk, needs_a_disk
from tests.support.trial import Trial
from tests.support.workload import Workload

pytestmark = [pytest.mark.slow, needs_a_disk]


@pytest.fixture
def disk(tmp_path):
    with Disk(tmp_path) as disk:
        yield disk


@contextlib.contextmanager
def counting(address):
    """Writes `count:0`, `count:1` and so on. Yields the time of each acknowledgement."""
    times, stopping = [], threading.Event()

    def write():
        with contextlib.closing(Client(address)) as client:
            while not stopping.is_set():
                try:
                    client.ask("SET", f"count:{len(times)}", "x")
                    times.append(time.monotonic())
                except redis.RedisError:
                    client.close()
                    time.sleep(0.01)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield times
    finally:
        stopping.set()
        thread.join()


def take_counts(found):
    keys = [key for key in found if key.startswith("count:")]
    return {int(found.pop(key)["key"].removeprefix("count:")) for key in keys}


@pytest.mark.parametrize(
    ("routing", "moment"),
    [
        (routing, moment)
        for routing in moments.ROUTINGS
        for moment in moments.of_every_reshard(routing) + moments.OF_A_REPAIR
    ],
)
def test_a_power_cut_takes_only_what_kiwi_alone_could_lose(routing, moment, disk, failpoints):
    volume, expected = moments.store_for(moment, disk.path, routing)
    with Trial(volume, expected, failpoints) as trial:
        with counting(trial.address) as acknowledged:
            with Workload(trial.address, seed=1, existing=expected) as load:
                load.wait_for_writes(30)
                moments.bring_to(trial, moment)
            # The modelled writes must all survive, so make Kiwi's own WALs as durable as they
            # would be after some seconds. Counting goes on, unsynced.
            before, synced_at = trial.state, time.monotonic()
            for wal in (
                w for one in before.layout.instances for w in volume.glob(f"{one.path}/*.log")
            ):
                with contextlib.suppress(FileNotFoundError):
                    durable.sync(wal)
                    durable.sync(wal.parent)
            time.sleep(0.2)
            trial.kill("all")
            trial.kill_launcher()
        disk.cut_power()
        failpoints.release_all()
        trial.start()
        assert trial.await_end().result == "Finished"
        found = read_server(trial.address)

    survivors = take_counts(found)
    assert load.differences(found) == []
    assert {n for n, at in enumerate(acknowledged) if at < synced_at} <= survivors
    owner_of = before.layout.placement.owner_lookup()
    for instance in range(before.topology.db_instance_num):  # each keeps a prefix of its history
        history = [n for n in range(len(acknowledged)) if owner_of(b"count:%d" % n) == instance]
        kept = [n for n in history if n in survivors]
        assert kept == history[: len(kept)]


def test_a_power_cut_takes_about_a_second_of_writes_at_most(disk, failpoints):
    volume, expected = moments.store_for("", disk.path)
    with Trial(volume, expected, failpoints, settings={}) as trial:
        with counting(trial.address) as acknowledged:
            recorded = trial.state.layout.instances[0].durable_sequence
            time.sleep(4.5)
            trial.kill("all")
            trial.kill_launcher()
        disk.cut_power()
        trial.start()
        survivors = take_counts(read_server(trial.address))
        assert trial.state.layout.instances[0].durable_sequence > recorded
    assert {n for n, at in enumerate(acknowledged) if at < acknowledged[-1] - 2} <= survivors


def test_the_simulated_cut_drops_what_was_not_synced(disk):
    for name in ("synced", "unsynced"):
        (disk.path / name).touch()
    os.sync()
    for name in ("synced", "unsynced"):
        (disk.path / name).write_text("new")
        if name == "synced":
            durable.sync(disk.path / name)
    disk.cut_power()
    assert [(disk.path / name).read_text() for name in ("synced", "unsynced")] == ["new", ""]


FILLS = (
    "plan-recorded",
    "entered-Copying",
    "range-recorded",
    "entered-CatchingUp",
    "verified",
    "entered-Switching",
    "drained",
    "generation-sealed",
    "commit-prepared",
    "commit-confirmed",
    "commit-fenced",
    "entered-Cleaning",
)


@pytest.mark.parametrize(("moment", "leaving"), list(itertools.product(FILLS, (0, 8 << 20))))
def test_a_disk_that_fills_leaves_the_store_serving(moment, leaving, routing, disk, failpoints):
    """With some room left the writers go on. With none, Kiwi alone would refuse them."""
    with Trial(*moments.store_for(moment, disk.path, routing), failpoints) as trial:
        with trial.writers() if leaving else contextlib.nullcontext():
            moments.bring_to(trial, moment)
            disk.fill(leaving)
            failpoints.release_all()
            outcome = trial.await_end()
        if outcome.result == "Failed":
            assert outcome.cause.reason == "NotEnoughSpace" or "No space" in outcome.cause.found
            assert trial.state.topology.db_instance_num == 1
        else:
            assert FILLS.index(moment) >= FILLS.index("entered-Switching")
        disk.free_up()
        with trial.writers():
            trial.ask(3)
        assert trial.state.topology.db_instance_num == 3
