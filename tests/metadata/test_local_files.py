"""Real files, locks and processes."""

import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from kiwi_metadata import LockedError, NoValueError, StorageError
from tests.metadata.policies import files_in, opened, stored

PRELUDE = """
import os, subprocess, sys
from pathlib import Path
import kiwi_metadata as metadata
meta = {"disabled": metadata.DisabledMeta(), "managed": metadata.ManagedMeta()}.get(sys.argv[2])
value = metadata.VersionedValue(Path(sys.argv[1]), max_size=1 << 20, meta=meta).open()
"""
BUSY_WRITER = """
def payload(word):
    return (b"%s %d;" % (word, value.version + 1)) * (1 + value.version % 5 * 700)
while True:
    value.write(payload(b"kept"), persist=True)
    os.write(1, b"%d\\n" % value.version)
    sequence = value.last_committed + 1
    value.prepare(sequence, payload(b"aborted"))
    value.abort(sequence)
    value.prepare(sequence, payload(b"kept"))
    value.confirm_committed(sequence)
    value.reclaim()
"""


@contextmanager
def writer(directory, script, policy="in-chain"):
    command = [sys.executable, "-c", PRELUDE + script, directory, policy]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def is_kept(version, payload):
    return payload == (b"kept %d;" % version) * (1 + (version - 1) % 5 * 700)


def test_readers_follow_a_writer_in_another_process_and_a_kill_loses_nothing(tmp_path, policy):
    with writer(tmp_path, BUSY_WRITER, policy) as process:
        seen = int(process.stdout.readline())
        while seen < 150:
            assert process.poll() is None
            version, payload = stored(tmp_path, policy)
            assert version >= seen and is_kept(version, payload)
            seen = version
        process.kill()
        acknowledged = max(map(int, process.stdout.read().split()))
    with opened(tmp_path, policy) as value:
        assert value.version >= max(seen, acknowledged) and is_kept(value.version, value.read())


def test_a_reclaim_in_the_middle_of_a_listing_does_not_hide_the_value(tmp_path, monkeypatch):
    def list_across_a_reclaim(directory):
        """POSIX promises only the names that are there from a listing's start to its end."""
        monkeypatch.undo()
        before = set(directory.iterdir())
        value.reclaim()
        lasting = before & set(directory.iterdir())
        assert lasting == {tmp_path / "value.lock"}
        return lasting

    with opened(tmp_path) as value:
        for number in range(1, 21):
            value.write(b"%d" % number, persist=True)
        monkeypatch.setattr(Path, "iterdir", list_across_a_reclaim)
        assert stored(tmp_path) == (20, b"20")


def test_history_can_be_read_while_another_thread_reclaims(tmp_path):
    def write():
        for number in range(2, 200):
            value.write(b"%d" % number, persist=True)
            value.reclaim()

    with opened(tmp_path) as value:
        value.write(b"1", persist=True)
        reader = opened(tmp_path, read_only=True)
        thread = threading.Thread(target=write)
        thread.start()
        while thread.is_alive():
            assert all(payload == b"%d" % number for number, payload in value.history())
        assert value.version == 199
        value.reclaim()
        assert reader.history() == [(1, b"1")]


@pytest.mark.parametrize(
    "start_child",
    [
        "subprocess.Popen(['sh', '-c', 'echo refused; exec cat'], close_fds=False)",
        """if not os.fork():
            try:
                value.write(b"from the child", persist=True)
            except metadata.LockedError:
                os.write(1, b"refused\\n")
            value.close()""",
    ],
    ids=["exec", "fork"],
)
def test_the_lock_dies_with_its_process_while_a_child_lives_on(tmp_path, start_child):
    script = "value.write(b'1', persist=True)\nvalue.write(b'2', persist=True)\n"
    with writer(tmp_path, f"{script}{start_child}\nsys.stdin.read()") as process:
        assert process.stdout.readline() == b"refused\n"
        with pytest.raises(LockedError):
            opened(tmp_path)
        process.kill()
        process.wait()
        with opened(tmp_path) as value:
            assert value.read() == b"2"


def test_a_real_short_write_is_an_error_that_leaves_the_value(tmp_path, policy):
    script = """
import resource
value.write(b"kept", persist=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
try:
    value.write(bytes(20_000), persist=True)
except metadata.StorageError as error:
    print(type(error).__name__, value.read(), flush=True)
"""
    with writer(tmp_path, script, policy) as process:
        assert process.stdout.readline() == b"StorageError b'kept'\n"
    assert stored(tmp_path, policy) == (1, b"kept")


def test_opening_changes_nothing_even_with_a_dangling_prepare_and_a_torn_tail(tmp_path, policy):
    with opened(tmp_path, policy) as value:
        value.write(b"old", persist=True)
        value.prepare(1, b"new")
    with (tmp_path / "value.0000000000000000.chain").open("ab") as segment:
        segment.write(b"KVM")
    before = files_in(tmp_path)
    for read_only in (True, False):
        with opened(tmp_path, policy, read_only=read_only) as value:
            assert value.read() == b"old"
        assert files_in(tmp_path) == before


def test_looking_for_a_value_makes_no_directory(tmp_path, policy):
    assert stored(tmp_path / "absent", policy) == (0, None)
    with pytest.raises(NoValueError):
        opened(tmp_path / "absent", policy, create=False)
    assert files_in(tmp_path) == {}


def test_a_copy_opens_elsewhere_while_the_original_stays_locked(tmp_path, policy):
    with opened(tmp_path / "original", policy) as value:
        for number in range(40):
            value.write(b"%d" % number, persist=True)
            value.reclaim()
        shutil.copytree(tmp_path / "original", tmp_path / "a 100% copy?")
        with opened(f"local://{tmp_path}/a 100% copy?", policy) as copy:
            assert copy.read() == b"39"
        with pytest.raises(LockedError):
            opened(tmp_path / "original", policy)


def test_deleting_on_close_leaves_no_file(tmp_path, policy):
    with opened(tmp_path, policy, delete_on_close=True) as value:
        value.write(b"one", persist=True)
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize("read_only", [False, True])
def test_a_file_in_place_of_the_directory_is_an_error(tmp_path, read_only):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot open 'value' at local://"):
        opened(tmp_path / "file", read_only=read_only)
