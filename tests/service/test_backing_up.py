"""The sidecar's own backups and restores. What a backup holds is tested in `tests/backup`."""

import json
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from kiwi_model.backup.credentials import BACKUP_KEY, RESTORE_KEY, Credentials
from kiwi_model.protocol import Remote, revision_of
from kiwi_model.refusal import Refusal
from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.control.backups import credentials
from tests.service.pod import PASSWORD, TOKEN, declaration, intent, metrics_page, reasons
from tests.support.engines import free_port
from tests.support.serving import is_listening, is_running, kill, serving, wait_until
from tests.support.volumes import KIWI_STORE, kiwi_store, kiwi_store_json


@pytest.fixture
def url(tmp_path):
    return f"local://{tmp_path}/backups"


@pytest.fixture(scope="module")
def stored(kiwi_3, tmp_path_factory):
    """The URL of one backup. Only to be read."""
    url = f"local://{tmp_path_factory.mktemp('backups')}"
    kiwi_store("backup", kiwi_3.volume, "--to", url)
    return url


def encoded(secret):
    """The mounted file and its revision, as the operator makes them."""
    content = Credentials.from_secret({key: text.encode() for key, text in secret.items()}).encode()
    return content.decode(), revision_of(content, TOKEN.encode())


def listed(place, **options):
    return [one["id"] for one in kiwi_store_json("backups", place, **options)["backups"]]


def await_backup(pod, condition):
    return pod.await_report(lambda report: report.backup and condition(report.backup)).backup


def await_success(pod, *, after=None):
    return await_backup(pod, lambda one: one.last_success not in (None, after)).last_success


def move_history(pod, shift):
    """As if that much time had passed, or the clock had been that wrong, while it was down."""
    pod.kill_sidecar_container()
    path = pod.volume / "work/backups.json"
    record = json.loads(path.read_text())
    for field in ("started_at", "ended_at"):
        record["report"]["last_success"][field] = (datetime.now(UTC) + shift).isoformat()
    path.write_text(json.dumps(record))
    pod.start_sidecar()


@pytest.mark.slow
def test_with_no_operator_it_backs_up_at_once_and_makes_up_for_missed_runs(pod, kiwi_3, url):
    pod.start_with_store(kiwi_3.volume, backup={"url": url, "schedule": "@yearly"})
    first = await_success(pod)
    new_year = datetime(first.started_at.year + 1, 1, 1, tzinfo=UTC)
    found = pod.await_metrics(lambda found: found.get("backup_last_size_bytes"))
    assert found["backup_due_timestamp_seconds"] == new_year.timestamp()
    assert f"last at {first.started_at:%F %T}" in kiwi_store("status", pod.volume).stdout

    kill(pod.control_process.pid)
    backup = await_backup(pod, lambda backup: True)
    assert (backup.last_success, backup.next_at, backup.running) == (first, new_year, None)

    move_history(pod, timedelta(days=-1200))
    backup = await_backup(pod, lambda backup: backup.next_at == new_year)
    assert listed(url) == [first.backup_id, backup.last_success.backup_id]


@pytest.mark.slow
def test_a_history_from_a_wrong_clock_delays_no_backup(pod, kiwi_3, url):
    pod.start_with_store(kiwi_3.volume, backup={"url": url, "schedule": "@daily"})
    first = await_success(pod)
    move_history(pod, timedelta(days=400))
    assert await_success(pod).backup_id != first.backup_id


