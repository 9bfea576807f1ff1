"""Linux reports a failed write-back once, and lets every later sync succeed."""

import errno
import os
import shutil

import pytest

from kiwi_sidecar.files.wal_follower import SyncFailed, WalFollower
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.reshard.mover.wal_reader import WalReader
from kiwi_sidecar.volume.failed_syncs import forget_past_failures
from kiwi_sidecar.volume.layout import FAILED_SYNCS
from tests.volume import harm
from tests.volume.harm import fail_one_sync, instance, pass_gate, refusal_of


@pytest.mark.parametrize("call", ["fdatasync", "fsync"], ids=["of the WAL", "of its directory"])
def test_a_failure_stands_in_every_process_until_the_wal_is_gone(volume, call):
    sync = fail_one_sync(volume, instance(volume), call)
    for one in (sync, WalFollower(volume, instance(volume))):
        forget_past_failures(volume)
        with pytest.raises(SyncFailed, match=harm.wal(volume, 0).name):
            one.sync()
    assert WalFollower(volume, instance(volume, 2)).sync()
    open_instance(instance(volume), Mode.READ_WRITE).close()
    assert sync.sync() == {harm.wal(volume, -1): 0}
    forget_past_failures(volume)
    assert not list((volume / FAILED_SYNCS).iterdir())


def test_a_failure_that_cannot_be_marked_stands_and_is_marked_later(volume):
    (volume / "work").mkdir(exist_ok=True)
    (volume / FAILED_SYNCS).symlink_to("nowhere")
    sync = fail_one_sync(volume, instance(volume))
    (volume / FAILED_SYNCS).unlink()
    for one in (sync, WalFollower(volume, instance(volume))):
        with pytest.raises(SyncFailed):
            one.sync()


def test_it_holds_for_a_reshard_but_not_for_a_copy(volume, tmp_path):
    fail_one_sync(volume, instance(volume))
    held = shutil.copytree(instance(volume), volume / "work/held", copy_function=os.link)
    with pytest.raises(SyncFailed):
        WalReader(WalFollower(volume, held), read_manifest(held), serving=True).wals.sync()
    copy = shutil.copytree(volume, tmp_path / "copy")
    assert WalFollower(copy, instance(copy)).sync()


def test_a_hole_is_not_taken_for_a_power_cut_after_a_failure(volume):
    harm.forget_unflushed(volume)
    harm.zero_a_page(harm.wal(volume, -1))
    assert pass_gate(volume) == ()
    fail_one_sync(volume, instance(volume))
    assert refusal_of(pass_gate, volume).reason == "WalDamaged"


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES])  # which `glob` hides varies by Python
def test_an_io_error_does_not_erase_a_failure(volume, monkeypatch, code):
    fail_one_sync(volume, instance(volume))
    scandir = os.scandir

    def failing(path):
        if "generations" in str(path):
            raise OSError(code, os.strerror(code))
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=os.strerror(code)):
        patch.setattr(os, "scandir", failing)
        forget_past_failures(volume)
    assert list((volume / FAILED_SYNCS).iterdir())
