import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from kiwi_model.refusal import Refusal
from kiwi_sandbox.readback import Client
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume import epoch_floor
from kiwi_sidecar.volume.records import Recorder, last_sequence
from kiwi_sidecar.volume.store import Store, read_state
from tests.support.engines import Server
from tests.support.serving import wait_until
from tests.support.volumes import data_dir
from tests.volume import harm

COMMIT = """
import pathlib, sys
from kiwi_sidecar.volume.store import Store
Store.open(pathlib.Path(sys.argv[1])).commit(lambda state: state.model_copy(update={"epoch": 2}))
"""


def next_epoch(state):
    return state.model_copy(update={"epoch": state.epoch + 1})


def recorded(volume):
    return read_state(volume).layout.instances[1].durable_sequence


def test_there_is_one_writer_and_readers_see_its_writes(volume):
    with Store.open(volume) as store, ThreadPoolExecutor(4) as pool:
        with pytest.raises(Refusal, match="VolumeInUse"):
            Store.open(volume)
        writes = [pool.submit(store.update, next_epoch) for _ in range(300)]
        seen = []
        while not all(write.done() for write in writes):
            seen.append(read_state(volume).epoch)
        assert seen == sorted(seen)
        assert read_state(volume).epoch == store.state.epoch == 301
    assert sum(path.stat().st_size for path in (volume / "meta").iterdir()) < 300 * 4096 / 2


@pytest.mark.parametrize("write", [Store.update, Store.commit])
def test_a_failed_write_claims_nothing_and_can_be_repeated(volume, write):
    with Store.open(volume) as store:
        with pytest.raises(Refusal, match="VolumeUnwritable"), harm.file_size_limit(0):
            write(store, next_epoch)
        assert store.state.epoch == read_state(volume).epoch == 1
        assert write(store, next_epoch).epoch == read_state(volume).epoch == 2


def test_a_state_that_could_not_be_read_back_is_never_written(volume):
    with Store.open(volume) as store, pytest.raises(ValidationError):
        store.update(lambda state: state.model_copy(update={"hidden": ("../elsewhere",)}))
    assert read_state(volume).hidden == ()


@pytest.mark.parametrize(
    ("moment", "epoch", "lowest"), [("prepared", 1, 1), ("confirmed", 2, 1), ("fenced", 2, 2)]
)
def test_a_killed_commit_has_happened_only_once_confirmed(volume, tmp_path, moment, epoch, lowest):
    armed = tmp_path / f"commit-{moment}"
    armed.touch()
    environment = os.environ | {"KIWI_FAILPOINTS": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", COMMIT, volume], env=environment) as child:
        try:
            wait_until(lambda: not armed.exists(), "the failpoint")
        finally:
            child.kill()
    assert (read_state(volume).epoch, epoch_floor.read(volume)) == (epoch, lowest)
    assert harm.pass_gate(volume) == ()
    with Store.open(volume) as store:
        store.raise_epoch_floor()
        assert epoch_floor.read(volume) == epoch
        assert store.commit(next_epoch).epoch == epoch + 1


def test_syncing_records_how_far_an_instance_reaches_but_not_every_second(volume):
    with Store.open(volume) as store:
        recorder = Recorder(store)
        with open_instance(harm.instance(volume), Mode.READ_WRITE) as database:
            database.write([(1, b"large", bytes(100_000)), (2, b"small", b"")])
            first = database.latest_sequence
            harm.sync_and_record(volume, recorder)
            assert recorded(volume) == first
        with Server(data_dir(volume)) as server:
            Client(server.address).ask("MSET", *"a1b2c3d4e5f6")
            harm.sync_and_record(volume, recorder)
            assert recorded(volume) == first
        harm.sync_and_record(volume, recorder)
    with open_instance(harm.instance(volume), Mode.READ_ONLY) as database:
        assert first < database.latest_sequence == recorded(volume)
    assert last_sequence(harm.instance(volume)) == recorded(volume)


def test_syncing_never_raises_the_records_of_a_layout_that_replaced_its_own(volume):
    harm.forget_unflushed(volume)
    before = recorded(volume)

    def another_layout(state):
        instances = [one.model_copy(update={"rocksdb_id": "new"}) for one in state.layout.instances]
        layout = state.layout.model_copy(update={"instances": tuple(instances)})
        return state.model_copy(update={"layout": layout})

    class Overtaken(Store):
        def update(self, change):
            self.commit(another_layout)
            return super().update(change)

    with Overtaken.open(volume) as store:
        harm.sync_and_record(volume, Recorder(store))
        assert store.state.layout.instances[1].rocksdb_id == "new"
    assert recorded(volume) == before
