"""A new operator meets the pods of an earlier one."""

import pytest

from kiwi_model.protocol import BackupReport, Transfer
from kiwi_model.state import Phase
from kiwi_operator.children.names import Names
from kiwi_operator.children.objects import Blueprint
from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.kube.cache import Cache
from kiwi_operator.reconcile.facts import Facts
from kiwi_operator.reconcile.restarts import Rollout
from kiwi_operator.resource.spec import Spec
from tests.support.operator import (
    NOON,
    Metrics,
    on_disk,
    plain,
    report,
    request,
    running,
    start_operator,
    store,
)

ROLLING = "kiwistore.io/rolling"


def sidecar_image(bench):
    return bench.template()["initContainers"][0]["image"]


def sidecar_of(status):
    return status["sidecar"]["image"], status["sidecar"]["outdated"]


def test_a_spec_that_was_stored_by_the_first_release_does_not_count_as_edited():
    fields = {
        "imagePullSecrets": [{"name": "registry"}],
        "sidecar": {"resources": {"limits": {"memory": "2Gi"}}},
        "nodeSelector": {"disk": "ssd"},
    }
    written_by_0_1_0 = {
        "kiwistore.io/settings-digest": "6ca1ea0000b91368",
        "kiwistore.io/template-digest": "70529e725a505ddd",
    }
    live = {"metadata": {"labels": written_by_0_1_0}}
    spec = Spec.model_validate(store(**fields)["spec"])
    blueprint = Blueprint(Names("shop", "orders"), "uid", spec, PodDefaults("ours:1"))
    assert (blueprint.edits_pod(live), blueprint.is_outdated(live)) == (False, True)


def test_an_upgrade_reports_the_old_pod_and_keeps_it_until_asked(kubeconfig, new_bench, tmp_path):
    bench, metrics = new_bench(), Metrics()
    with start_operator(kubeconfig, tmp_path / "old.log", "--sidecar-image=ours:1"):
        assert sidecar_of(bench.serve()) == ("ours:1", False)
    children = bench.children()

    upgraded = "--sidecar-image=ours:2", "--platform-assigns-user", metrics.option
    with start_operator(kubeconfig, tmp_path / "new.log", *upgraded):
        bench.full_pass()
        status = bench.until_condition("Reconciling", "Settled")
        assert sidecar_of(status) == ("ours:1", True)
        assert [warning["reason"] for warning in status["warnings"]] == ["SidecarOutdated"]
        assert metrics("store_sidecar_outdated", namespace=bench.kubectl.namespace) == 1
        assert bench.children() == children
        bench.patch("statefulset", "orders", {"spec": {"replicas": 0}})
        bench.until("a replica", lambda: bench.stateful_set()["spec"]["replicas"])
        assert sidecar_image(bench) == "ours:1"

        bench.apply(podAnnotations={"kiwistore.io/restarted-at": "now"})
        status = bench.until_condition("Reconciling", "UpdatingPod")
        assert (sidecar_of(status), status["warnings"]) == (("ours:2", False), [])
        security = bench.template()["securityContext"]
        assert not {"runAsUser", "runAsGroup", "fsGroup"} & set(security)
        assert security["fsGroupChangePolicy"] == "OnRootMismatch"


def test_a_roll_leaves_the_pod_of_a_stopped_store_to_whoever_is_working_in_it():
    def has_its_turn(*, stopped):
        facts = Facts(
            stateful_set={
                "metadata": {"generation": 1, "labels": {}},
                "status": {"observedGeneration": 1, "updateRevision": "first"},
            },
            pod={
                "metadata": {"labels": {"controller-revision-hash": "first"}},
                "status": {
                    "podIP": "127.0.0.1",
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            },
            report=report(serving=not stopped),
            is_outdated=True,
        )
        spec = Spec.model_validate(store(stopped=stopped)["spec"])
        with Rollout(is_wanted=True).turn(Cache(), spec, facts) as rolling:
            return rolling

    assert (has_its_turn(stopped=False), has_its_turn(stopped=True)) == (True, False)


@pytest.mark.slow
def test_a_roll_takes_idle_stores_one_at_a_time_and_halts_at_a_bad_image(
    kubeconfig, new_bench, tmp_path
):
    benches = resharding, backing_up, *idle = [new_bench() for _ in range(4)]

    def operator(image, *options):
        return start_operator(kubeconfig, tmp_path / "log", f"--sidecar-image={image}", *options)

    def images_after_a_pass():
        for bench in benches:
            bench.full_pass()
        return [sidecar_image(bench) for bench in benches]

    with operator("ours:1"):
        for bench in benches:
            bench.serve()
        resharding.sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
        resharding.apply(reshard={"dbInstanceNum": 4})
    backup = BackupReport(url="s3://bucket", declared_at=NOON, running=Transfer(started_at=NOON))
    backing_up.sidecar.set(backup=backup)

    with operator("ours:bad", "--roll-sidecars"):
        assert sorted(images_after_a_pass()) == ["ours:1"] * 3 + ["ours:bad"]
    second, first = sorted(idle, key=sidecar_image)
    assert sidecar_image(first) == "ours:bad"

    with operator("ours:2", "--roll-sidecars"):
        assert sorted(images_after_a_pass()) == ["ours:1"] * 3 + ["ours:2"]
        assert sidecar_image(first) == "ours:2"
        for bench in (first, second):
            bench.until("its turn", lambda bench=bench: sidecar_image(bench) == "ours:2")
            bench.finish_rollout()
            bench.until_condition("Reconciling", "Settled")
            assert ROLLING not in bench.stateful_set()["metadata"]["labels"]
        assert images_after_a_pass() == ["ours:1", "ours:1", "ours:2", "ours:2"]

        resharding.sidecar.set(phase=Phase.STABLE, reshard=None, **on_disk(4))
        resharding.until("its turn", lambda: sidecar_image(resharding) == "ours:2")


@pytest.mark.slow
def test_a_roll_passes_over_a_store_whose_new_pod_would_be_refused(kubeconfig, new_bench, tmp_path):
    bench = new_bench()
    scope = f"--namespace={bench.kubectl.namespace}"
    with start_operator(kubeconfig, tmp_path / "log", scope, "--sidecar-image=ours:1"):
        bench.serve()
    cap = {"type": "Pod", "max": {"memory": "1Mi"}}
    bench.kubectl.apply(plain("LimitRange", "cap", spec={"limits": [cap]}))
    before = bench.stateful_set()

    upgraded = scope, "--sidecar-image=ours:2", "--roll-sidecars"
    with start_operator(kubeconfig, tmp_path / "log", *upgraded):
        warning, _ = bench.until("the warnings", lambda: bench.status()["warnings"])
        assert warning["reason"] == "RolloutHeld" and "per Pod is 1Mi" in warning["found"]
        bench.until_condition("Reconciling", "Settled")
        assert bench.stateful_set() == before
        bench.kubectl("delete", "limitrange", "cap")
        bench.until("its turn", lambda: sidecar_image(bench) == "ours:2")
