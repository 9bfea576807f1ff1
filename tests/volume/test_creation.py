import os
import subprocess

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sandbox.readback import Client
from kiwi_sidecar.maintenance.adoption import adopt
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import serve
from tests.support.fixtures import read_expected, unpack
from tests.support.serving import wait_until
from tests.support.volumes import KIWI_STORE, assert_holds, data_dir, dumped, fingerprint
from tests.volume.harm import file_size_limit, pass_gate, remove

THREE = Topology(db_instance_num=3)


def test_a_new_store_passes_the_gate_and_serves(tmp_path):
    (tmp_path / "lost+found").mkdir()
    assert init(tmp_path, THREE) == read_state(tmp_path)
    assert {one.name for one in tmp_path.iterdir()} == {"generations", "lost+found", "meta"}
    assert pass_gate(tmp_path) == ()
    with serve(data_dir(tmp_path)) as address:
        Client(address).ask("SET", "k", "v")
    assert pass_gate(tmp_path) == ()
    assert dumped(tmp_path) == [{"key": "k", "type": "string", "expire_at": None, "value": "v"}]


@pytest.mark.parametrize(
    "prepare",
    [
        lambda path: path.touch(),
        lambda path: (path / ".hidden").mkdir(parents=True),
        lambda path: init(path, THREE),
        lambda path: (init(path, THREE), remove(path / "meta")),
    ],
    ids=["a file", "other files", "a store", "a store that lost its metadata"],
)
def test_overwrites_nothing(tmp_path, prepare):
    prepare(tmp_path / "volume")
    before = fingerprint(tmp_path)
    with pytest.raises(Refusal, match="VolumeNotEmpty"):
        init(tmp_path / "volume", THREE)
    assert fingerprint(tmp_path) == before


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(Refusal, match="VolumeUnwritable"), file_size_limit(1000):
        init(tmp_path / "a/b", THREE)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("moment", ["built", "staged", "moved-generations", "moved-meta"])
def test_a_kill_leaves_a_whole_store_or_an_empty_volume(tmp_path, moment):
    fixture, volume = unpack("legacy-six-3", tmp_path), tmp_path / "volume"
    armed = tmp_path / f"create-{moment}"
    armed.touch()
    command = [*KIWI_STORE, "adopt", volume, "--from", fixture / "data"]
    with subprocess.Popen(command, env=os.environ | {"KIWI_FAILPOINTS": str(tmp_path)}) as child:
        try:
            wait_until(lambda: not armed.exists(), "the failpoint")
            with pytest.raises(Refusal, match=r"VolumeInUse|VolumeNotEmpty"):
                init(volume, THREE)
        finally:
            child.kill()
    if moment != "moved-meta":
        with pytest.raises(Refusal, match="VolumeEmpty"):
            read_state(volume)
        adopt(volume, fixture / "data")
    assert pass_gate(volume) == ()
    assert_holds(volume, read_expected(fixture / "expected.jsonl"))
