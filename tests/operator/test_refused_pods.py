"""No edit takes a pod away for one that cannot be made, and status says what is in the way."""

import json

import pytest

from kiwi_operator.kube import quotas
from kiwi_operator.manifests import cluster_objects
from kiwi_sandbox.control_plane import ControlPlane, control_plane
from tests.support.cluster import new_namespace
from tests.support.operator import Bench, claim, operator_kubeconfig, plain, start_operator

slow = pytest.mark.slow
LIMITED = {"resources": {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}}
ALL_LIMITED = LIMITED | {"sidecar": LIMITED, "router": LIMITED}


def add_quota(bench, name, hard, used):
    bench.kubectl.apply(plain("ResourceQuota", name, spec={"hard": hard}))
    bench.set_status("quota", name, hard=hard, used=used)  # as its controller would


def held(bench, reason="PodRefused", **edit):
    """Returns the message, having checked that the pod stays."""
    before = bench.template()
    bench.apply(**edit)
    status = bench.until_condition("Stalled", reason)
    assert (bench.template(), status["Ready"]["status"]) == (before, "True")
    return status["Stalled"]["message"]


def until_replaced(bench):
    bench.until_condition("Reconciling", "UpdatingPod")
    bench.finish_rollout()


def test_an_edit_that_admission_refuses_leaves_the_pod_and_starts_no_reshard(bench):
    bench.serve()
    message = held(bench, priorityClassName="databse", reshard={"dbInstanceNum": 4})
    assert "no PriorityClass with name databse was found" in message
    assert bench.sidecar.intents == []
    bench.apply(image="kiwi:2")
    until_replaced(bench)


@slow
def test_an_account_pod_security_and_a_limit_range_each_hold_an_edit(bench):
    bench.serve()
    assert 'serviceaccount "absent" not found' in held(bench, serviceAccountName="absent")
    level = "pod-security.kubernetes.io/enforce=restricted"
    bench.kubectl("label", "ns", bench.kubectl.namespace, level)
    assert "violates PodSecurity" in held(bench, podSecurityContext={"runAsUser": 0})
    cap = {"type": "Container", "max": {"memory": "2Gi"}}
    bench.kubectl.apply(plain("LimitRange", "cap", spec={"limits": [cap]}))
    message = held(bench, resources={"limits": {"memory": "3Gi"}})
    assert "maximum memory usage per Container is 2Gi" in message
    bench.kubectl("delete", "limitrange", "cap")
    until_replaced(bench)


@slow
def test_a_quota_that_came_later_holds_a_harmless_edit(bench):
    bench.serve()
    add_quota(bench, "q", {"limits.memory": "16Gi"}, {"limits.memory": "1Gi"})
    assert "must specify limits.memory" in held(bench, podLabels={"team": "shop"})


@slow
def test_the_running_pod_does_not_count_against_its_successor(bench):
    bench.serve(**ALL_LIMITED)
    add_quota(bench, "memory", {"limits.memory": "4Gi"}, {"limits.memory": "3Gi"})
    three, two = ({"resources": {"limits": {"memory": size}}} for size in ("3Gi", "2Gi"))
    assert "exceeded quota: memory, requested: limits.memory=5Gi" in held(
        bench, **ALL_LIMITED | three
    )
    add_quota(bench, "count", {"pods": "1"}, {"pods": "1"})  # the server names only one of them
    assert "exceeded quota: memory" in held(bench, image="kiwi:2", **ALL_LIMITED | three)
    bench.apply(**ALL_LIMITED | two)
    until_replaced(bench)


@pytest.mark.parametrize(("former_class", "fits"), [("high", True), ("low", False)])
def test_a_quota_gets_back_only_what_the_old_pod_took_from_it(former_class, fits):
    def pod(priority):
        container = {"name": "kiwi", "resources": {"requests": {"cpu": "1"}}}
        return {"spec": {"priorityClassName": priority, "containers": [container]}}

    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    quota = {
        "metadata": {"name": "q"},
        "spec": {"scopeSelector": {"matchExpressions": [scope]}},
        "status": {"hard": {"cpu": "1"}, "used": {"cpu": "1"}},
    }
    message = "exceeded quota: q, requested: cpu=1, used: cpu=1, limited: cpu=1"
    found = quotas.objection(message, [quota], old=pod(former_class), new=pod("high"))
    assert found == (None if fits else message)


@slow
def test_what_an_extra_volume_or_variable_names_must_be_there(bench):
    bench.serve()
    assert "Secret absent" in held(bench, **with_volume(secret={"secretName": "absent"}))
    assert "ConfigMap absent" in held(bench, **with_volume(configMap={"name": "absent"}))
    on_claim = with_volume(persistentVolumeClaim={"claimName": "absent"})
    assert "claim absent" in held(bench, "ClaimNotFound", **on_claim)
    bench.put_secret("mine", {"a": "1"})
    variable = {"name": "B", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "b"}}}
    assert "the key b in Secret mine" in held(bench, env=[variable])
    bench.apply(**with_volume(secret={"secretName": "absent", "optional": True}))
    until_replaced(bench)


