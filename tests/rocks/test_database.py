"""The binding and the file readers, against RocksDB itself."""

import subprocess
import sys

import pytest

from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import LockedError, hold_lock, is_locked
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance

LEAVES_AN_ITERATOR_OPEN = """
import pathlib, sys
from kiwi_sidecar.native.kiwi.instance import Mode, open_instance
with open_instance(pathlib.Path(sys.argv[1]), Mode.CREATE) as database:
    database.write([(0, b"a", b"1"), (0, b"b", b"2")])
    database.flush()
    rows = database.rows(0)
    print(next(rows))
del rows
"""


def test_closing_under_a_suspended_iteration_does_not_crash(tmp_path):
    command = [sys.executable, "-c", LEAVES_AN_ITERATOR_OPEN, tmp_path / "db"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "(b'a', b'1')\n", "")


def test_a_damaged_block_is_an_error_and_not_an_early_end(tmp_path):
    with open_instance(tmp_path, Mode.CREATE) as database:
        database.write((0, b"%08d" % number, b"%d" % 7**number) for number in range(2000))
        database.flush()
    (table,) = tmp_path.glob("*.sst")
    content = bytearray(table.read_bytes())
    content[len(content) // 2] ^= 1
    table.write_bytes(content)
    with (
        open_instance(tmp_path, Mode.READ_ONLY) as database,
        pytest.raises(RocksError, match="checksum mismatch"),
    ):
        list(database.rows(0))


def test_our_lock_and_rocksdbs_exclude_each_other(tmp_path):
    with open_instance(tmp_path, Mode.CREATE), pytest.raises(LockedError), hold_lock(tmp_path):
        pass
    with hold_lock(tmp_path):
        assert is_locked(tmp_path)  # which opens and closes the file, and must not free it
        with pytest.raises(RocksError, match="LOCK"):
            open_instance(tmp_path, Mode.READ_WRITE)
    assert not is_locked(tmp_path)
