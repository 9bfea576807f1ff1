"""What the sidecar does about a real disk, with no engine on it."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from kiwi_model.state import Phase, Reshard
from kiwi_model.topology.model import Topology
from kiwi_sidecar.control.space import SpaceKeeper
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.volume.reserve import Needs
from kiwi_sidecar.volume.store import read_state
from tests.support.disks import Disk, needs_a_disk
from tests.support.serving import wait_until

MIB = 1 << 20


@contextmanager
def keeping(volume, **changes):
    state, closing = read_state(volume).model_copy(update=changes), threading.Event()
    running = {volume: SimpleNamespace(settings={})}
    processes = SimpleNamespace(running=running, engines={}, engines_serve=True)
    keeper = SpaceKeeper(volume, processes, lambda: state, closing)
    thread = threading.Thread(target=keeper.run)
    thread.start()
    try:
        yield keeper
    finally:
        closing.set()
        thread.join()


def reserved(volume):
    return sum(file.stat().st_size for file in volume.glob("work/reserve-*"))


@needs_a_disk
def test_a_volume_that_goes_read_only_is_reported(tmp_path):
    with Disk(tmp_path, 128) as disk:
        init(volume := disk.path / "volume", Topology(db_instance_num=1))
        subprocess.run(["mount", "-o", "remount,ro", disk.path], check=True)
        with keeping(volume) as keeper:
            wait_until(lambda: keeper.warnings, "a warning")
            (warning,) = keeper.warnings
            assert warning.reason == "WritesFailing" and "Read-only file system" in warning.found
            subprocess.run(["mount", "-o", "remount,rw", disk.path], check=True)
            wait_until(lambda: not keeper.warnings, "no warning")


@needs_a_disk
def test_a_nearly_full_volume_is_reported_until_it_has_ample_room(tmp_path):
    with Disk(tmp_path, 1024) as disk:
        init(volume := disk.path / "volume", Topology(db_instance_num=1))
        with keeping(volume, reshard=Reshard.model_construct(phase=Phase.COPYING)) as keeper:

            def leave(share):
                _, used, free = shutil.disk_usage(volume)
                filler = disk.path / "filler"
                size = filler.stat().st_size if filler.exists() else 0
                size += int(free - share * (used + free))
                subprocess.run(["fallocate", "-l", str(size), filler], check=True)
                os.truncate(filler, size)

            leave(0.09)
            wait_until(lambda: keeper.warnings, "a warning")
            leave(0.12)
            time.sleep(0.6)
            assert [warning.reason for warning in keeper.warnings] == ["DiskNearlyFull"]
            leave(0.16)
            wait_until(lambda: not keeper.warnings, "no warning")


@needs_a_disk
@pytest.mark.parametrize(("phase", "is_made"), [(Phase.PREPARING, True), (Phase.COPYING, False)])
def test_a_reshard_that_only_waits_does_not_hold_back_the_reserve(tmp_path, phase, is_made):
    with Disk(tmp_path, 128) as disk:
        init(volume := disk.path / "volume", Topology(db_instance_num=1))
        with keeping(volume, reshard=Reshard.model_construct(phase=phase)):
            wait_until(lambda: reserved(volume), "the reserve") if is_made else time.sleep(0.6)
        assert bool(reserved(volume)) == is_made


@needs_a_disk
@pytest.mark.slow
def test_space_that_wals_have_allocated_ahead_does_not_fill_the_volume(tmp_path):
    with Disk(tmp_path, 1024) as disk:
        init(volume := disk.path / "volume", Topology(db_instance_num=10))
        with keeping(volume) as keeper:
            wait_until(lambda: reserved(volume) > 200 * MIB, "the reserve")
            for number in range(10):  # as RocksDB does at an instance's first write
                (wal := volume / f"generations/1/{number}/000099.log").touch()
                subprocess.run(["fallocate", "--keep-size", "-l", "74M", wal], check=False)
            time.sleep(1.5)
            assert keeper.warnings == ()
            assert reserved(volume) > 40 * MIB


@pytest.mark.parametrize(("capacity", "instances"), [(1024 * MIB, 10), (10_240 * MIB, 110)])
def test_many_instances_with_little_data_leave_room_for_writes(capacity, instances):
    needs = Needs(instances, 64 * MIB, preallocated_bytes=instances * 70 * MIB)
    room = capacity * 0.92 - instances * 75 * MIB  # less ext4's share, the WALs and the MANIFESTs
    assert room > needs.reserve_bytes(capacity) + needs.margin_bytes(capacity)
    assert room > needs.recovery_bytes(capacity)
