"""Volumes that are unlike a healthy ext4 of our own: in features, in owner, or in failing."""

import errno
import fcntl
import os
import stat
from pathlib import Path

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar import durable
from kiwi_sidecar.control.bootstrap import _refuse_unadopted_data
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.volume.store import Store, read_state
from tests.support.disks import Disk, needs_a_disk
from tests.support.engines import free_port
from tests.support.resharding import reshard
from tests.support.volumes import adopted, assert_holds, fingerprint, kiwi_store, kiwi_store_json
from tests.volume.harm import pass_gate

ONE = Topology(db_instance_num=1)
OWNER, GROUP, STRANGER = 54321, 54322, 54323
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as another user")


def fail(monkeypatch, owner, name, code, when=lambda *_: True):
    real = getattr(owner, name)

    def failing(*arguments, **options):
        if when(*arguments):
            raise OSError(code, os.strerror(code))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(
    ("owner", "name", "code", "feature"),
    [
        (os, "link", errno.EPERM, "hard links"),
        (os, "link", errno.EOPNOTSUPP, "hard links"),
        (fcntl, "flock", errno.ENOLCK, "file locks"),
        (fcntl, "fcntl", errno.EINVAL, "file locks"),
        (os, "fsync", errno.EINVAL, "syncing a directory"),
    ],
)
def test_a_lack_is_refused_by_name_at_creation(tmp_path, monkeypatch, owner, name, code, feature):
    fail(monkeypatch, owner, name, code)
    with pytest.raises(Refusal, match=f"VolumeUnsupported.*{feature}"):
        init(tmp_path, ONE)
    assert list(tmp_path.iterdir()) == []


def test_a_store_that_was_copied_to_such_a_volume_says_so_at_a_reshard(tmp_path, monkeypatch):
    init(tmp_path, ONE)
    fail(monkeypatch, os, "link", errno.EPERM)
    outcome = reshard(tmp_path, 2)
    assert outcome.cause.reason == "VolumeUnsupported"
    assert "hard links" in outcome.cause.expected


@needs_a_disk
def test_a_reshard_needs_no_fallocate(tmp_path):
    with Disk(tmp_path, features="^extent,^64bit") as disk:
        store = adopted("legacy-six-3", disk.path)
        assert kiwi_store_json("reshard", store.volume, "--to", 2)["result"] == "Finished"
        assert_holds(store.volume, store.expected)


def can_read(directory, path, user, groups=()):
    """From inside `directory`, since pytest's own directories are closed to others."""
    if (child := os.fork()) == 0:
        try:
            os.chdir(directory)
            os.setgroups(groups)
            os.setgid(user)
            os.setuid(user)
            os.close(os.open(path, os.O_RDONLY))
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@needs_root
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_only_the_owner_and_the_group_can_read_a_volume(tmp_path):
    os.chown(tmp_path, -1, GROUP)
    tmp_path.chmod(0o2777)  # as fsGroup leaves a claim
    init(tmp_path / "volume", ONE)
    current = "volume/generations/1/0/CURRENT"
    assert can_read(tmp_path, current, OWNER, [GROUP])
    assert not can_read(tmp_path, current, STRANGER)


def test_an_open_volume_is_closed_to_others_when_it_is_next_written(tmp_path):
    init(tmp_path, ONE)
    directories = [tmp_path, tmp_path / "meta", tmp_path / "generations"]
    for directory in directories:
        directory.chmod(0o2775)
    Store.open(tmp_path).close()
    assert {stat.S_IMODE(one.stat().st_mode) for one in directories} == {0o2770}


@needs_root
@pytest.mark.parametrize(
    "command",
    [
        ("reshard", "--to", 2),
        ("accept", "--yes"),
        ("run", "--instances=1", f"--port={free_port()}", "--engine=true"),
    ],
    ids=lambda command: command[0],
)
def test_root_does_not_lock_the_owner_out(tmp_path, command):
    init(tmp_path, ONE)
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.chown(path, OWNER, OWNER)
    before = fingerprint(tmp_path)
    refused = kiwi_store(command[0], tmp_path, *command[1:], status=3).stderr
    assert "VolumeOfOtherUser" in refused and str(OWNER) in refused
    assert fingerprint(tmp_path) == before


@pytest.fixture
def break_path(monkeypatch):
    """Makes a path and all below it give EIO, with `pathlib` as it is from Python 3.14."""
    monkeypatch.setattr(Path, "exists", lambda path: os.path.exists(path))  # noqa: PTH110
    monkeypatch.setattr(Path, "is_dir", lambda path: os.path.isdir(path))  # noqa: PTH112

    def break_(broken):
        def is_broken(path, *_):
            return str(path).startswith(str(broken))

        for name in ("stat", "scandir", "listdir"):
            fail(monkeypatch, os, name, errno.EIO, is_broken)

    return break_


@pytest.mark.parametrize("broken", ["", "meta", "generations/1", "generations/1/0"])
def test_an_io_error_is_not_taken_for_something_missing(tmp_path, break_path, broken):
    init(tmp_path / "volume", Topology(db_instance_num=3))
    break_path(tmp_path / "volume" / broken)
    with pytest.raises(Refusal, match=r"VolumeUnreadable.*Input/output error"):
        read_state(tmp_path / "volume")
        pass_gate(tmp_path / "volume")


def test_an_io_error_does_not_hide_data_that_awaits_adoption(tmp_path, break_path):
    (tmp_path / "old/db/0").mkdir(parents=True)
    (tmp_path / "old/db/0/CURRENT").touch()
    break_path(tmp_path / "old/db")
    with pytest.raises(OSError, match="Input/output error"):
        _refuse_unadopted_data(tmp_path)


def test_a_directory_that_cannot_be_listed_does_not_count_as_synced(tmp_path, break_path):
    (tmp_path / "part").mkdir()
    break_path(tmp_path / "part")
    with pytest.raises(OSError, match="Input/output error"):
        durable.sync_tree(tmp_path)
