"""`kiwi-store sidecar`, as the operator and the kubelet meet it."""

import json
import os
import shutil
import signal
import time
import uuid

import pytest

from kiwi_sandbox.readback import differences, read_server
from tests.service.counting import counting
from tests.service.pod import PASSWORD, declaration, intent, reasons
from tests.support.fixtures import unpack
from tests.support.serving import is_listening, kill, wait_until
from tests.support.volumes import data_dir, kiwi_store, kiwi_store_json


def test_a_store_is_created_only_on_request_and_served_only_once_it_is_known(pod):
    wanted = declaration(2, reshard_topology={"db_instance_num": 4})
    pod.start(wanted)
    report = pod.await_report(lambda report: report.declaration)
    assert (report.phase, report.refusal, list(pod.claim.iterdir())) == (None, None, [])
    assert json.loads(pod.call("PUT", "intent", intent(1, 5))[1])["reason"] == "NotReady"

    pod.put("declaration", wanted)
    report = pod.await_report(lambda report: report.phase)
    assert (report.phase, report.manifest.db_instance_num) == ("Stable", 4)
    assert not list(pod.run.path.glob("launch-*"))

    pod.put("declaration", wanted | {"store_id": str(report.store_id)})
    pod.await_serving()
    assert pod.ask("SET", "k", "v") == "OK"

    report = pod.put("declaration", declaration(2, store_id=str(report.store_id)))
    assert [one.db_instance_num for one in report.former_topologies] == [2]


def test_a_lost_volume_is_refused_until_it_is_back(pod, kiwi_3):
    store_id = kiwi_store_json("status", kiwi_3.volume)["store_id"]
    pod.start(declaration(3, store_id=store_id))
    report = pod.put("declaration", declaration(3, store_id=store_id))
    assert (report.phase, report.refusal.reason) == ("Refused", "StoreLost")
    assert list(pod.claim.iterdir()) == []

    shutil.copytree(kiwi_3.volume, pod.folder / "restored").rename(pod.volume)
    pod.await_serving()


@pytest.mark.slow
def test_adoption_stays_inside_the_claim(pod, kiwi_3):
    unpack("kiwi-3", pod.claim)
    pod.start(declaration(3))
    refusal = pod.put("declaration", declaration(3)).refusal
    assert (refusal.reason, "'kiwi-3/data'" in refusal.found) == ("DataNotAdopted", True)
    (pod.claim / "link").symlink_to(kiwi_3.fixture / "data")
    outside = os.path.relpath(kiwi_3.fixture / "data", pod.claim)
    for path in (outside, "link", str(pod.claim / "kiwi-3/data"), "a\0b"):
        report = pod.put("declaration", declaration(3, adopt_path=path))
        assert report.refusal.reason == "AdoptPathInvalid"
    pod.put("declaration", declaration(3, adopt_path="kiwi-3"))
    pod.await_refusal("SourceNotKiwi")

    pod.put("declaration", declaration(3, adopt_path="kiwi-3/data"))
    pod.await_report(lambda report: report.phase == "Stable")
    pod.declare()
    pod.await_serving()
    assert differences(kiwi_3.expected, read_server(pod.address, password=PASSWORD)) == []


def test_a_refused_pod_reports_the_disk_and_recovers_when_it_is_mended(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume, count=5)
    report = pod.await_refusal("InstanceCountMismatch")
    assert (report.phase, report.manifest.db_instance_num, report.serving) == ("Refused", 3, False)
    assert kiwi_store_json("status", pod.volume)["phase"] == "Refused"
    assert pod.call("PUT", "intent", intent(1, 5))[0] == 409

    pod.mount("declaration", json.dumps(pod.declaration(store_id=str(uuid.uuid4()))))
    pod.await_refusal("StoreMismatch")
    pod.mount("declaration", "{")
    pod.await_refusal("DeclarationInvalid")
    assert pod.declare(config={"bind": "x"}).refusal.reason == "SettingUnknown"

    instance = data_dir(pod.volume) / "1"
    instance.rename(pod.claim / "aside")
    assert pod.declare().refusal.reason == "InstanceMissing"
    assert not list(pod.run.path.glob("launch-*"))
    (pod.claim / "aside").rename(instance)
    pod.await_serving()
    assert pod.report().refusal is None


