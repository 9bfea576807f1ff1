"""Acknowledged writes reach the disk whatever else is wrong, and are never dropped in silence."""

import os
import signal
import time

import pytest
import redis

from kiwi_model.topology.model import Topology
from kiwi_sidecar.maintenance.accept import accept
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.volume.layout import RECOVERING
from kiwi_sidecar.volume.store import read_state
from kiwi_sidecar.volume.wal_checksums import read_checksums
from tests.service.pod import PASSWORD, ask, intent, reasons
from tests.support.disks import Disk, needs_a_disk
from tests.support.engines import HOST, Server, free_port
from tests.support.serving import Service, SidecarExited, is_listening, kill, serving, wait_until
from tests.support.volumes import dumped
from tests.volume import harm

AGE = "wal_sync_age_seconds"
SYNCS = "wal_sync_duration_seconds_count"


@pytest.fixture
def store(tmp_path):
    """Of 3 instances, with no key."""
    init(tmp_path / "store", Topology(db_instance_num=3))
    return tmp_path / "store"


def write_keys(address, password=None):
    """About 200 KiB to each instance."""
    keys = [f"k{number}" for number in range(600)]
    for start in range(0, len(keys), 20):
        pairs = [part for key in keys[start : start + 20] for part in (key, "v" * 1000)]
        assert ask(address, "MSET", *pairs, password=password) == "OK"
    return set(keys)


def flip_a_bit_early_in_a_wal(volume):
    """In place, as a disk would."""
    wal = harm.wal(volume, -1)
    with wal.open("r+b", buffering=0) as file:
        position = wal.stat().st_size // 10
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, position)[0] ^ 1]), position)
    return wal


def assert_accept_saves_all_but_a_block(volume, keys, reason):
    assert [loss.reason for loss in accept(volume)] == [reason]
    assert 0 < len(keys - {entry["key"] for entry in dumped(volume)}) < 50


@pytest.mark.slow
def test_no_write_after_a_power_cuts_hole_is_applied(tmp_path):
    """RocksDB itself passes over zeros if the next block begins with a record."""
    init(volume := tmp_path / "store", Topology(db_instance_num=1))
    (root,) = read_state(volume).layout.data_roots
    with Server(volume / root) as engine:
        ends = []
        for member in "abc":
            assert ask(engine.address, "SADD", "set", member) == 1
            wal = max((volume / root / "0").glob("*.log"))
            ends.append(wal.stat().st_size)
        engine.stop(signal.SIGKILL)
    records = wal.read_bytes()
    wal.write_bytes(records[: ends[0]].ljust(32_768, b"\0") + records[ends[1] :])
    with serving(volume, 1) as service:
        found = [ask(service.address, command, "set") for command in ("SCARD", "SMEMBERS")]
    assert found == [1, ["a"]]


def await_a_whole_sync(pod):
    before = pod.await_metrics(lambda found: AGE in found)[SYNCS]
    time.sleep(1)  # the page is reused for so long
    return pod.await_metrics(lambda found: found[SYNCS] > before + 3)


def test_a_flipped_bit_in_a_synced_wal_is_refused_and_what_follows_it_can_be_saved(store):
    with Service(store, 3) as service:
        service.start()
        keys = write_keys(service.address)
        assert service.stop() == 0
        wal = flip_a_bit_early_in_a_wal(store)
        content = wal.read_bytes()
        with pytest.raises(SidecarExited, match="WalDamaged"):
            service.start()
    assert wal.read_bytes() == content
    assert read_checksums(store)[str(wal.relative_to(store))].size == len(content)
    assert_accept_saves_all_but_a_block(store, keys, "WalDamaged")


