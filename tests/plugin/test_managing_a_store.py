"""Real `kubectl kiwi` calls, on a real API server with the operator and a serving store."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from kiwi_model.protocol import STORE_DIRECTORY
from kiwi_sandbox.readback import Client
from kiwi_sandbox.sandbox import Store
from tests.plugin.stores import ask, await_settled, await_waiting, generation_of, spec_of
from tests.support.fixtures import unpack
from tests.support.s3 import s3_server

RESTARTED_AT = "kiwistore.io/restarted-at"


def grant(kubectl, user, *rules):
    rbac = "rbac.authorization.k8s.io"
    named = {"apiVersion": f"{rbac}/v1", "metadata": {"name": user}}
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    }
    kubectl.apply(
        {**named, "kind": "Role", "rules": rules}, {**named, "kind": "RoleBinding", **binding}
    )


def documented_rules(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "plugin.md").read_text()
    (role,) = (one for one in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL) if "Role" in one)
    return yaml.safe_load(role)["rules"]


def test_a_reshard_is_planned_approved_and_folded_and_abort_is_right_at_each_point(
    kiwi, new_store, operator_away
):
    store = new_store()
    ask(store, "SET", "kept", "yes")
    plan = kiwi("plan", "orders", "--to", "4").stdout
    (digest,) = re.findall(r"^Digest +(\w+)$", plan, re.MULTILINE)
    assert re.search(r"Slots that move +49,150\n", plan)  # those where slot % 3 != slot % 4
    assert "   3 ...+...+...+" in plan
    assert generation_of(store) == 1

    kiwi("reshard", "orders", "--to=4", "--approval=manual")
    assert await_waiting(store).reshard.plan.digest == digest
    assert kiwi.json("approve", "orders", "0" * 16, status=3)["reason"] == "PlanDiffers"
    assert "approvedPlan" not in spec_of(store)["reshard"]
    approved = kiwi("approve", "orders", digest, "--watch")
    assert digest in approved.stderr
    assert "kubectl-kiwi" not in store.kubectl("get", "kiwi", "-o=yaml", "--show-managed-fields")
    assert "The store has 4 instances" in approved.stdout
    too_late = kiwi.json("abort", "orders", status=3)
    assert too_late["reason"] == "ReshardCommitted"
    assert "reshard orders --to=3" in too_late["next_step"]

    # The spec's top level still says 3, so removing `reshard` would leave the store stalled.
    assert kiwi.json("reshard", "orders", "--to=5")["needs_approval"]
    await_waiting(store)
    with operator_away():
        assert kiwi.json("abort", "orders") == {"aborted": True, "changed": True}
        seen = kiwi.json("status", "orders")
    assert (seen["live"]["phase"], seen["recorded"]["phase"]) == ("Stable", "Preparing")
    assert seen["recorded_is_stale"]
    assert spec_of(store)["reshard"] == {
        "dbInstanceNum": 4,
        "routing": "Kiwi",
        "approval": "Manual",
    }
    await_settled(store)

    kiwi("reshard", "orders", "--fold")
    assert (spec_of(store)["dbInstanceNum"], "reshard" in spec_of(store)) == (4, False)
    assert kiwi("cli", "orders", "GET", "kept").stdout == "yes\n"


@pytest.mark.slow
def test_a_store_in_git_gets_a_patch_or_a_warning_and_the_documented_rights_suffice(
    kiwi, kubectl, new_store, pytestconfig
):
    by_hand = {RESTARTED_AT: "yesterday"}  # which sorts after any time
    store = new_store(dbInstanceNum=2, routing="Redis", podAnnotations=by_hand)
    kubectl("label", "kiwistore", "orders", "kustomize.toolkit.fluxcd.io/name=apps")
    grant(kubectl, "keeper", *documented_rules(pytestconfig))
    request = [
        "--move=0-4095:1",
        "--approval=Manual",
        "--rate-limit=50mib",
        "--switch-window=2:00-4:30",
    ]
    printed = kiwi("reshard", "orders", *request, "--print-patch")
    assert generation_of(store) == 1
    assert f"   0 {'-' * 16}{'#' * 16}{'.' * 32}" in printed.stderr
    assert f"   1 {'+' * 16}{'.' * 16}{'#' * 32}" in printed.stderr
    kubectl("patch", "kiwistore", "orders", "--type=merge", "-p", printed.stdout)
    assert spec_of(store)["reshard"] == {
        "dbInstanceNum": 2,
        "routing": "Redis",
        "slots": [{"first": 0, "last": 4095, "instance": 1}],
        "approval": "Manual",
        "rateLimit": "50Mi",
        "switchWindow": {"start": "02:00", "end": "04:30", "timeZone": "UTC"},
    }
    await_waiting(store)
    shown = kiwi("status", "orders", "--as=keeper").stdout
    assert f"   0 {'#' * 32}{'.' * 32}" in shown
    assert "AwaitingApproval" in shown
    assert store.password() not in shown

    grant(
        kubectl, "reader", *(one | {"verbs": ["get"]} for one in documented_rules(pytestconfig)[:1])
    )
    limited = kiwi("status", "orders", "--as=reader", status=1).stdout
    assert "NOT LIVE" in limited
    assert "Forbidden" in limited

    aborted = kiwi("abort", "orders", "--as=keeper")
    assert "Flux manages orders" in aborted.stderr
    assert "reshard" not in spec_of(store)
    assert kiwi.json("audit", "orders", "--as=keeper")["hidden_keys"] == 0

    pod = kubectl.get("pod", "orders-0")["metadata"]["uid"]
    stamp = kiwi.json("restart", "orders", "--watch", "--as=keeper")["restarted_at"]
    successor = kubectl.get("pod", "orders-0")["metadata"]
    assert successor["uid"] != pod
    assert successor["annotations"][RESTARTED_AT] == stamp
    assert ask(store, "SET", "key", "value")
    assert "kiwi-restart" not in kubectl("get", "kiwi", "-o=yaml", "--show-managed-fields")


def test_what_is_out_of_reach_is_named(running, kiwi, kubectl):
    assert kiwi.json("status", "nothing", status=1)["reason"] == "StoreNotFound"
    assert kiwi.json("status", "--as=stranger", status=1)["reason"] == "Forbidden"
    store = Store(running, "orders", kubectl)
    kubectl.apply(store.manifest(dbInstanceNum=1, storage={"existingClaim": "absent"}))
    store.wait_until("to stall", lambda status: status.conditions)
    assert kiwi.json("plan", "orders", "--to=2", status=1)["reason"] == "PodUnavailable"
    assert kiwi.json("backup", "orders", status=3)["reason"] == "BackupNotDeclared"
    row = kiwi("status").stdout.splitlines()[1]
    assert re.fullmatch(r"orders .* recorded +ClaimNotFound, PodUnavailable", row)


@pytest.mark.slow
def test_a_backup_is_taken_listed_and_shown_with_the_operator_away(
    kiwi, new_store, operator_away, tmp_path
):
    store = new_store(dbInstanceNum=1, backup={"url": f"local://{tmp_path}/backups"})
    ask(store, "SET", "key", "value")
    store.wait_until("to have a destination", lambda status: status.backup)
    with operator_away():
        taken = kiwi.json("backup", "orders")["backup_id"]
        assert re.search(rf"{taken} .* ~[0-9]", kiwi("backup", "orders", "--list").stdout)
        assert re.search(f"^Last backup +{taken}", kiwi("status", "orders").stdout, re.MULTILINE)


@pytest.mark.slow
def test_a_backup_to_s3_shows_no_secret_and_a_failure_names_its_cause(
    kiwi, kubectl, new_store, tmp_path
):
    def put_credentials(values):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bucket"}}
        kubectl.apply(secret | {"stringData": values})

    with s3_server(tmp_path) as s3:
        put_credentials(s3.secret)
        store = new_store(dbInstanceNum=1)
        settings = {"url": f"s3://{s3.bucket}/orders", "credentialsSecretRef": {"name": "bucket"}}
        store.edit(backup=settings)
        results = [kiwi("backup", "orders"), kiwi("backup", "orders", "--list")]
        assert results[0].stdout.split()[1] in results[1].stdout
        assert s3.client().list_objects_v2(Bucket=s3.bucket, Prefix="orders/")["KeyCount"]
        store.wait_until("to record it", lambda status: status.backup.last_success)
        results.append(kiwi("status", "orders"))
        assert "Last backup" in results[-1].stdout

        put_credentials(s3.secret | {"AWS_SECRET_ACCESS_KEY": s3.secret_key + "0"})
        store.edit(backup={"url": f"s3://{s3.bucket}/other"})
        results.append(kiwi("backup", "orders", status=3))
        assert re.match(r"Refused: Backup(Access|Credentials)", results[-1].stderr.splitlines()[-4])
    assert not any(s3.secret_key in one.stdout + one.stderr for one in results)


@pytest.mark.slow
def test_a_sidecar_without_the_command_is_named(kiwi, new_store, before_each_command, tmp_path):
    new_store(dbInstanceNum=1, backup={"url": f"local://{tmp_path}/backups"})
    before_each_command('shift; set -- unknown "$@"')
    refusal = kiwi.json("backup", "orders", status=3)
    assert refusal["reason"] == "SidecarTooOld"
    assert "kiwi restart orders" in refusal["next_step"]


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", ["nothing", "retargeted", "declined"])
def test_on_a_terminal_only_the_plan_on_the_screen_is_approved(kiwi, new_store, meanwhile):
    store = new_store(dbInstanceNum=1)
    store.edit(reshard={"dbInstanceNum": 2})
    digest = await_waiting(store).reshard.plan.digest
    assert kiwi.json("approve", "orders", status=3)["reason"] == "NotApproved"
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    command = kiwi.command("approve", "orders", "--json")
    with subprocess.Popen(command, env=kiwi.environment, **streams) as approving:
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(ours, 4096)
        if meanwhile == "retargeted":
            store.edit(reshard={"dbInstanceNum": 3})
        os.write(ours, b"n\n" if meanwhile == "declined" else b"y\n")
        answer = json.load(approving.stdout)
    os.close(ours), os.close(theirs)
    assert b"share one WAL" in screen
    reasons = {"retargeted": "SpecChanged", "declined": "NotApproved"}
    assert answer.get("reason") == reasons.get(meanwhile)
    approved = spec_of(store)["reshard"].get("approvedPlan")
    assert approved == (digest if meanwhile == "nothing" else None)


@pytest.mark.slow
def test_a_running_copy_takes_new_terms_is_aborted_and_is_asked_for_again(kiwi, kubectl, new_store):
    store = new_store()
    with closing(Client(store.address(), password=store.password())) as client:
        for number in range(300):
            client.ask("SET", f"key:{number}", os.urandom(4000).hex())
    kiwi("restart", "orders", "--watch")  # so that the rows are in tables, which the limit slows
    slow = ["reshard", "orders", "--to=4", "--rate-limit=10k"]
    assert kiwi.json(*slow, "--watch", "--timeout=3", status=5)["reason"] == "TimedOut"
    store.wait_until("to copy", lambda status: status.phase in ("Copying", "CatchingUp"))
    assert kiwi.json("reshard", "orders", "--fold", status=3)["reason"] == "ReshardInProgress"
    assert kiwi.json("abort", "orders", "--print-patch")["spec"] == {"reshard": None}

    volume = f"/kiwistore-claim/{STORE_DIRECTORY}"
    kubectl("exec", "orders-0", "-c", "sidecar", "--", "kiwi-store", "reshard", volume, "--abort")
    store.wait_until("to stall", lambda status: status.reshard is None)
    assert not kiwi.json("status", "orders", status=4)["healthy"]
    assert kiwi.json(*slow, status=3)["reason"] == "ReshardStopped"
    assert kiwi.json("abort", "orders") == {"aborted": False, "changed": True}
    await_settled(store)

    kiwi(*slow)
    done = kiwi.json("reshard", "orders", "--rate-limit=none", "--fold")
    assert done["live"]["db_instance_num"] == spec_of(store)["dbInstanceNum"] == 4
    assert not kiwi.json("reshard", "orders", "--to=4")["changed"]


@pytest.mark.slow
def test_status_follows_a_reshard_that_finishes_with_the_operator_away(
    kiwi, kubectl, new_store, operator_away
):
    store = new_store()
    opening = datetime.now(UTC) + timedelta(hours=6)
    window = f"{opening:%H:%M}-{opening + timedelta(hours=1):%H:%M}"
    digest = kiwi.json("plan", "orders", "--routing=redis")["plan"]["digest"]
    kiwi(
        "reshard",
        "orders",
        "--routing=redis",
        f"--approved-plan={digest}",
        "--switch-window",
        window,
    )
    assert await_waiting(store).reshard.waiting_for.reason == "AwaitingSwitchWindow"
    kiwi("abort", "orders")
    await_settled(store)
    assert kiwi.json("reshard", "orders", "--routing=redis")["needs_approval"]
    await_waiting(store)
    with operator_away():
        watch = kiwi.command("status", "orders", "--watch", "--timeout=120")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(watch, env=kiwi.environment, **pipes) as watching:
            assert "AwaitingApproval" in watching.stderr.readline()
            volume = f"/kiwistore-claim/{STORE_DIRECTORY}"
            kubectl("exec", "orders-0", "-c", "sidecar", "--", "kiwi-store", "reshard", volume)
            shown, _ = watching.communicate()
        assert "3 instances with Redis routing" in shown
        assert "OUT OF DATE" in shown
        assert re.search(
            r"orders +yes +Stable +3 +Redis +live +OperatorBehind", kiwi("status").stdout
        )


@pytest.mark.slow
def test_hidden_keys_are_found_and_repaired(running, kiwi, kubectl, new_store):
    claim = Store(running, "orders", kubectl).create_claim("old")
    unpack("misplaced-3-to-4", claim)
    adopt = {"adopt": {"path": "misplaced-3-to-4/data"}}
    new_store(dbInstanceNum=4, storage={"existingClaim": "old"}, bootstrap=adopt)
    before = kiwi.json("audit", "orders", status=4)
    assert "kiwi audit orders --repair" in kiwi("audit", "orders", status=4).stdout
    after = kiwi.json("audit", "orders", "--repair", "--watch")
    assert (after["hidden_keys"], after["repair"]["result"]) == (0, "Finished")
    assert after["reachable_keys"] > before["reachable_keys"]
    assert kiwi.json("audit", "orders", "--repair")["repair"] is None


@pytest.mark.slow
def test_outdated_sidecars_are_replaced_one_at_a_time(running, kiwi, kubectl, new_store):
    stores = [new_store(name, dbInstanceNum=1) for name in ("first", "second", "third")]
    stores[2].edit(reshard={"dbInstanceNum": 2})
    running.operator.kill()
    running.operator = running.start_operator("newer", "--sidecar-image=newer")
    for store in stores:
        store.wait_until("to be outdated", lambda status: status.sidecar.outdated)
    patches = list(yaml.safe_load_all(kiwi("restart", "--outdated", "--print-patch").stdout))
    assert [one["metadata"]["name"] for one in patches] == ["first", "second", "third"]
    assert generation_of(stores[0]) == 1

    result = kiwi.json("restart", "--outdated")
    assert list(result["skipped"]) == [f"{kubectl.namespace}/third"]
    first, second, third = (kubectl.get("pod", f"{store.name}-0") for store in stores)
    images = [pod["spec"]["initContainers"][0]["image"] for pod in (first, second, third)]
    assert images[:2] == ["newer", "newer"] != images[1:]
    (ready,) = (one for one in first["status"]["conditions"] if one["type"] == "Ready")
    assert ready["lastTransitionTime"][:19] <= second["metadata"]["annotations"][RESTARTED_AT][:19]


@pytest.mark.slow
def test_a_fold_corrects_a_store_that_was_made_again_with_the_wrong_count(kiwi, kubectl, new_store):
    store = new_store(deletionProtection=False)
    kubectl("delete", "kiwistore", "orders", "--cascade=foreground")
    kubectl.apply(store.manifest(dbInstanceNum=5, storage={"size": "1Gi"}))
    store.wait_until("to be refused", lambda status: status.phase == "Refused")
    assert "reshard orders --fold" in kiwi("status", "orders", status=4).stdout
    kiwi("reshard", "orders", "--fold")
    assert await_settled(store).manifest.db_instance_num == spec_of(store)["dbInstanceNum"] == 3


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_ctrl_c_undoes_nothing(kiwi, new_store):
    store = new_store(dbInstanceNum=1)
    ours, theirs = pty.openpty()
    command = kiwi.command("reshard", "orders", "--to=2", "--watch", "--timeout=120")
    environment = kiwi.environment | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, env=environment, stdout=theirs, stderr=theirs) as watching:
        screen = b""
        while not re.search(rb"Preparing .*0%.*0:00:", screen):
            screen += os.read(ours, 4096)
        watching.send_signal(signal.SIGINT)
    os.close(ours), os.close(theirs)
    assert watching.returncode == 130
    assert spec_of(store)["reshard"]["dbInstanceNum"] == 2