@slow
def test_a_null_in_an_addition_is_a_field_left_out(bench):
    bench.serve()
    variable = {"name": "A", "value": "1", "valueFrom": None}
    exporter = {"name": "exporter", "image": "a", "env": [variable], "envFrom": None}
    edit = [{"op": "add", "path": "/spec/extraContainers", "value": [exporter]}]
    bench.kubectl("patch", "kiwistore", "orders", "--type=json", f"--patch={json.dumps(edit)}")
    assert bench.kubectl.get("kiwistore", "orders")["spec"]["extraContainers"] == [exporter]
    until_replaced(bench)


def with_volume(**source):
    return {"extraVolumes": [{"name": "extra", **source}]}


def bind_on(bench, name, node):
    volume = f"{bench.kubectl.namespace}-{name}"
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
    }
    bench.kubectl.apply(plain("PersistentVolume", volume, spec=spec))
    bench.patch("pvc", name, {"spec": {"volumeName": volume}})
    bench.set_status("pvc", name, phase="Bound")


@slow
def test_a_backup_claim_that_is_on_another_node_or_has_no_volume_holds_the_edit(bench):
    def refusal_of(name):
        return held(bench, "ClaimUnusable", sidecar={"backupClaim": name})

    bench.serve(node="near")
    bench.kubectl.apply(*map(claim, ("taken", "far", "classless", "free")))
    user = {
        "nodeName": "far",
        "containers": [{"name": "a", "image": "a"}],
        "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "taken"}}],
    }
    bench.kubectl.apply(plain("Pod", "other", spec=user))
    assert "ReadWriteOnce, and used by pod other on far" in refusal_of("taken")
    for name, node in (("orders-data", "near"), ("far", "far"), ("free", "near")):
        bind_on(bench, name, node)
    assert "kubernetes.io/hostname is far" in refusal_of("far")
    bench.add_event("PersistentVolumeClaim", "classless", "ProvisioningFailed", "no such class")
    assert "ProvisioningFailed: no such class" in refusal_of("classless")
    bench.apply(sidecar={"backupClaim": "free"})
    until_replaced(bench)


@slow
def test_what_keeps_a_pod_from_being_scheduled_or_mounted_is_quoted(bench):
    def until_told(words):
        def is_told():
            return (
                words in bench.until_condition("Reconciling", "WaitingForPod")["Ready"]["message"]
            )

        bench.until(words, is_told)

    bench.serve()
    bench.add_event("PersistentVolumeClaim", "orders-data", "ProvisioningFailed", "no room")
    unschedulable = {
        "type": "PodScheduled",
        "status": "False",
        "message": "0/3 nodes are available.",
    }
    bench.set_status("pod", "orders-0", podIP=None, podIPs=None, conditions=[unschedulable])
    until_told("0/3 nodes are available. For claim orders-data, found that it is not bound")
    until_told("ProvisioningFailed: no room")

    bench.delete_pod()
    bench.start_pod(node="near")
    bench.set_status("pod", "orders-0", podIP=None, podIPs=None, conditions=None)
    until_told("The pod is starting.")
    bench.add_event("Pod", "orders-0", "FailedAttachVolume", "Multi-Attach error for volume")
    until_told("FailedAttachVolume: Multi-Attach error for volume")


@pytest.fixture
def controlled(tmp_path, monkeypatch):
    """With a StatefulSet controller that counts unready pods, as those of 1.35.0 to 1.35.3 do."""
    start = ControlPlane._start

    def with_the_feature(plane, program, *arguments):
        gate = [] if program == "etcd" else ["--feature-gates=MaxUnavailableStatefulSet=true"]
        start(plane, program, *arguments, *gate)

    monkeypatch.setattr(ControlPlane, "_start", with_the_feature)
    with control_plane(tmp_path / "cluster", objects=cluster_objects()) as plane:
        plane.wait_for_controller_manager()
        with start_operator(operator_kubeconfig(plane, tmp_path / "k"), tmp_path / "log"):
            yield Bench(new_namespace(plane), plane)


@slow
def test_a_real_controller_makes_a_pod_once_it_may_and_replaces_an_unready_one(controlled):
    def labels():
        return bench.get("api/v1", "pods", "orders-0").get("metadata", {}).get("labels", {})

    bench = controlled
    low = {"type": "Container", "default": {"memory": "100Mi"}}
    bench.kubectl.apply(plain("LimitRange", "low", spec={"limits": [low]}))
    bench.apply()
    message = bench.until_condition("Stalled", "PodRefused")["Stalled"]["message"]
    assert "must be less than or equal to memory limit of 100Mi" in message
    bench.kubectl("delete", "limitrange", "low")
    bench.until("the pod", labels)
    bench.until_condition("Stalled", "NoProblem")

    bench.apply(podLabels={"edit": "corrected"})
    bench.until("the next pod", lambda: "edit" in labels())