@pytest.mark.slow
def test_no_declaration_but_stopped_takes_a_serving_engine_away(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    engine = pod.await_serving()
    for changes, expected in [
        ({"count": 5}, ["InstanceCountMismatch"]),
        ({"count": 5, "config": {"memory": "9MB"}}, ["InstanceCountMismatch"]),
        ({"store_id": str(uuid.uuid4())}, ["StoreMismatch"]),
        ({"store_id": None}, []),
        ({"reshard_topology": {"db_instance_num": 7}}, []),
        ({"config": {"memory": "much"}}, ["SettingInvalid"]),
    ]:
        pod.declare(**changes)
        report = pod.await_report(lambda report, expected=expected: reasons(report) == expected)
        assert (report.phase, report.serving, report.refusal) == ("Stable", True, None)
        assert pod.run.engine_pid == engine

    report = pod.declare(stopped=True)
    assert (report.phase, report.serving, report.refusal) == ("Stable", False, None)
    assert not is_listening(pod.address)
    pod.declare()
    engine = pod.await_serving()

    pod.declare(count=5)
    kill(engine)
    pod.await_refusal("InstanceCountMismatch")


def test_new_settings_and_passwords_fail_no_request_and_bad_ones_lose_no_engine(pod, kiwi_3):
    pod.use_engine('if grep -q ^timeout=13 "$2"; then echo unlucky; exit 1; fi')
    pod.start_with_store(kiwi_3.volume)
    engine = pod.await_serving()
    with counting(pod.address, PASSWORD):
        pod.declare(config={"memory": "9MB"})
        engine = pod.await_serving(other_than=engine)
        pod.mount("password", "second\n")
        wait_until(lambda: pod.accepts("second"), "the new password")
        assert not pod.accepts(PASSWORD)

        pod.mount("password", "third#")
        pod.await_warning("PasswordInvalid")
        assert pod.run.engine_pid == engine

        pod.declare(config={"timeout": "13"})
        report = pod.await_report(lambda r: r.serving and "SettingsRejected" in reasons(r))
    assert "unlucky" in report.warnings[0].found
    assert pod.ask("GET", "absent", password="second") is None
    (config,) = pod.run.path.glob("launch-*/kiwi.conf")
    assert "memory=9MB" in config.read_text()
    assert not any(word in pod.output for word in (PASSWORD, "second\n", "third"))


@pytest.mark.slow
def test_the_sidecars_container_and_kiwis_can_restart(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume, config={"memory": "8MB"})
    engine = pod.await_serving()
    pod.declare(config={"memory": "9MB"})
    engine = pod.await_serving(other_than=engine)

    kill(pod.control_process.pid)
    assert pod.ask("GET", "absent") is None
    assert pod.await_serving() == engine
    assert pod.sidecar.poll() is None
    assert pod.report().declaration.config == {"memory": "9MB"}  # not the stale mounted one

    pod.launcher.terminate()
    assert pod.launcher.wait(60) == 0
    assert pod.await_report(lambda report: not report.serving).refusal is None
    assert "EngineFailed" not in pod.output
    pod.start_launcher()
    engine = pod.await_serving(other_than=engine)

    pod.sidecar.terminate()
    assert pod.sidecar.wait(60) == 0
    assert pod.run.engine_pid == engine


def test_a_failing_engine_is_reported_in_its_own_words_and_tried_again(pod, kiwi_3):
    pod.use_engine("echo 'libgcc is missing' >&2; exit 127")
    pod.start_with_store(kiwi_3.volume)
    assert (
        "status 127, saying: libgcc is missing" in pod.await_refusal("EngineFailed").refusal.found
    )
    pod.use_engine()
    pod.await_serving()
    assert pod.report().refusal is None


@pytest.mark.slow
def test_an_engine_that_stops_answering_is_reported_but_not_killed(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    engine = pod.await_serving()
    os.kill(engine, signal.SIGSTOP)
    assert not pod.await_warning("EngineUnresponsive").serving
    os.kill(engine, signal.SIGCONT)
    assert pod.await_serving() == engine


@pytest.mark.slow
def test_a_report_has_the_usage_and_counts_an_engines_crashes(pod, kiwi_3):
    def is_busy(report):
        pod.ask("GET", "k")
        return report.usage and report.usage.requests_per_second

    pod.start_with_store(kiwi_3.volume)
    engine = pod.await_serving()
    report = pod.await_report(is_busy)
    assert report.usage.keys_in_tables > 0 and report.usage.engine_memory_bytes > 1 << 20
    assert report.usage.volume_free_bytes == pytest.approx(shutil.disk_usage(pod.volume).free, 0.1)
    assert reasons(report) == []
    for _ in range(2):
        os.kill(engine, signal.SIGKILL)
        engine = pod.await_serving(other_than=engine)
    (warning,) = pod.report().warnings
    assert warning.reason == "EngineCrashed"
    assert warning.found.startswith("2 crashes, the last of one that was killed by SIGKILL")


@pytest.mark.slow
def test_a_missing_launcher_is_reported(pod, kiwi_3):
    shutil.copytree(kiwi_3.volume, pod.volume)
    pod.mount("declaration", json.dumps(pod.declaration()))
    pod.start_router()
    pod.start_sidecar()
    assert pod.await_warning("LauncherAbsent").refusal is None
    pod.start_launcher()
    pod.await_serving()
    assert reasons(pod.report()) == []


@pytest.mark.slow
def test_a_stopped_store_is_left_unlocked_and_still_takes_requests(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    pod.await_serving()
    pod.declare(stopped=True)
    wait_until(lambda: kiwi_store("accept", pod.volume, "--yes", status=None).returncode == 0, "it")

    assert pod.put("intent", intent(1, 4, approval="Manual")).phase == "Preparing"
    assert kiwi_store_json("reshard", pod.volume, "--abort")["result"] == "Aborted"
    wait_until(lambda: kiwi_store("accept", pod.volume, "--yes", status=None).returncode == 0, "it")
    pod.declare()
    pod.await_serving()


@pytest.mark.slow
def test_engines_that_a_switch_leaves_running_have_their_wals_synced(pod, routed, failpoints):
    pod.env |= failpoints.environment
    pod.start_with_store(routed)
    pod.await_serving()
    failpoints.arm("engine-stopped")
    pod.put("intent", intent(1, 3, "Redis", slots=[{"first": 0, "last": 0, "instance": 1}]))
    failpoints.wait("engine-stopped")
    assert list(pod.run.engine_pids) == [2]
    syncs = "wal_sync_duration_seconds_count"
    before = pod.await_metrics(lambda found: found["engines_serving"] == 1)[syncs]
    assert pod.await_metrics(lambda found: found[syncs] > before + 1)["phase Switching"] == 1
    failpoints.release("engine-stopped")
    assert pod.await_report(lambda report: report.last_reshard).last_reshard.result == "Finished"


@pytest.mark.slow
def test_a_reshard_finishes_whatever_is_declared_meanwhile(pod, kiwi_3, failpoints):
    pod.env |= failpoints.environment
    pod.start_with_store(kiwi_3.volume)
    engine = pod.await_serving()
    status, content = pod.call("PUT", "intent", intent(7, 4))
    assert (status, json.loads(content)["reason"]) == (409, "EpochMoved")

    assert pod.put("intent", intent(1, 5, approval="Manual")).phase == "Preparing"
    assert pod.put("intent", {"epoch": 1, "request": None}).last_reshard.result == "Aborted"

    digest = pod.put("intent", intent(1, 4, approval="Manual")).reshard.plan.digest
    pod.declare(config={"memory": "9MB"})
    pod.await_warning("RestartPending")
    assert pod.run.engine_pid == engine
    for password in ("clients have it already", PASSWORD):
        pod.mount("password", password)
        wait_until(lambda password=password: pod.accepts(password), "the password")
    assert pod.run.engine_pid == engine

    failpoints.arm("engine-stopped")
    pod.put("intent", intent(1, 4, approval="Manual", approved_plan=digest))
    failpoints.wait("engine-stopped")
    pod.mount("password", "#")
    (pod.run.path / "declaration.json").write_text(json.dumps(pod.declaration(9)))  # as if sent
    assert not pod.report().serving
    failpoints.release("engine-stopped")
    report = pod.await_report(lambda report: report.reshard is None and report.serving)
    assert (report.last_reshard.result, report.topology.db_instance_num) == ("Finished", 4)
    pod.await_warning("InstanceCountMismatch")

    engine = pod.run.engine_pid
    pod.declare(config={"memory": "9MB"})
    pod.await_serving(other_than=engine)
    assert differences(kiwi_3.expected, read_server(pod.address, password=PASSWORD)) == []
    assert len(list(pod.run.path.glob("launch-*"))) == 1


@pytest.mark.slow
def test_a_reshard_outlasts_the_end_of_kiwis_container(pod, kiwi_3, failpoints):
    pod.env |= failpoints.environment
    rehearsing = pod.folder / "rehearsing"
    pod.use_engine(f'if grep -q /rehearsal/ "$2" && mkdir "{rehearsing}"; then exec sleep 2; fi')
    pod.start_with_store(kiwi_3.volume)
    pod.await_serving()
    former = data_dir(pod.volume)
    failpoints.arm("commit-fenced")
    pod.put("intent", intent(1, 4))
    wait_until(rehearsing.exists, "the rehearsal")
    pod.launcher.terminate()
    pod.launcher.wait(60)
    pod.start_launcher()

    failpoints.wait("commit-fenced")
    pod.launcher.terminate()
    pod.launcher.wait(60)
    failpoints.release_all()
    pod.declare(stopped=True)
    pod.start_launcher()
    time.sleep(1.5)  # for the reshard to ask for the engine again
    assert (pod.report().phase, former.exists(), pod.run.engine_pid) == ("Switching", True, None)
    pod.declare()
    assert pod.await_report(lambda report: report.last_reshard).last_reshard.result == "Finished"


@pytest.mark.slow
def test_older_metadata_does_not_take_a_serving_engine_away(pod, kiwi_3):
    pod.start_with_store(kiwi_3.volume)
    pod.await_serving()
    kiwi_store_json("reshard", pod.volume, "--to", 4)
    engine = pod.await_serving()
    pod.kill_sidecar_container()
    shutil.rmtree(pod.volume / "meta")
    shutil.copytree(kiwi_3.volume / "meta", pod.volume / "meta")
    pod.start_sidecar()
    assert pod.await_warning("GenerationRetired").serving
    assert pod.run.engine_pid == engine
