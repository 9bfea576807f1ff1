"""A store whose volume fills, or whose RocksDB stops writing."""

import contextlib
import random
import re
import shutil

import pytest
import redis

from kiwi_model.topology.model import Topology
from kiwi_sidecar.formats.info_log import WriteWatch
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume.reserve import Needs
from tests.support.disks import Disk, needs_a_disk
from tests.support.engines import real_kiwi
from tests.support.serving import serving, wait_until

MIB = 1 << 20
SMALL = dict.fromkeys(("rocksdb-write-buffer-size", "rocksdb-target-file-size-base"), str(4 * MIB))
# As Kiwi's RocksDB wrote them.
STOPPED = (
    "17:30:49.863876 22854 [WARN] [db/error_handler.cc:422] Background IO error IO error: No space "
    "left on device: While appending to file: /d/0/000009.sst: No space left on device, reason 0\n"
    "17:30:49.863897 22854 [db/error_handler.cc:369] ErrorHandler: Set regular background error, "
    "auto_recovery=1, stop=1\n"
)
WAITING = (
    "17:30:54.866732 23360 [ERROR] [file/sst_file_manager_impl.cc:290] Cannot clear hard error\n"
)
RESUMED = "17:31:00.198284 23360 [db/db_impl/db_impl.cc:428] Successfully resumed DB\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_the_log_tells_when_writes_stop_and_resume(tmp_path):
    watch, log = WriteWatch(tmp_path), tmp_path / "LOG"
    append(log, STOPPED.replace("stop=1", "stop=0"))  # a compaction that failed
    assert watch.failure() is None
    append(log, STOPPED[:-4])
    assert watch.failure() is None
    append(log, STOPPED[-4:] + WAITING)
    assert "000009.sst: No space left on device" in watch.failure()
    assert watch.failure()
    append(log, RESUMED)
    assert watch.failure() is None


def test_lines_that_a_full_disk_lost_are_not_needed(tmp_path):
    watch = WriteWatch(tmp_path)
    append(tmp_path / "LOG", WAITING)
    append(tmp_path / "000004.log", "a write")
    assert [watch.failure() for _ in range(3)] == ["No space left on device"] * 3
    (tmp_path / "000008.log").touch()  # a recovery that fails leaves an empty one
    assert watch.failure()
    append(tmp_path / "000008.log", "a write")
    assert watch.failure() is None


def test_a_flush_shows_that_writes_have_resumed(tmp_path):
    init(tmp_path, Topology(db_instance_num=1))
    directory = tmp_path / "generations/1/0"
    with open_instance(directory, Mode.READ_WRITE) as database:
        database.write([(1, b"k", b"v")])
    watch = WriteWatch(directory)
    append(directory / "LOG", STOPPED)
    assert all(watch.failure() for _ in range(3))
    open_instance(directory, Mode.READ_WRITE).close()  # which flushes
    assert watch.failure() is None


@pytest.mark.parametrize("capacity", [100 * MIB, 1024 * MIB, 100_000 * MIB])
@pytest.mark.parametrize("instances", [1, 16])
def test_growing_by_the_named_amount_is_enough(capacity, instances):
    needs = Needs(instances, 64 * MIB)
    more = needs.shortfall_bytes(capacity, free=0)
    assert more >= max(needs.recovery_bytes(capacity + more), 64 * MIB)


def warnings_of(report):
    return {warning.reason: warning for warning in report.warnings}


def await_warning(service, reason):
    return warnings_of(service.await_report(lambda one: reason in warnings_of(one), reason))[reason]


def succeeds(command, *arguments):
    with contextlib.suppress(redis.ResponseError):
        return command(*arguments)


@contextlib.contextmanager
def on_a_small_disk(directory, instances=1, routing="Kiwi"):
    with Disk(directory, 128) as disk:
        volume = disk.path / "volume"
        init(volume, Topology(db_instance_num=instances, routing=routing))
        with serving(volume, instances, routing=routing, settings=SMALL) as service:
            reserve = volume / "work/reserve-for-deletions"
            wait_until(lambda: reserve.exists() and reserve.stat().st_size, "the reserve")
            yield disk, service, redis.Redis(*service.address, retry=None)


@needs_a_disk
@pytest.mark.parametrize("while_down", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_full_disk_is_reported_and_still_restarts_reads_and_deletes(tmp_path, while_down):
    with on_a_small_disk(tmp_path) as (disk, service, client):
        client.mset({"kept": "1", "doomed": "2"})
        assert service.report().warnings == ()
        if while_down:
            service.kill_sidecar()
            service.kill_engine()
        disk.fill()
        if not while_down:
            await_warning(service, "DiskFull")
            service.stop()
        service.start()
        assert re.search(r"by \d+ MiB", await_warning(service, "DiskFull").next_step)
        client.close()
        assert (client.get("kept"), client.delete("doomed")) == (b"1", 1)
        wait_until(lambda: not succeeds(client.set, "new", "3"), "writes to be refused")
        with pytest.raises(redis.exceptions.OutOfMemoryError, match="volume is full"):
            client.set("kept", "changed")

        disk.free_up()
        service.await_report(lambda report: not report.warnings, "no warning")
        wait_until(lambda: succeeds(client.set, "new", "3"), "a write")
        assert client.mget("kept", "doomed") == [b"1", None]


@needs_a_disk
@pytest.mark.slow
@real_kiwi
@pytest.mark.parametrize("routing", ["Kiwi", "Redis"])
def test_clients_cannot_use_up_the_room_for_a_restart(tmp_path, routing):
    with on_a_small_disk(tmp_path, 2, routing) as (_, service, client):
        values, written = random.Random(1), []
        for number in range(4000):
            if succeeds(client.set, f"key:{number}", values.randbytes(50_000)):
                written.append(f"key:{number}")
        assert 200 < len(written) < 4000
        service.kill_sidecar()
        service.kill_engine()
        service.start()
        assert client.exists(*written) == len(written)
        wait_until(lambda: succeeds(client.delete, *written) is not None, "the deletion")
        assert client.exists(*written) == 0


@needs_a_disk
@pytest.mark.slow
@real_kiwi
def test_an_engine_that_has_stopped_writing_is_reported_until_it_resumes(tmp_path):
    with on_a_small_disk(tmp_path) as (disk, service, client):
        # Behind the router's back, which would refuse these writes.
        (terms,) = service.run_directory.path.glob("launch-*/kiwi.conf")
        config = dict(line.split("=", 1) for line in terms.read_text().splitlines())
        engine = redis.Redis(
            "127.0.0.1", config["port"], password=config["requirepass"], protocol=2
        )
        client.set("kept", "1")
        (disk.path / "spare").write_bytes(bytes(MIB))
        disk.fill()
        wait_until(lambda: shutil.disk_usage(disk.path).free > MIB, "the reserve to be given up")
        disk.fill(leaving=MIB)
        assert not all(succeeds(engine.set, n, random.randbytes(100_000)) for n in range(400))
        await_warning(service, "DiskFull")
        (disk.path / "spare").unlink()  # enough for its log, but not to resume
        warning = await_warning(service, "WritesFailing")
        assert "No space left on device" in warning.found and " MiB" in warning.next_step
        assert client.get("kept") == b"1"

        disk.free_up()
        service.await_report(lambda report: not report.warnings, "no warning")
        wait_until(lambda: succeeds(client.set, "new", "3"), "a write")
