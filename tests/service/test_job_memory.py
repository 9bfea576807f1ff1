"""No job starts that would get its container killed. The cgroup is a directory of the test's."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from kiwi_model.protocol import BackupSettings, RestoreSource
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin
from kiwi_model.state import Phase
from kiwi_model.topology.model import Topology
from kiwi_sidecar import limits, memory
from kiwi_sidecar.backup.backing_up import BackupOptions, back_up
from kiwi_sidecar.backup.sending import Sender
from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.control import jobs
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume.store import Store
from tests.service.pod import ask
from tests.service.test_command_line import invoke
from tests.support.resharding import await_outcome, request_for, reshard
from tests.support.serving import serving, wait_until

MIB = 1 << 20
NEIGHBOUR = """
import pathlib, sys
from kiwi_sidecar import limits, memory
limits.CGROUP = pathlib.Path(sys.argv[1])
with memory.announcing(int(sys.argv[2])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def container(tmp_path, monkeypatch):
    cgroup = tmp_path / "cgroup"
    (cgroup / "memory").mkdir(parents=True)
    monkeypatch.setattr(limits, "CGROUP", cgroup)
    monkeypatch.setattr(memory, "_taken_by", lambda pid: 0)  # pytest is larger than any job

    def set_to(limit, used=50, version=2):
        files = {
            2: {
                "memory.stat": f"anon {used * MIB}\nfile {limit * MIB}\n",
                "memory.max": limit * MIB,
            },
            1: {
                "memory/memory.stat": f"total_cache {limit * MIB}\ntotal_rss {used * MIB}\n",
                "memory/memory.limit_in_bytes": limit * MIB,
            },
        }
        for name, content in files[version].items():
            (cgroup / "next").write_text(str(content))
            (cgroup / "next").replace(cgroup / name)

    return set_to


@contextmanager
def neighbour(mebibytes):
    command = [sys.executable, "-c", NEIGHBOUR, limits.CGROUP, str(mebibytes * MIB)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def fits(mebibytes):
    return memory.shortage(memory.Need("a job", mebibytes * MIB)) is None


@pytest.mark.parametrize("version", [1, 2])
def test_what_runs_counts_and_the_page_cache_does_not(container, version):
    container(512, used=112, version=version)
    assert (fits(400), fits(401)) == (True, False)
    assert memory.limit_for_engines(in_this_container=True) == 256 * MIB
    assert memory.limit_for_engines(in_this_container=False) is None


def test_without_a_limit_only_the_machine_counts(container):
    (limits.CGROUP / "memory.max").write_text("max\n")
    assert (fits(400), fits(1 << 30)) == (True, False)


def test_a_job_counts_before_it_has_grown_and_not_once_it_is_killed(container, monkeypatch):
    container(512, used=112)
    with neighbour(300) as process:
        assert (fits(100), fits(101)) == (True, False)
        container(512, used=312)
        monkeypatch.setattr(memory, "_taken_by", {process.pid: 200 * MIB}.get)
        assert (fits(100), fits(101)) == (True, False)
    assert fits(200)


@pytest.mark.parametrize(
    "words",
    [
        "audit {volume}",
        "check {volume} --instances 3 --deep",
        "dump {volume}",
        "quarantine list {volume}",
        "backup {volume} --to local://{volume}-backups",
        "restore {volume}-new --from local://{volume}-backups",
    ],
)
def test_a_command_that_does_not_fit_beside_a_job_is_refused(container, volume, words):
    container(512)
    with memory.announcing(400 * MIB):
        result = invoke(*words.format(volume=volume).split(), "--json")
    assert (result.exit_code, json.loads(result.stdout)["reason"]) == (3, "NotEnoughMemory")


def test_the_sidecars_own_backup_and_restore_are_refused_too(container, volume):
    container(128)
    url = f"local://{volume}-backups"
    with pytest.raises(Refusal, match="NotEnoughMemory"):
        jobs.back_up(volume, BackupSettings(url=url), None, print)
    with pytest.raises(Refusal, match="NotEnoughMemory"):
        jobs.restore(volume, Topology(db_instance_num=3), (), RestoreSource(url=url), None, print)


@pytest.mark.slow
def test_a_backup_with_no_memory_to_spare_sends_piece_by_piece_and_counts_no_keys(
    container, volume, monkeypatch
):
    with serving(volume, 3) as service:
        ask(service.address, "SET", "unflushed", "value")
    objects = connect(f"local://{volume}-backups")
    container(1024)
    assert back_up(volume, objects, BackupOptions()).backup.estimated_keys > 0
    container(1024, used=1024)
    senders, send = set(), Sender._send_piece

    def noting_thread(*arguments):
        senders.add(threading.get_ident())
        send(*arguments)

    monkeypatch.setattr(Sender, "_send_piece", noting_thread)
    assert back_up(volume, objects, BackupOptions(resend=True)).backup.estimated_keys is None
    assert len(senders) == 1


def test_a_job_that_can_do_with_less_takes_what_is_free(container):
    container(256)
    with memory.reserved(memory.BACKUP), memory.up_to(80 * MIB) as given:
        assert (given, fits(1)) == ((256 - 50 - 128) * MIB, False)


def waiting_for(resharder):
    return wait_until(lambda: resharder.progress.waiting_for, "the reshard to wait")


@pytest.mark.slow
def test_a_reshard_waits_for_a_neighbour_and_a_command_is_refused(container, volume):
    container(512)
    with Store.open(volume) as store, Resharder(store, None) as resharder:
        with neighbour(112):
            resharder.submit(request_for(2))
            assert await_outcome(store).cause.reason == "NotEnoughMemory"
            resharder.submit(request_for(4, Origin.SPEC))
            assert waiting_for(resharder).reason == "NotEnoughMemory"
        assert await_outcome(store).result == "Finished"


def test_a_reshard_leaves_room_for_the_backup_that_its_switch_waits_for(container, volume):
    container(512)
    cause = reshard(volume, 2, engine=Mock(wants_backup=lambda: True)).cause
    assert (cause.reason, "backup" in cause.expected) == ("NotEnoughMemory", True)


@pytest.mark.slow
def test_a_resumed_reshard_waits_for_a_job_and_starts_over_under_a_low_limit(container, volume):
    container(512)
    with Store.open(volume) as store:
        with Resharder(store, None) as resharder:
            resharder.submit(request_for(4, Origin.SPEC, rate_limit_bytes=1000))
            wait_until(lambda: store.state.phase is Phase.COPYING, "the copy")
        with neighbour(112), Resharder(store, None) as resharder:
            assert waiting_for(resharder).reason == "NotEnoughMemory"
            assert store.state.phase is Phase.COPYING
        container(256)
        with Resharder(store, None) as resharder:
            assert waiting_for(resharder).reason == "NotEnoughMemory"
            assert store.state.phase is Phase.PREPARING
