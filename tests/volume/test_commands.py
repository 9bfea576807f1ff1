import os
import resource
import subprocess
import sys
from functools import partial

import pytest

from tests.support.engines import serve
from tests.support.fixtures import read_expected, unpack
from tests.support.volumes import (
    KIWI_STORE,
    assert_holds,
    data_dir,
    fingerprint,
    kiwi_store,
    kiwi_store_json,
)
from tests.volume import harm


def test_init_then_check(tmp_path):
    created = kiwi_store_json("init", tmp_path / "a b", "--instances", 2)
    assert (created["db_instance_num"], created["slot_count"]) == (2, 65536)
    checked = kiwi_store_json("check", tmp_path / "a b", "--instances", 2)
    assert checked == created | {"warnings": []}
    refusal = kiwi_store_json("check", tmp_path / "a b", "--instances", 3, status=3)
    assert list(refusal) == ["reason", "expected", "found", "next_step"]
    assert refusal["reason"] == "InstanceCountMismatch"


@pytest.mark.parametrize("count", [0, 257])
def test_a_count_out_of_range_is_bad_usage(tmp_path, count):
    assert "1<=x<=256" in kiwi_store("init", tmp_path / "v", "--instances", count, status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_adopt_reports_its_audit(tmp_path):
    fixture, volume = unpack("misplaced-3-to-4", tmp_path), tmp_path / "volume"
    adoption = kiwi_store_json("adopt", volume, "--from", fixture / "data")
    assert adoption["audit"]["misplaced_keys"] == 387
    assert [warning["reason"] for warning in adoption["warnings"]] == ["KeysMisplaced"]
    assert_holds(volume, read_expected(fixture / "expected.jsonl"), command=True)


def test_only_the_deep_check_runs_beside_an_engine(volume):
    with serve(data_dir(volume)):
        assert "VolumeInUse" in kiwi_store("check", volume, "--instances", 3, status=3).stderr
        assert "2042 keys" in kiwi_store("check", volume, "--instances", 3, "--deep").stdout


def test_dump_refuses_a_damaged_store_and_accept_changes_nothing_unconfirmed(volume):
    harm.remove(harm.wal(volume, 0))
    before = fingerprint(volume)
    assert kiwi_store("dump", volume, status=3).stdout == ""
    assert "only in the missing WALs" in kiwi_store("accept", volume, status=3).stderr
    assert fingerprint(volume) == before
    (loss,) = kiwi_store_json("accept", volume, "--yes")["accepted"]
    assert (loss["reason"], loss["path"]) == ("WalMissing", "generations/1/1")
    assert harm.pass_gate(volume) == ()


def test_the_gate_and_the_store_need_no_rocksdb():
    script = (
        "import sys, kiwi_sidecar.cli.check, kiwi_sidecar.volume.records;"
        "print({'numba', 'numpy', 'rocksdict', 'kiwi_sidecar.native'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_dump_that_does_not_fit_fails(volume, tmp_path):
    whole = len(kiwi_store("dump", volume).stdout)
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (whole - 10, whole - 10))
    with (tmp_path / "dump").open("wb") as file:
        ended = subprocess.run(
            [*KIWI_STORE, "dump", volume],
            stdout=file,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=limit,
        )
    assert (tmp_path / "dump").stat().st_size == whole - 10
    assert ended.returncode != 0
