"""What the sidecar does about a real disk, with no engine on it."""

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
@pytest.mark.parametrize(("phase", "is_made"), [(Phase.PREPARING, True), (Phase.COPYING, False)])
def test_a_reshard_that_only_waits_does_not_hold_back_the_reserve(tmp_path, phase, is_made):
    with Disk(tmp_path, 128) as disk:
        init(volume := disk.path / "volume", Topology(db_instance_num=1))
        with keeping(volume, reshard=Reshard.model_construct(phase=phase)):
            wait_until(lambda: reserved(volume), "the reserve") if is_made else time.sleep(0.6)
        assert bool(reserved(volume)) == is_made