@pytest.mark.parametrize(
    "sidecar_dies", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["ours", "taken over"]
)
def test_no_client_reaches_an_engine_that_recovered_too_little(
    pod, store, failpoints, sidecar_dies
):
    pod.env |= failpoints.environment
    pod.start_with_store(store)
    engine = pod.await_serving()
    keys = write_keys(pod.address, PASSWORD)
    if sidecar_dies:
        pod.use_engine(
            f"touch {pod.folder}/ordered; until [ -e {pod.folder}/go ]; do sleep .1; done"
        )
    failpoints.arm("engine-admitted")
    kill(engine)
    failpoints.wait("engine-admitted")
    flip_a_bit_early_in_a_wal(pod.volume)  # after the gate
    failpoints.release("engine-admitted")
    if sidecar_dies:
        wait_until((pod.folder / "ordered").exists, "the order to be obeyed")
        pod.kill_sidecar_container()
        (pod.folder / "go").touch()
        pod.start_sidecar()
    with pytest.raises(redis.RedisError):
        pod.ask("GET", "k599")
    pod.await_refusal("InstanceRolledBack")
    assert "only up to write" in pod.output
    pod.kill_sidecar_container()
    assert_accept_saves_all_but_a_block(pod.volume, keys, "InstanceRolledBack")
    assert not list((pod.volume / RECOVERING).iterdir())


def restart_while_the_gate_objects(pod):
    engine = pod.await_serving()
    pod.declare(count=5)
    kill(pod.control_process.pid)
    pod.await_warning("InstanceCountMismatch")
    assert pod.await_serving() == engine


def test_wals_are_synced_by_a_control_process_that_starts_while_the_gate_objects(pod, store):
    pod.start_with_store(store)
    restart_while_the_gate_objects(pod)
    write_keys(pod.address, PASSWORD)
    wal = harm.wal(pod.volume, -1)
    name, size = str(wal.relative_to(pod.volume)), wal.stat().st_size
    wait_until(lambda: read_checksums(pod.volume).get(name, [0])[0] == size, "a sync")
    pod.await_metrics(lambda found: found.get(AGE, 9) < 2)


@pytest.mark.slow
def test_a_failed_sync_is_reported_and_never_recorded_until_its_wal_is_gone(pod, store):
    def recorded():
        return [one.durable_sequence for one in read_state(pod.volume).layout.instances]

    pod.start_with_store(store)
    engine = pod.await_serving()
    harm.fail_one_sync(pod.volume, harm.instance(pod.volume))
    failed_at = time.time()
    pod.await_warning("WalSyncFailed")
    write_keys(pod.address, PASSWORD)
    kill(pod.control_process.pid)
    wait_until(lambda: recorded()[0] and recorded()[2], "the other instances to be recorded")
    at_least = time.time() - failed_at
    found = await_a_whole_sync(pod)
    assert found[AGE] > at_least
    assert found["warning WalSyncFailed"] == 1
    assert recorded()[1] == 0

    kill(engine)
    pod.await_serving(other_than=engine)
    pod.await_report(lambda report: reasons(report) == ["EngineCrashed"])
    pod.await_metrics(lambda found: found[AGE] < 2)
    wait_until(lambda: sum(recorded()) == 600, "the recovered writes to be recorded")


@pytest.fixture
def disk(pod, tmp_path):
    with Disk(tmp_path, 1024) as disk:
        pod.claim, pod.volume = disk.path, disk.path / pod.volume.name
        yield disk


def keys_after_a_power_cut(pod, disk):
    await_a_whole_sync(pod)
    pod.kill_sidecar_container()
    pod.run.kill_all()
    disk.cut_power()
    return {entry["key"] for entry in dumped(pod.volume)}


@needs_a_disk
@pytest.mark.slow
def test_a_power_cut_takes_nothing_old_while_the_gate_objects(pod, store, disk):
    pod.start_with_store(store)
    os.sync()
    restart_while_the_gate_objects(pod)
    keys = write_keys(pod.address, PASSWORD)
    assert keys_after_a_power_cut(pod, disk) == keys


@needs_a_disk
@pytest.mark.slow
def test_a_power_cut_takes_nothing_old_from_an_engine_that_a_switch_waits_for(pod, store, disk):
    pod.start_with_store(store)
    os.sync()
    pod.await_serving()
    unprobed = (HOST, free_port())
    edit = f"s/^port.*/port {unprobed[1]}/; /^requirepass/d"
    pod.use_engine(f"""if grep -q generations/2 "$2"; then sed -i '{edit}' "$2"; fi""")
    pod.put("intent", intent(1, 2))
    wait_until(lambda: is_listening(unprobed), "the new generation's engine")
    keys = write_keys(unprobed)
    assert pod.report().phase == "Switching"
    assert keys_after_a_power_cut(pod, disk) == keys
