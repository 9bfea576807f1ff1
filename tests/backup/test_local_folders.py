"""The folders on this machine that a backup writes to."""

import os

import pytest

from kiwi_model.topology.model import Topology
from kiwi_sidecar.maintenance.create import init
from tests.support.volumes import kiwi_store


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_backs_up_belongs_to_the_owner_of_the_folder(tmp_path):
    init(volume := tmp_path / "store", Topology(db_instance_num=1))
    (folder := tmp_path / "backups").mkdir()
    os.chown(folder, 54321, 54322)
    kiwi_store("backup", volume, "--to", f"local://{folder}")
    assert {(one.stat().st_uid, one.stat().st_gid) for one in folder.rglob("*")} == {(54321, 54322)}
