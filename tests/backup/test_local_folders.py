"""The folders on this machine that a backup writes to."""

import os
import subprocess
import tempfile

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.maintenance.dump import dump
from kiwi_sidecar.volume.store import read_state
from tests.support.disks import needs_a_disk
from tests.support.volumes import kiwi_store


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_backs_up_belongs_to_the_owner_of_the_folder(tmp_path):
    init(volume := tmp_path / "store", Topology(db_instance_num=1))
    (folder := tmp_path / "backups").mkdir()
    os.chown(folder, 54321, 54322)
    kiwi_store("backup", volume, "--to", f"local://{folder}")
    assert {(one.stat().st_uid, one.stat().st_gid) for one in folder.rglob("*")} == {(54321, 54322)}


@needs_a_disk
@pytest.mark.parametrize("limit", ["size=4k", "nr_inodes=1"])
def test_a_full_temporary_directory_is_named(tmp_path, monkeypatch, limit):
    init(volume := tmp_path / "store", Topology(db_instance_num=1))
    (small := tmp_path / "small").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(small))
    subprocess.run(["mount", "-t", "tmpfs", "-o", limit, "tmpfs", small], check=True)
    try:
        with pytest.raises(Refusal, match=f"TemporaryDirectoryFull.*{small}"):
            list(dump(volume, read_state(volume)))
    finally:
        subprocess.run(["umount", small], check=True)
