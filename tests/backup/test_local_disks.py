"""Who can read a local backup, and what an I/O error is taken for."""

import errno
import os
import re
import stat
from pathlib import Path

import pytest

import kiwi_sidecar
from kiwi_model.refusal import Refusal
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.volume.store import read_state
from tests.backup.places import Place, held_at, refused
from tests.support.fixtures import unpack


@pytest.mark.parametrize(("umask", "modes"), [(0, {0o660, 0o770}), (0o22, {0o640, 0o750})])
def test_only_the_owner_and_the_group_can_read_it(umask, modes, volume, tmp_path, failpoints):
    place, top = Place(f"local://{tmp_path}/new/backups"), tmp_path / "new"
    former = os.umask(umask)
    try:
        with held_at(failpoints, "backup-committed", lambda: place.back_up(volume)):
            assert place.keys("claims")
            assert {stat.S_IMODE(one.stat().st_mode) for one in (top, *top.rglob("*"))} == modes
    finally:
        os.umask(former)


def test_the_next_backup_closes_the_earlier_ones_but_not_the_users_directory(
    folder, volume, tmp_path
):
    own = tmp_path / "backups" / str(folder.back_up(volume).backup.store_id)
    for directory in (own, own.parent):
        directory.chmod(0o2755)
    folder.back_up(volume)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (own, own.parent)] == [0o2750, 0o2755]


@pytest.fixture
def break_disk(monkeypatch):
    """With pathlib as in Python 3.14, where these call `os.path`, which hides every error."""
    for name in ("exists", "is_dir", "is_file"):
        function = getattr(os.path, name.replace("_", ""))
        monkeypatch.setattr(Path, name, lambda path, function=function: function(path))

    def break_disk(call, pattern):
        def failing(path, *arguments, real=getattr(os, call), **options):  # noqa: B008
            if re.search(pattern, str(path)):
                raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
            return real(path, *arguments, **options)

        monkeypatch.setattr(os, call, failing)

    return break_disk


@pytest.mark.parametrize("pattern", [r"/backups/[-0-9a-f]{36}$", r"[0-9a-f]{12}/backups$"])
def test_an_io_error_is_not_taken_for_no_backups(pattern, folder, volume, target, break_disk):
    folder.back_up(volume)
    break_disk("stat", pattern)
    break_disk("scandir", pattern)
    for action in (folder.listed, lambda: folder.restore(target)):
        with refused("BackupLocationFailed"):
            action()


def test_nor_for_a_lost_quarantine(folder, tmp_path, break_disk):
    volume = unpack("format-1", tmp_path) / "quarantined"
    break_disk("stat", r"/quarantine/[^/]+$")
    with refused("VolumeUnreadable"):
        folder.back_up(volume)


def test_nor_for_an_instance_with_no_files(folder, volume, target, break_disk, failpoints):
    folder.back_up(volume)
    with held_at(
        failpoints, "restore-resharded", lambda: folder.restore(target, instances=2)
    ) as restore:
        break_disk("scandir", r"/drafts/.*/generations/2/1$")
    with pytest.raises(Refusal, match="Input/output error"), as_refusals():
        restore.result()
    with refused("VolumeEmpty"):
        read_state(target)


def test_no_backup_code_asks_in_a_way_that_hides_errors():
    package = Path(kiwi_sidecar.__file__).parent
    patterns = ("backup*/*.py", "*/backup*.py")
    hiding = re.compile(r"\.(exists|is_dir|is_file|is_symlink)\(\)|\.rglob\(|os\.(walk|path\.)")
    sources = [path for pattern in patterns for path in package.glob(pattern)]
    assert sources
    assert [path.name for path in sources if hiding.search(path.read_text())] == []
