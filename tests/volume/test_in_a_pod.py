"""Adoption and `accept` as a pod has them. Under root, the pod's processes run as another user."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sandbox.tools import find_engine
from tests.service.pod import PASSWORD, Pod, declaration
from tests.support.fixtures import read_expected, unpack
from tests.support.volumes import fingerprint, kiwi_store
from tests.volume import harm

USER = 65532
IS_ROOT = os.geteuid() == 0


def is_public(program):
    path = Path(program).resolve()
    return path.exists() and all(one.stat().st_mode & 0o001 for one in (path, *path.parents))


def start_processes_as_user(monkeypatch, home):
    """Root's own Python may lie where nobody else can reach it. The system's then stands in."""
    pythons = [sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}"]
    python = next(filter(is_public, pythons), None)
    if not (python and is_public(Path(__file__).parent) and find_engine().is_real):
        pytest.skip("needs a Python and a `kiwi` that any user may run")
    packages = [path for path in sys.path if not path.startswith(sys.base_prefix + "/lib")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(packages))
    monkeypatch.setenv("HOME", str(home))

    class AsUser(subprocess.Popen):
        def __init__(self, command, **options):
            command = [python if word == sys.executable else word for word in command]
            super().__init__(command, user=USER, group=USER, extra_groups=[], cwd=home, **options)

    monkeypatch.setattr(subprocess, "Popen", AsUser)


@pytest.fixture
def pod(monkeypatch):
    with TemporaryDirectory() as name:
        folder = Path(name)
        if IS_ROOT:
            start_processes_as_user(monkeypatch, folder)
        pod = Pod(folder)
        if IS_ROOT:
            for path in (folder, pod.run.path):
                os.chown(path, USER, USER)
        yield pod
        pod.close()


def apply_fs_group(claim):
    """As the kubelet does on most kinds of volume."""
    for path in (claim, *claim.rglob("*")):
        os.chown(path, -1, USER)
        path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))


def test_adopts_roots_data_at_the_claims_root_and_starts_by_itself_after_accept(pod, tmp_path):
    fixture = unpack("legacy-six-3", tmp_path)
    for entry in (fixture / "data").iterdir():
        shutil.move(entry, pod.claim)
    (pod.claim / "lost+found").mkdir(mode=0o700)
    if IS_ROOT:
        apply_fs_group(pod.claim)
    before = fingerprint(pod.claim)
    pod.start(declaration(3))
    pod.put("declaration", declaration(3))
    assert "bootstrap.adopt" in pod.await_refusal("VolumeForeign").refusal.next_step
    assert fingerprint(pod.claim) == before

    pod.put("declaration", declaration(3, adopt_path="."))
    pod.await_report(lambda report: report.phase == "Stable")
    assert all(table.stat().st_nlink == 2 for table in pod.claim.glob("[0-9]/*.sst"))
    pod.declare(adopt_path=".")
    pod.await_serving()
    expected = read_expected(fixture / "expected.jsonl")
    assert differences(expected, read_server(pod.address, password=PASSWORD)) == []

    pod.declare(stopped=True)
    harm.remove(harm.instance(pod.volume))
    pod.declare()
    pod.await_refusal("InstanceMissing")
    assert "Every key of this instance" in kiwi_store("accept", pod.volume, "--yes").stdout
    pod.await_serving()
    assert 300 < len(read_server(pod.address, password=PASSWORD)) < 400
    assert before.items() <= fingerprint(pod.claim).items()


@pytest.mark.slow
@pytest.mark.skipif(not IS_ROOT, reason="needs to act as another user")
def test_with_no_fs_group_each_refusal_says_what_to_allow(pod):
    fixture = unpack("kiwi-1-killed", pod.claim)
    (fixture / "data").chmod(0o700)
    before = fingerprint(fixture)
    pod.start(declaration(1))
    pod.put("declaration", declaration(1, adopt_path="kiwi-1-killed/data"))
    assert f"user {USER}" in pod.await_refusal("SourceUnreadable").refusal.next_step

    (fixture / "data").chmod(0o755)
    pod.put("declaration", declaration(1, adopt_path="kiwi-1-killed/data/"))  # to cut the wait
    pod.await_refusal("VolumeUnwritable")

    pod.claim.chmod(0o777)
    pod.put("declaration", declaration(1, adopt_path="kiwi-1-killed/data"))
    pod.await_report(lambda report: report.phase == "Stable")
    pod.declare(1)
    pod.await_serving()
    expected = read_expected(fixture / "expected.jsonl")
    assert differences(expected, read_server(pod.address, password=PASSWORD)) == []
    assert fingerprint(fixture) == before
