"""What Prometheus is told, against what the system and the clients know."""

import shutil
import subprocess
import sys
import time
from importlib.metadata import version

import psutil
import pytest
import redis

from kiwi_sidecar.control import metrics
from kiwi_sidecar.control.metrics.measuring import LevelZero
from kiwi_sidecar.native import call
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import UNCOMPACTED_FAMILY_OPTIONS
from tests.service.pod import ask, await_metrics, intent
from tests.support.engines import free_port
from tests.support.serving import kill, serving
from tests.support.volumes import data_dir

MEBIBYTE = 1 << 20


@pytest.mark.slow
def test_they_follow_a_store_through_a_refusal_a_crash_and_a_reshard(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume, count=5)
    pod.await_refusal("InstanceCountMismatch")
    found = pod.await_metrics(lambda found: found["phase Refused"])
    assert found.items() >= {"refused InstanceCountMismatch": 1, "serving": 0}.items()
    assert found[f"info Kiwi {pod.store_id} {version('kiwi-operator')}"] == 1
    assert found["volume_capacity_bytes"] == shutil.disk_usage(pod.volume).total
    for number in range(3):
        files = (data_dir(pod.volume) / str(number)).iterdir()
        assert found[f"instance_disk_bytes {number}"] == sum(one.stat().st_size for one in files)
    assert "wal_sync_age_seconds" not in found

    pod.declare(config={"rocksdb-level0-stop-writes-trigger": "50"})
    kill(first := pod.await_serving())
    engine = psutil.Process(pod.await_serving(other_than=first))
    found = pod.await_metrics(
        lambda found: found["engine_starts_total"] == 2 and found["probe_duration_seconds_count"]
    )
    assert not any(name.startswith(("refused", "backup_last")) for name in found)
    expected = {"engine_failures_total": 1, "phase Stable": 1, "phase Refused": 0, "instances": 3}
    expected |= {"router_clients": 0, "router_requests_total": 0}
    expected |= {"level0_slowdown_files": 20, "level0_stop_files": 50, "backup_configured": 0}
    assert found.items() >= expected.items()
    found = pod.await_metrics(lambda found: found.get("memory_bytes engine") and found["serving"])
    assert found["memory_bytes engine"] == pytest.approx(engine.memory_info().rss, rel=0.5)
    assert 0 < found["cpu_seconds_total engine"] <= sum(engine.cpu_times()[:2]) + 5

    digest = pod.put("intent", intent(1, 4, approval="Manual")).reshard.plan.digest
    pod.await_metrics(lambda found: found.get("reshard_waiting AwaitingApproval"))
    pod.put("intent", intent(1, 4, approval="Manual", approved_plan=digest))
    later = pod.await_metrics(lambda found: found.get("reshard_last_result Finished"))
    assert later["reshard_last_pause_seconds"] == pod.report().last_reshard.pause_seconds
    assert (later["instances"], later["instance_slots 3"]) == (4, 65536 / 4)
    assert later["cpu_seconds_total engine"] >= found["cpu_seconds_total engine"]
    assert {f"kiwistore_{name.split()[0]}" for name in later} <= set(metrics.NAMES)


def test_run_serves_them_on_request_with_the_routers(routed):
    port = free_port()
    with serving(routed, 3, routing="Redis", options=["--metrics-port", port]) as service:
        before = await_metrics(port, lambda found: found["serving"])
        began = time.monotonic()
        for number in range(30):
            ask(service.address, "SET", number, "x" * 1000)
        wals = [f"instance_wal_bytes {number}" for number in range(3)]
        found = await_metrics(
            port,
            lambda found: (
                found["router_requests_total"] >= before["router_requests_total"] + 30
                and sum(map(found.get, wals)) > 30_000
            ),
        )
        assert (found["engines"], found["engines_serving"]) == (3, 3)
        assert found["memory_bytes router"] > MEBIBYTE
        assert found["memory_bytes workers"] == 0

        with pytest.raises(redis.ResponseError):
            ask(service.address, "INCR", 0)
        found = await_metrics(port, lambda found: found.get("command_errors_total incr"))
        timed = "command_duration_seconds"
        assert (found[f"{timed}_count set"], found["command_errors_total set"]) == (30, 0)
        assert (found[f"{timed}_bucket incr +Inf"], found["command_errors_total incr"]) == (1, 1)
        assert 0 < found[f"{timed}_sum set"] < time.monotonic() - began
        assert not any(name.endswith((" get", " type", " ping")) for name in found)


def test_level_zero_is_counted_as_rocksdb_counts_it(volume):
    instance = data_dir(volume) / "0"
    with Database(instance, UNCOMPACTED_FAMILY_OPTIONS, Mode.READ_WRITE) as database:
        call("compact_range_cf", database.handle, database.family_handles[0], 0, 0, 0, 0)
        row = (0, *next(database.rows(0)))
        for _ in range(9):
            database.write([row])
            database.flush()
    assert LevelZero().read([instance, instance / "absent"]) == [9, None]


def test_an_idle_sidecar_is_small_with_metrics_and_backups(pod, kiwi_3, tmp_path):
    backup = {"url": f"local://{tmp_path}/backups", "schedule": "@daily", "time_zone": "Asia/Tokyo"}
    pod.start_with_store(kiwi_3.volume, backup=backup)
    pod.await_metrics(lambda found: found.get("backup_last_success_timestamp_seconds"))
    control = pod.control_process
    assert control.children() == []
    # In PSS, as on a kubelet. RSS has all of the interpreter, whose size varies with its build.
    processes = control, psutil.Process(pod.sidecar.pid)
    assert sum(one.memory_full_info().pss for one in processes) < 60 * MEBIBYTE
    libraries = " ".join(one.path for one in control.memory_maps())
    assert not any(name in libraries for name in ("librocksdb", "llvmlite", "numpy"))


def test_the_control_process_imports_nothing_heavy():
    program = (
        "import sys, kiwi_sidecar.cli.sidecar, kiwi_sidecar.cli.run, kiwi_sidecar.control.pod;"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "kiwi_sidecar.control.backups" in loaded
    heavy = {"boto3", "botocore", "kopf", "kubernetes", "numba", "numpy", "redis", "rocksdict"}
    assert loaded & {*heavy, "kiwi_sidecar.native"} == set()
