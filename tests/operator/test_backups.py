"""What the operator gives a sidecar for backups and restores. No S3 server is called."""

import json

from kiwi_model.backup.credentials import BACKUP_KEY, RESTORE_KEY
from kiwi_model.protocol import BackupReport, BackupSuccess, revision_of
from tests.support.operator import NOON, claim, report

S3 = {"url": "s3://bucket/orders", "credentialsSecretRef": {"name": "s3"}}
KEYS = {"AWS_ACCESS_KEY_ID": "the-id", "AWS_SECRET_ACCESS_KEY": "s3cret-1"}


def credentials_in(bench):
    return sorted(bench.secret("orders-token").keys() - {"token", "passwords.json"})


def declared(bench):
    return bench.sidecar.declarations[-1]


def test_credentials_are_copied_rotated_and_removed_with_no_new_pod(bench, operator, metrics):
    bench.serve()
    bench.put_secret("s3", KEYS | {"AWS_SECRET_ACCESS_KEY": "s3cret-1\r\n", "other": "unrelated"})
    terms = {"schedule": "30 2 * * MON-FRI", "timeZone": "Europe/Paris", "retention": {"daily": 7}}
    bench.apply(backup=S3 | terms)
    bench.until_condition("Reconciling", "Settled")
    mounted, first = bench.secret("orders-token"), declared(bench).backup
    assert json.loads(mounted[BACKUP_KEY]) == KEYS
    assert first.model_dump(exclude_none=True) == {
        "url": "s3://bucket/orders",
        "schedule": "30 2 * * MON-FRI",
        "time_zone": "Europe/Paris",
        "retention": {"daily": 7},
        "owner": bench.get("api/v1", "persistentvolumeclaims", "orders-data")["metadata"]["uid"],
        "credentials_revision": revision_of(
            mounted[BACKUP_KEY].encode(), mounted["token"].encode()
        ),
    }

    age = "store_backup_last_success_timestamp_seconds"
    assert metrics(age, namespace=bench.kubectl.namespace) == 0
    done = BackupSuccess(backup_id="b", started_at=NOON, ended_at=NOON, size_bytes=9, sent_bytes=1)
    bench.sidecar.set(backup=BackupReport(url=first.url, declared_at=NOON, last_success=done))
    bench.put_secret("s3", KEYS | {"AWS_SECRET_ACCESS_KEY": "s3cret-2"})
    bench.until("a new revision", lambda: declared(bench).backup != first)
    assert "s3cret-2" in bench.secret("orders-token")[BACKUP_KEY]
    bench.until("the backup to show", lambda: "backup" in bench.status())
    assert metrics(age, namespace=bench.kubectl.namespace) == NOON.timestamp()
    public = bench.kubectl("get", "kiwistores,configmaps,statefulsets,events", "--output=yaml")
    assert "s3cret" not in public + operator.log.read_text()

    bench.apply()
    bench.until_condition("Reconciling", "Settled")
    assert (credentials_in(bench), declared(bench).backup) == ([], None)
    assert bench.stateful_set()["metadata"]["generation"] == 1


def test_each_removal_is_one_event_also_when_the_sidecar_restarts(bench):
    def told():
        found = bench.kubectl("get", "events", "--field-selector=reason=BackupRemoved", "-o=json")
        return sorted(one["message"] for one in json.loads(found)["items"])

    def remove(count, *latest):
        removals = {"removed_count": count, "last_removed": latest}
        bench.sidecar.set(backup=BackupReport(url=S3["url"], declared_at=NOON, **removals))
        bench.full_pass()

    bench.put_secret("s3", KEYS)
    bench.serve(backup=S3)
    remove(2, "a", "b")
    bench.sidecar.set(backup=None)
    bench.full_pass()
    remove(2, "a", "b")
    remove(3, "a", "b", "c")
    remove(9, "h", "i")
    bench.until("the last Event", lambda: any("h, i" in one for one in told()))
    assert told() == [
        "Retention removed a, b from s3://bucket/orders.",
        "Retention removed c from s3://bucket/orders.",
        "Retention removed h, i from s3://bucket/orders. The sidecar's log names 4 more.",
    ]