@pytest.mark.slow
def test_a_request_gets_a_backup_of_its_own_after_the_running_one(pod, kiwi_3, url, failpoints):
    pod.env |= failpoints.environment
    pod.start_with_store(kiwi_3.volume)
    pod.await_serving()
    assert kiwi_store_json("backup", pod.volume, status=3)["reason"] == "BackupNotDeclared"

    failpoints.arm("backup-pieces-flushed")
    pod.declare(backup={"url": url, "schedule": "often", "retention": {"last": 1}})
    running = failpoints.wait("backup-pieces-flushed")
    assert await_backup(pod, lambda backup: backup.running.step).last_success is None
    assert reasons(pod.report()) == ["ScheduleInvalid"]
    pod.ask("SET", "late", "write")
    assert pod.call("POST", "backup")[0] == 200
    command = [*KIWI_STORE, "backup", pod.volume, "--json", "--progress-lines"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as asking:
        assert json.loads(asking.stderr.readline()).keys() == {"share", "step"}
        assert [child.pid for child in pod.control_process.children()] == [running]
        failpoints.release("backup-pieces-flushed")
        made = json.loads(asking.communicate()[0])
    assert listed(pod.volume) == [made["backup_id"]]
    assert failpoints.passed.count("backup-committed") == 2
    kiwi_store("restore", pod.folder / "restored", "--from", url)
    assert '"write"' in kiwi_store("dump", pod.folder / "restored").stdout


def test_a_backup_ends_with_its_sidecar_and_counts_as_failed(pod, kiwi_3, url, failpoints):
    pod.env |= failpoints.environment
    failpoints.arm("backup-snapshot-taken")
    pod.start_with_store(kiwi_3.volume, backup={"url": url})
    child = psutil.Process(failpoints.wait("backup-snapshot-taken"))
    kill(pod.control_process.pid)
    wait_until(lambda: not is_running(child), "the backup's process to end")
    backup = await_backup(pod, lambda backup: backup.last_failure)
    assert backup.last_failure.cause.reason == "BackupInterrupted"
    assert backup.next_at > backup.last_failure.ended_at
    assert backup.due_at == backup.declared_at


def test_a_refused_store_is_not_backed_up_and_is_overdue(pod, kiwi_3, url):
    pod.start_with_store(kiwi_3.volume, count=5, backup={"url": url})
    pod.await_refusal("InstanceCountMismatch")
    assert kiwi_store_json("backup", pod.volume, status=3)["reason"] == "InstanceCountMismatch"
    found = pod.await_metrics(lambda found: "backup_due_timestamp_seconds" in found)
    assert found["backup_due_timestamp_seconds"] <= time.time()
    assert found["backup_last_success_timestamp_seconds"] == 0
    assert not (pod.volume / "work/backups.json").exists()


@pytest.mark.slow
def test_a_switch_waits_for_a_backup_and_the_store_serves_while_that_fails(pod, kiwi_3, url):
    blocker = pod.folder / "backups"
    blocker.touch()
    pod.start_with_store(kiwi_3.volume, backup={"url": url})
    engine = pod.await_serving()
    pod.put("intent", intent(1, 4))
    found = pod.await_metrics(lambda found: found.get("reshard_waiting BackupFailed"))
    assert (found["serving"], found["epoch"], pod.run.engine_pid) == (1, 1, engine)
    assert found["backup_consecutive_failures"] >= 1

    blocker.unlink()
    pod.declare(backup={"url": url, "schedule": "@yearly"})  # any change ends the back-off
    report = pod.await_report(lambda report: report.last_reshard)
    assert (report.last_reshard.result, report.backup.is_failing) == ("Finished", False)
    assert [one["epoch"] for one in kiwi_store_json("backups", url)["backups"]] == [1]


def test_only_the_declared_credentials_are_used_and_none_leaks(pod, kiwi_3, s3, failpoints):
    pod.env |= s3.environment | failpoints.environment  # these would work
    url = f"s3://{s3.bucket}/{pod.folder.name}"
    pod.start_with_store(kiwi_3.volume, backup={"url": url})
    failure = await_backup(pod, lambda backup: backup.last_failure).last_failure
    assert failure.cause.reason == "CredentialsMissing"

    wrong, revision = encoded(s3.secret | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    pod.mount(BACKUP_KEY, wrong)
    pod.declare(backup={"url": url, "credentials_revision": revision})
    denied = await_backup(pod, lambda backup: backup.last_failure != failure).last_failure
    assert denied.cause.reason == "BackupAccessDenied"

    right, revision = encoded(s3.secret)
    pod.declare(backup={"url": url, "credentials_revision": revision})
    backup = await_backup(pod, lambda backup: backup.running and backup.running.waiting_for)
    assert backup.running.waiting_for.reason == "CredentialsPending"
    failpoints.arm("backup-pieces-flushed")
    pod.mount(BACKUP_KEY, right)
    failpoints.wait("backup-pieces-flushed")
    trees = [
        psutil.Process(one.pid).children(recursive=True) for one in (pod.sidecar, pod.launcher)
    ]
    seen = [" ".join(process.cmdline()) for tree in trees for process in tree]
    failpoints.release("backup-pieces-flushed")
    made = await_success(pod)
    assert pod.report().backup.last_failure == denied
    assert listed(pod.volume, env=pod.env | {"AWS_SECRET_ACCESS_KEY": "other"}) == [made.backup_id]

    seen += [pod.output, pod.report().model_dump_json(), metrics_page(pod.metrics_port)]
    seen += [(pod.volume / "work/backups.json").read_text(), denied.model_dump_json()]
    secrets = ["hunter2", s3.secret_key, PASSWORD, TOKEN]
    assert [secret for secret in secrets if secret in "".join(seen)] == []


def test_credentials_that_never_arrive_are_a_failure_in_the_end(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(TOKEN)
    keyring = credentials.Keyring(tmp_path / "token", BACKUP_KEY)
    remote = Remote(url="s3://bucket", credentials_revision="0")
    with pytest.raises(credentials.Pending):
        keyring.file_for(remote)
    monkeypatch.setattr(credentials, "MOUNT_WAIT_SECONDS", 0)
    with pytest.raises(Refusal, match="CredentialsMissing"):
        keyring.file_for(remote)


@pytest.mark.slow
def test_a_restore_resumes_into_the_declared_topology_and_serves_only_when_whole(
    pod, kiwi_3, stored, failpoints
):
    pod.env |= failpoints.environment
    wanted = declaration(2, restore={"url": stored}, reshard_topology={"db_instance_num": 4})
    pod.start(wanted)
    assert pod.await_report(lambda report: report.declaration).restore is None  # it may be stale

    failpoints.arm("restore-fetched")
    pod.put("declaration", wanted)
    failpoints.wait("restore-fetched")
    report = pod.await_report(lambda report: report.restore and report.restore.step)
    assert (report.phase, report.store_id, is_listening(pod.address)) == (None, None, False)
    failpoints.forget()
    kill(pod.control_process.pid)
    report = pod.await_report(lambda report: report.phase)
    assert "restore-piece-written" not in failpoints.passed
    assert (report.phase, report.topology.db_instance_num, report.restore) == ("Stable", 4, None)

    identified = declaration(2, store_id=str(report.store_id), restore={"url": stored})
    pod.put("declaration", identified)
    pod.await_serving()
    assert differences(kiwi_3.expected, read_server(pod.address, password=PASSWORD)) == []

    pod.put("declaration", identified | {"stopped": True})
    wait_until(lambda: kiwi_store("accept", pod.volume, "--yes", status=None).returncode == 0, "it")
    shutil.rmtree(pod.volume)
    assert pod.put("declaration", identified).refusal.reason == "StoreLost"


def test_a_restore_that_cannot_be_made_is_refused_and_creates_no_store(pod, stored, failpoints):
    pod.env |= failpoints.environment
    pod.start(declaration(3))
    for source, reason in [
        ({"url": stored, "backup_id": "20200101T000000Z-00000000"}, "BackupNotFound"),
        ({"url": "s3://key:hunter2@bucket"}, "BackupUrlInvalid"),
        ({"url": "s3://bucket"}, "CredentialsMissing"),
    ]:
        pod.put("declaration", declaration(3, restore=source))
        assert pod.await_refusal(reason).store_id is None
    assert "hunter2" not in pod.output

    failpoints.arm("restore-fetched")
    pod.put("declaration", declaration(3, restore={"url": stored}))
    child = psutil.Process(failpoints.wait("restore-fetched"))
    pod.mount(RESTORE_KEY, "stale")
    pod.put("declaration", declaration(3, restore={"url": "s3://b", "credentials_revision": "1"}))
    report = pod.await_report(lambda report: report.restore and report.restore.waiting_for)
    assert (report.refusal, report.store_id, is_running(child)) == (None, None, False)


def test_a_damaged_backup_is_not_fetched_anew_at_each_retry(pod, stored):
    folder = shutil.copytree(stored.removeprefix("local://"), pod.folder / "backups")
    piece = max(folder.glob("*/pieces/*"), key=lambda one: one.stat().st_size)
    piece.write_bytes(piece.read_bytes()[::-1])
    pod.start(declaration(3))
    pod.put("declaration", declaration(3, restore={"url": f"local://{folder}"}))
    assert pod.await_refusal("BackupDamaged").store_id is None
    assert [one for one in pod.volume.glob("work/restore/files/**/*.sst") if one.stat().st_size]


@pytest.mark.slow
def test_run_backs_up_by_options(volume, url):
    arguments = ["run", volume, "--instances", 3, "--port", free_port()]
    kiwi_store(*arguments, "--keep-last", 1, status=2)
    refusal = kiwi_store_json(*arguments, "--backup-to", url, "--backup-schedule", "x", status=3)
    assert refusal["reason"] == "ScheduleInvalid"
    with serving(volume, 3, options=["--backup-to", url, "--keep-last", 1]) as service:
        service.await_report(lambda report: report.backup and report.backup.last_success)
        made = service.command("backup")
        assert listed(volume) == [made["backup_id"]]
        (removed,) = made["removed"]
        assert service.output.count(f"Removed the expired backup {removed}") == 1


@pytest.mark.slow
def test_under_run_the_backup_that_a_switch_waited_for_outlives_the_next(volume, url):
    with serving(volume, 3, options=["--backup-to", url, "--keep-last", 1]) as service:
        service.command("reshard", "--to", 2)
        (before,) = listed(url)
        after = service.command("backup")
    assert (listed(url), after["removed"]) == ([before, after["backup_id"]], [])


@pytest.mark.slow
def test_a_removal_is_reported_though_the_sidecar_is_killed_in_the_pruning(
    pod, kiwi_3, url, failpoints
):
    pod.env |= failpoints.environment
    pod.start_with_store(kiwi_3.volume, backup={"url": url, "retention": {"last": 1}})
    first = await_success(pod).backup_id
    failpoints.arm("prune-entry-removed")
    pod.call("POST", "backup")
    wait_until(lambda: 'last_removed":["' in (pod.volume / "work/backups.json").read_text(), "it")
    kill(pod.control_process.pid)
    backup = await_backup(pod, lambda backup: backup.last_failure)
    assert (backup.removed_count, backup.last_removed) == (1, (first,))


@pytest.mark.slow
def test_the_schedule_and_the_retry_come_by_themselves(pod, kiwi_3, url):
    blocker = pod.folder / "backups"
    blocker.touch()
    pod.start_with_store(kiwi_3.volume, backup={"url": url, "schedule": "* * * * *"})
    await_backup(pod, lambda backup: backup.last_failure)
    blocker.unlink()
    first = await_success(pod)
    slot = first.started_at.replace(second=0, microsecond=0) + timedelta(minutes=1)
    assert await_success(pod, after=first).started_at >= slot
