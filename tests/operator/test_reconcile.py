"""The operator, as a process with the chart's rights, against a real API server."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

import pytest

from kiwi_model.protocol import BackupFailure, BackupReport, Declaration, Intent
from kiwi_model.refusal import Finding
from kiwi_model.state import Phase, Result
from tests.support.operator import (
    MISMATCH,
    NOON,
    claim,
    ended,
    on_disk,
    plain,
    report,
    request,
    running,
    store,
    topology,
    write_count,
)

SECURITY_LEVEL = "pod-security.kubernetes.io/enforce"
KEPT = {
    "ConfigMap/orders-identity",
    "PersistentVolumeClaim/orders-data",
    "Secret/orders-connection",
}
OWNED = {
    "ConfigMap/orders-declaration",
    "Secret/orders-token",
    "Service/orders",
    "Service/orders-headless",
    "StatefulSet/orders",
}


def remove_claim(bench):
    bench.patch("pvc", "orders-data", {"metadata": {"finalizers": None}})
    bench.kubectl("delete", "pvc", "orders-data", "--ignore-not-found")


def test_a_new_store_gets_its_objects_and_none_of_the_resources_labels(bench):
    bench.kubectl("label", "ns", bench.kubectl.namespace, f"{SECURITY_LEVEL}=restricted")
    tracked = store(deletionProtection=False)
    tracked["metadata"]["labels"] = {"app.kubernetes.io/instance": "gitops"}
    bench.kubectl.apply(tracked)
    bench.start_pod(**dict(report()))
    status = bench.until_condition("Reconciling", "Settled")

    children = bench.children()
    assert set(children) == KEPT | OWNED
    for name, child in children.items():
        assert ("ownerReferences" in child["metadata"]) == (name in OWNED)
        assert "app.kubernetes.io/instance" not in child["metadata"]["labels"]
        assert ("annotations" in child["metadata"]) == (name == "StatefulSet/orders")
    ports = bench.template()["initContainers"][0]["ports"]
    assert {port["name"]: port["containerPort"] for port in ports} == {
        "control": 9379,
        "metrics": 9380,
    }
    metadata = bench.kubectl.get("kiwistore", "orders")["metadata"]
    assert not {"finalizers", "annotations"} & set(metadata)

    connection = bench.secret(status["connectionSecret"])
    assert status["endpoint"] == f"orders.{bench.kubectl.namespace}.svc:6379"
    assert connection["url"] == f"redis://default:{connection['password']}@{status['endpoint']}"
    assert len(connection["password"]) >= 32
    heading, row = (line.split() for line in bench.kubectl("get", "kiwistores").splitlines())
    assert heading[:5] == ["NAME", "READY", "INSTANCES", "PHASE", "PROGRESS"]
    assert row[:5] == ["orders", "True", "3", "Stable", "Settled"]


def test_an_id_is_declared_only_once_it_is_accepted_and_recorded(bench):
    bench.apply()
    mounted = Declaration(topology=topology(3))
    refused = report(phase=Phase.REFUSED, serving=False, refusal=MISMATCH, declaration=mounted)
    bench.start_pod(**dict(refused))
    status = bench.until_condition("Stalled", "TopologyMismatch")
    assert status["Stalled"]["message"] == "Expected 5 instances; found 3. Correct the spec."
    assert (status["phase"], status["manifest"]["dbInstanceNum"]) == ("Refused", 3)
    assert status["Ready"]["status"] == "False"
    assert "TopologyMismatch" in bench.kubectl("get", "kiwistores")
    bench.full_pass()
    assert [(event["type"], event["reason"]) for event in bench.events()] == [
        ("Warning", "TopologyMismatch")
    ]
    assert "ConfigMap/orders-identity" not in bench.children()
    assert bench.sidecar.declarations[-1] == mounted

    bench.sidecar.set(phase=Phase.STABLE, serving=True, refusal=None)
    bench.until_condition("Reconciling", "Settled")
    children = bench.children()
    assert children["ConfigMap/orders-identity"]["data"] == {"storeId": str(refused.store_id)}
    file = children["ConfigMap/orders-declaration"]["data"]["declaration.json"]
    assert Declaration.model_validate_json(file) == bench.sidecar.declarations[-1]
    assert bench.sidecar.declarations[-1].store_id == refused.store_id


def test_another_stores_volume_neither_replaces_the_identity_nor_is_resharded(bench):
    recorded = bench.serve()["storeId"]
    bench.sidecar.set(store_id=report().store_id)
    bench.apply(reshard={"dbInstanceNum": 4})
    bench.until("the edit to be seen", bench.status)
    bench.full_pass()
    assert bench.children()["ConfigMap/orders-identity"]["data"] == {"storeId": recorded}
    assert str(bench.sidecar.declarations[-1].store_id) == recorded
    assert bench.sidecar.intents == []


def test_a_settled_store_causes_no_writes(plane, bench):
    # The server rewrites 0.5 and drops empty values, so neither reads back as it was sent.
    bench.serve(
        resources={"requests": {"cpu": "0.5", "memory": "1024Mi"}},
        podSecurityContext={"sysctls": []},
        tolerations=[{"key": "a", "operator": "Exists", "value": ""}],
        service={"type": "NodePort", "annotations": {"a": "b"}},
    )
    bench.full_pass()
    writes, declarations = write_count(plane), len(bench.sidecar.declarations)
    bench.full_pass()
    assert write_count(plane) == writes > 0
    assert (len(bench.sidecar.declarations), bench.sidecar.intents) == (declarations, [])


def test_a_reshard_is_submitted_followed_and_folded_without_touching_the_pod(bench):
    bench.serve()
    sidecar = bench.sidecar
    bench.apply(reshard={"dbInstanceNum": 4, "rateLimit": "2Mi"}, config={"timeout": 5})
    bench.until_condition("Reconciling", "SubmittingSpec")
    wanted = request(4, rate_limit_bytes=2097152)
    assert sidecar.intents[0] == Intent(epoch=1, request=wanted)
    assert sidecar.declarations[-1].config == {"timeout": "5"}

    sidecar.set(phase=Phase.COPYING, reshard=running(wanted, share=0.1))
    status = bench.until_condition("Resharding", "Copying")
    assert (status["Ready"]["status"], status["Reconciling"]["status"]) == ("True", "False")
    sidecar.set(reshard=running(wanted, share=0.625))
    bench.until("progress to show", lambda: " 62% " in bench.kubectl("get", "kiwistores"))

    finished = ended(wanted, Result.FINISHED, pause_seconds=0.25)
    sidecar.set(phase=Phase.STABLE, reshard=None, last_reshard=finished, epoch=2, **on_disk(4))
    assert "reshard" not in bench.until_condition("Resharding", "ReshardFinished")
    sidecar.intents.clear()

    bench.apply()
    late_revert = bench.until_condition("Stalled", "SpecOutOfDate")
    assert "set dbInstanceNum: 4" in late_revert["Stalled"]["message"]
    assert late_revert["Ready"]["status"] == "True"

    bench.apply(dbInstanceNum=4)
    bench.until_condition("Reconciling", "Settled")
    assert (sidecar.declarations[-1].topology, sidecar.intents) == (topology(4), [])
    assert bench.children()["StatefulSet/orders"]["metadata"]["generation"] == 1
    reasons = sorted(event["reason"] for event in bench.events())
    assert reasons == ["Copying", "ReshardFinished", "Serving", "SpecOutOfDate"]


def image(bench):
    return bench.container("kiwi")["image"]


def test_a_new_image_waits_for_a_reshards_end_and_a_new_password_does_not(bench):
    bench.serve()
    to_four = {"dbInstanceNum": 4}
    bench.sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
    bench.kubectl.apply(plain("Secret", "mine", stringData={"password": "next"}))
    edits = {"image": "kiwi:2", "auth": {"passwordSecretRef": {"name": "mine"}}}
    bench.apply(reshard=to_four | {"rateLimit": "1k"}, **edits)
    assert bench.until_condition("Reconciling", "WaitingForReshard")["Ready"]["status"] == "True"
    assert bench.sidecar.intents[-1].request.rate_limit_bytes == 1000
    assert (image(bench), bench.secret("orders-connection")["password"]) == ("kiwi:1", "next")

    bench.sidecar.set(phase=Phase.STABLE, reshard=None, **on_disk(4))
    bench.until_condition("Reconciling", "UpdatingPod")
    assert (image(bench), bench.secret("orders-connection")["password"]) == ("kiwi:2", "next")


def test_a_sidecars_crash_lets_no_waiting_edit_through_unless_it_keeps_crashing(bench):
    def sidecar_is(state):
        containers = [
            {"name": "router", "image": "ours:1", "ready": True},
            {"name": "kiwi", "image": "kiwi:1", "ready": True},
            {"name": "sidecar", "image": "ours:1", "ready": False, "state": state},
        ]
        status = {
            "conditions": [{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}],
            "containerStatuses": containers[:1],
            "initContainerStatuses": containers[1:],
        }
        bench.patch("pod", "orders-0", {"status": status}, "--subresource=status")

    bench.serve()
    bench.sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
    bench.apply(reshard={"dbInstanceNum": 4}, image="kiwi:2")
    bench.until_condition("Reconciling", "WaitingForReshard")

    bench.sidecar.token = "it answers nobody"
    sidecar_is({"terminated": {"exitCode": 137}})
    bench.full_pass()
    assert image(bench) == "kiwi:1"

    sidecar_is({"waiting": {"reason": "CrashLoopBackOff"}})
    bench.until("the edit, which may be the cure", lambda: image(bench) == "kiwi:2")


def test_a_reshard_that_comes_with_a_new_image_waits_for_the_new_pod(bench):
    bench.serve()
    bench.apply(image="kiwi:2", reshard={"dbInstanceNum": 4})
    bench.until_condition("Reconciling", "UpdatingPod")
    bench.full_pass()
    assert (image(bench), bench.sidecar.intents) == ("kiwi:2", [])
    bench.finish_rollout()
    assert bench.until("the request", lambda: bench.sidecar.intents)[0].request == request(4)


def test_a_bad_image_is_reverted_at_once_even_in_a_reshard(bench):
    bench.serve()
    good, to_four = bench.template(), {"dbInstanceNum": 4}
    bench.apply(image="kiwi:typo")
    bench.until_condition("Reconciling", "UpdatingPod")
    bench.finish_rollout()
    kiwi = {"name": "kiwi", "image": "kiwi:typo", "state": {"waiting": {"reason": "ErrImagePull"}}}
    down = {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [kiwi]}
    bench.sidecar.set(serving=False, phase=Phase.COPYING, reshard=running(request(4)))
    bench.patch("pod", "orders-0", {"status": down}, "--subresource=status")
    bench.apply(image="kiwi:typo", reshard=to_four)
    assert "kiwi:typo" in bench.until_condition("Stalled", "ContainerFailing")["Stalled"]["message"]

    bench.apply(reshard=to_four)
    bench.until("the old template", lambda: bench.template() == good)
    # The bad pod is still there, and a tool that waits would take its failure for the edit's.
    assert bench.until_condition("Reconciling", "UpdatingPod")["Stalled"]["status"] == "False"
    # Under the default policy the controller would wait for the bad pod to be ready.
    assert bench.stateful_set()["spec"]["podManagementPolicy"] == "Parallel"


def test_a_settled_store_notices_its_secret_and_its_sidecar_with_no_event(bench):
    bench.put_secret("mine", {"password": "first"})
    bench.serve(auth={"passwordSecretRef": {"name": "mine"}})
    bench.full_pass()
    bench.put_secret("mine", {"password": "second"})
    bench.until("the copy", lambda: bench.secret("orders-connection")["password"] == "second")
    bench.full_pass()
    bench.sidecar.set(warnings=(MISMATCH,))
    bench.until("the warning", lambda: bench.status()["warnings"])


@pytest.mark.slow
def test_faults_of_a_serving_store_degrade_it_with_a_warning_each(bench, metrics):
    bench.serve()
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": now}}
    kiwi = {"name": "kiwi", "image": "kiwi:1", "lastState": killed}
    bench.set_status("pod", "orders-0", initContainerStatuses=[kiwi])
    bench.until_condition("Degraded", "OutOfMemory")

    failure = BackupFailure(started_at=NOON, ended_at=NOON, cause=MISMATCH)
    bench.sidecar.set(
        warnings=(MISMATCH.model_copy(update={"reason": "WritesFailing"}),),
        backup=BackupReport(url="s3://bucket", declared_at=NOON, last_failure=failure),
    )
    status = bench.until_condition("Degraded", "WritesFailing")
    assert status["Degraded"]["message"].endswith("Also: OutOfMemory, BackupFailed.")
    assert (status["Ready"]["status"], status["Stalled"]["status"]) == ("True", "False")
    assert metrics("store_degraded", namespace=bench.kubectl.namespace) == 1
    bench.full_pass()
    told = sorted(event["reason"] for event in bench.events() if event["type"] == "Warning")
    assert told == ["BackupFailed", "OutOfMemory", "WritesFailing"]


def test_no_edit_replaces_the_pod_that_keeps_a_deleted_claim_alive(bench):
    bench.serve()
    bench.kubectl("delete", "pvc", "orders-data", "--wait=false")
    bench.until_condition("Stalled", "ClaimBeingDeleted")
    bench.apply(image="kiwi:2")
    bench.until_condition("Stalled", "ClaimBeingDeleted")
    assert image(bench) == "kiwi:1"


def test_a_refused_request_stalls_and_an_abort_gets_past_a_bad_setting(bench):
    bench.serve()
    bench.sidecar.refusal_of_intents = Finding(
        reason="SlotChoiceInvalid", expected="Kiwi", found="Redis", next_step="Use Kiwi."
    )
    bench.apply(reshard={"routing": "Redis"})
    assert bench.until_condition("Stalled", "SlotChoiceInvalid")["Ready"]["status"] == "True"

    bench.sidecar.refusal_of_intents = None
    bench.apply(config={"memory": "1GB\nrequirepass="})
    bench.until_condition("Stalled", "SettingInvalid")
    bench.sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
    bench.until("the abort", lambda: bench.sidecar.intents[-1] == Intent(epoch=1, request=None))
    assert bench.sidecar.declarations[-1].config == {}


def test_a_faulty_spec_steers_the_reshard_that_it_names_and_aborts_any_other(bench):
    bench.serve()
    sidecar, to_four, bad = bench.sidecar, {"dbInstanceNum": 4}, {"memory": "lots"}
    sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
    abort, manual = None, request(4, approval="Manual")
    for edit, expected in (
        ({"reshard": to_four | {"approval": "Manual"}, "config": bad}, manual),
        ({"reshard": {"dbInstanceNum": 3}, "config": bad}, abort),
        ({"reshard": to_four | {"slots": [{"first": 7}]}}, abort),
        ({"reshard": to_four, "backup": {"url": "local:///backups"}, "config": bad}, abort),
    ):
        bench.apply(**edit)
        assert bench.until("the edit to be seen", bench.status)["conditions"][2]["status"] == "True"
        sidecar.intents.clear()
        assert bench.until("an intent", lambda: sidecar.intents)[-1].request == expected


def test_bad_slots_stall_a_store_even_if_they_would_move_nothing(bench):
    bench.serve()
    bench.apply(reshard={"slots": [{"first": 7}]})
    bench.until_condition("Stalled", "SlotChoiceInvalid")


def test_drift_is_undone_and_a_removed_field_goes_but_others_fields_stay(bench):
    bench.apply(service={"annotations": {"old": "1"}}, nodeSelector={"disk": "ssd"})
    bench.until_condition("Reconciling", "WaitingForPod")
    bench.patch("service", "orders", {"metadata": {"annotations": {"theirs": "1"}}})
    bench.patch("statefulset", "orders", {"spec": {"replicas": 2}})
    bench.kubectl("delete", "configmap", "orders-declaration")
    bench.until("one replica", lambda: bench.kubectl.get("sts", "orders")["spec"]["replicas"] == 1)
    bench.until("the ConfigMap", lambda: bench.kubectl.get("configmap", "orders-declaration"))

    bench.apply()
    bench.until("the edit to be seen", bench.status)
    children = bench.children()
    assert children["Service/orders"]["metadata"]["annotations"] == {"theirs": "1"}
    assert "disk" not in children["StatefulSet/orders"]["spec"]["template"]["spec"]["nodeSelector"]


@pytest.mark.parametrize(
    "theirs",
    [
        plain("Service", "orders", spec={"ports": [{"port": 80}]}),
        plain("Secret", "orders-connection", stringData={"password": "theirs"}),
        claim("orders-data"),
    ],
    ids=lambda theirs: theirs["kind"],
)
def test_somebody_elses_object_is_left_alone_and_nothing_is_made(bench, theirs):
    bench.kubectl.apply(theirs)
    address = theirs["kind"], theirs["metadata"]["name"]
    before = bench.kubectl.get(*address)
    bench.apply()
    assert address[1] in bench.until_condition("Stalled", "NameTaken")["Stalled"]["message"]
    assert bench.kubectl.get(*address) == before
    assert bench.children() == {}


def test_a_store_made_again_keeps_its_claim_identity_and_password(bench):
    store_id = bench.serve()["storeId"]
    before = bench.children()
    bench.kubectl("delete", "kiwistore", "orders")
    bench.apply(dbInstanceNum=5)
    bench.until_condition("Reconciling", "WaitingForDeletion")
    assert bench.children() == before

    bench.kubectl("delete", *OWNED)  # as the garbage collector would
    bench.until_condition("Reconciling", "WaitingForPod")  # the old pod is not taken for ours
    after = bench.children()
    assert {name: after[name] for name in KEPT} == {name: before[name] for name in KEPT}
    declared = json.loads(after["ConfigMap/orders-declaration"]["data"]["declaration.json"])
    assert (declared["store_id"], declared["topology"]["db_instance_num"]) == (store_id, 5)


def test_lost_status_and_owners_come_back_and_restart_nothing(bench):
    before = bench.serve()
    bench.patch("statefulset", "orders", {"metadata": {"ownerReferences": None}})
    bench.patch("kiwistore", "orders", {"status": None}, "--subresource=status")
    after = bench.until_condition("Reconciling", "Settled")
    assert (after["storeId"], after["manifest"]) == (before["storeId"], before["manifest"])
    bench.full_pass()
    metadata = bench.children()["StatefulSet/orders"]["metadata"]
    assert (metadata["generation"], metadata["ownerReferences"][0]["name"]) == (1, "orders")


def test_a_lost_claim_is_replaced_only_once_its_data_is_given_up(bench):
    bench.serve()
    bench.kubectl("delete", "pod", "orders-0")
    remove_claim(bench)
    assert bench.until_condition("Stalled", "ClaimLost")["phase"] == "Refused"
    assert "PersistentVolumeClaim/orders-data" not in bench.children()

    bench.kubectl("delete", "configmap", "orders-identity")
    assert "storeId" not in bench.until_condition("Reconciling", "WaitingForPod")
    assert "PersistentVolumeClaim/orders-data" in bench.children()


def test_a_namespace_that_is_being_deleted_raises_no_alarm(bench, operator):
    bench.serve()
    bench.kubectl("delete", "namespace", bench.kubectl.namespace, "--wait=false")
    # As the namespace controller would.
    bench.kubectl("delete", "pvc/orders-data", "service/orders", "--wait=false")
    assert bench.until_condition("Reconciling", "NamespaceTerminating")["phase"] == "Stable"
    remove_claim(bench)
    bench.kubectl("delete", "configmap", "orders-identity")
    bench.full_pass()
    bench.until_condition("Reconciling", "NamespaceTerminating")
    about_it = f"{bench.kubectl.namespace}/orders: (\\w+)"
    assert re.findall(about_it, operator.log.read_text()) == ["Serving"]


def test_growth_goes_to_the_claim_and_a_refusal_of_it_is_shown(bench):
    name = bench.kubectl.namespace
    storage_class = plain("StorageClass", name, provisioner="example.com/none")
    storage_class["apiVersion"] = "storage.k8s.io/v1"
    bench.kubectl.apply(storage_class)
    bench.apply(storage={"size": "1Gi", "storageClassName": name})
    bench.until_condition("Reconciling", "WaitingForPod")
    bench.patch("pvc", "orders-data", {"status": {"phase": "Bound"}}, "--subresource=status")
    bench.apply(storage={"size": "2Gi", "storageClassName": name})
    assert "resize" in bench.until_condition("Stalled", "ApiRejected")["Stalled"]["message"]

    bench.kubectl.apply(storage_class | {"allowVolumeExpansion": True})
    assert bench.until_condition("Stalled", "NoProblem")["claimSize"] == "2Gi"
    children = bench.children()
    grown = children["PersistentVolumeClaim/orders-data"]["spec"]["resources"]["requests"]
    assert (grown, children["StatefulSet/orders"]["metadata"]["generation"]) == (
        {"storage": "2Gi"},
        1,
    )


def test_an_existing_claim_is_awaited_and_used_as_it_is(bench):
    bench.apply(storage={"existingClaim": "old"}, bootstrap={"adopt": {"path": "kiwi_data/db"}})
    bench.until_condition("Stalled", "ClaimNotFound")
    assert bench.children() == {}
    bench.kubectl.apply(claim("old"))
    before = bench.kubectl.get("pvc", "old")
    bench.start_pod()
    bench.until_condition("Reconciling", "CheckingVolume")
    assert bench.sidecar.declarations[0].adopt_path == "kiwi_data/db"
    volumes = bench.kubectl.get("pod", "orders-0")["spec"]["volumes"]
    assert {"name": "claim", "persistentVolumeClaim": {"claimName": "old"}} in volumes
    assert bench.kubectl.get("pvc", "old") == before


def test_a_claim_is_not_given_to_a_second_store_until_the_first_has_gone(bench):
    bench.kubectl.apply(store("first", deletionProtection=False))
    bench.until("the first store", lambda: bench.kubectl.get("statefulset", "first"))
    bench.apply(storage={"existingClaim": "first-data"})
    assert "volume of first" in bench.until_condition("Stalled", "ClaimInUse")["Stalled"]["message"]
    assert bench.children() == {}

    bench.kubectl("delete", "kiwistore/first", "statefulset/first")
    bench.until_condition("Reconciling", "WaitingForPod")


def test_a_users_password_is_cleaned_and_a_bad_one_reaches_neither_pod_nor_log(bench, operator):
    auth = {"passwordSecretRef": {"name": "mine"}}
    bench.apply(auth=auth)
    bench.until_condition("Stalled", "PasswordNotFound")
    assert bench.children() == {}

    bench.kubectl.apply(plain("Secret", "mine", stringData={"password": "s3cret@/:%\r\n"}))
    bench.until_condition("Reconciling", "WaitingForPod")
    connection = bench.secret("orders-connection")
    assert connection["password"] == unquote(urlsplit(connection["url"]).password) == "s3cret@/:%"

    bench.kubectl.apply(plain("Secret", "mine", stringData={"password": "s3cret#2"}))
    status = bench.until_condition("Stalled", "PasswordInvalid")
    assert bench.secret("orders-connection") == connection
    assert "s3cret" not in json.dumps([status, bench.events()]) + operator.log.read_text()


def test_a_misspelt_field_of_a_passed_through_type_is_named(bench):
    bench.apply(affinity={"nodeAfinity": {}})
    assert "nodeAfinity" in bench.until_condition("Stalled", "ApiRejected")["Stalled"]["message"]


def test_a_paused_store_is_only_reported_on(bench):
    bench.serve()
    before, declarations = bench.children(), len(bench.sidecar.declarations)
    bench.sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
    bench.apply(paused=True, image="kiwi:2", stopped=True)
    assert bench.until_condition("Reconciling", "Paused")["phase"] == "Copying"
    assert bench.children() == before
    assert (len(bench.sidecar.declarations), bench.sidecar.intents) == (declarations, [])

    bench.apply(stopped=True)
    bench.until("the stop", lambda: bench.sidecar.declarations[-1].stopped)


@pytest.mark.slow
def test_a_silent_sidecar_leaves_its_store_ready_and_others_served(bench, new_bench, metrics):
    bench.serve()
    ours = {"namespace": bench.kubectl.namespace, "store": "orders"}
    assert metrics("store_sidecar_reachable", **ours) == 1
    bench.sidecar.answering.clear()
    bench.apply(config={"timeout": 1})
    new_bench().serve()
    status = bench.until_condition("Reconciling", "SidecarUnreachable")
    assert (status["Ready"]["status"], status["manifest"]["dbInstanceNum"]) == ("True", 3)
    assert (metrics("store_sidecar_reachable", **ours), metrics("store_ready", **ours)) == (0, 1)
    assert metrics("store_reconciling", reason="SidecarUnreachable", **ours) == 1
    assert metrics("store_stalled", reason="", **ours) == 0
    assert metrics("errors_total", source="sidecar") >= 1
    assert metrics("pass_duration_seconds_count") >= metrics("passes_total", result="ok") > 1

    bench.kubectl("delete", "kiwistore", "orders")
    bench.until("its series to go", lambda: metrics("store_ready", **ours) is None)