def test_the_last_good_credentials_outlive_their_secret_but_serve_no_other_url(bench):
    bench.apply(backup=S3)
    bench.until_condition("Stalled", "CredentialsNotFound")
    assert bench.children() == {}
    bench.put_secret("s3", KEYS)
    bench.serve(backup=S3)
    good = bench.secret("orders-token"), declared(bench)

    bench.put_secret("s3", KEYS | {"AWS_SECRET_ACCESS_KEY": ""})
    status = bench.until_condition("Stalled", "BackupCredentialsInvalid")
    assert status["Stalled"]["message"].endswith("Correct Secret s3.")
    assert (bench.secret("orders-token"), declared(bench)) == good

    bench.apply(backup=S3 | {"url": "s3://another"})
    bench.until_condition("Stalled", "BackupCredentialsInvalid")
    assert credentials_in(bench) == []
    # Still declared, so that no reshard switches without it.
    backup = declared(bench).backup
    assert (backup.url, backup.credentials_revision) == ("s3://another", None)


def test_a_bad_setting_leaves_the_pod_the_credentials_that_were_declared(bench):
    bench.put_secret("s3", KEYS)
    bench.put_secret("next", KEYS | {"AWS_SECRET_ACCESS_KEY": "s3cret-2"})
    bench.serve(backup=S3)
    good = bench.secret("orders-token"), declared(bench)
    for fields in ({"backup": S3 | {"credentialsSecretRef": {"name": "next"}}}, {}):
        bench.apply(**fields, config={"timeout": "soon"})
        bench.until_condition("Stalled", "SettingInvalid")
        assert (bench.secret("orders-token"), declared(bench)) == good


def test_a_restore_is_declared_only_until_the_store_has_data(bench):
    bench.put_secret("s3", KEYS)
    bootstrap = {"restore": S3 | {"backup": "20300101T120000Z-1a2b3c4d"}}
    bench.apply(bootstrap=bootstrap)
    bench.start_pod()
    bench.until_condition("Reconciling", "CheckingVolume")
    assert declared(bench).restore.backup_id == "20300101T120000Z-1a2b3c4d"
    assert json.loads(bench.secret("orders-token")[RESTORE_KEY]) == KEYS

    bench.sidecar.set(**dict(report()))
    bench.until_condition("Reconciling", "Settled")
    bench.kubectl("delete", "secret", "s3")
    bench.full_pass()
    bench.until_condition("Stalled", "NoProblem")
    assert (declared(bench).restore, credentials_in(bench)) == (None, [])


def test_a_directory_counts_as_safe_only_on_a_claim_of_its_own(bench):
    backup = {"url": "local:///backups/orders"}
    assert [one["reason"] for one in bench.serve(backup=backup)["warnings"]] == [
        "BackupDiskUnknown"
    ]

    # A pod that names a missing claim is never scheduled.
    bench.apply(backup=backup, sidecar={"backupClaim": "nfs"})
    assert "backupClaim" in bench.until_condition("Stalled", "ClaimNotFound")["Stalled"]["message"]
    assert bench.stateful_set()["metadata"]["generation"] == 1

    bench.kubectl.apply(claim("nfs"))
    assert bench.until_condition("Reconciling", "UpdatingPod")["warnings"] == []
    pod, mount = bench.template(), {"name": "backups", "mountPath": "/backups"}
    assert {"name": "backups", "persistentVolumeClaim": {"claimName": "nfs"}} in pod["volumes"]
    containers = pod["initContainers"] + pod["containers"]
    assert [one["name"] for one in containers if mount in one["volumeMounts"]] == ["sidecar"]

    bench.finish_rollout()
    bench.kubectl("delete", "pvc", "nfs", "--wait=false")
    bench.apply(backup=backup, sidecar={"backupClaim": "nfs"}, image="kiwi:2")
    bench.until_condition("Stalled", "ClaimBeingDeleted")
    assert bench.template() == pod
    bench.apply()
    bench.until_condition("Reconciling", "UpdatingPod")
