"""Flux's apply library against the real operator, sidecar and engine."""

import dataclasses
from contextlib import closing

import pytest
import yaml

from charts.generate import PLAIN_MANIFEST, STORE_CHART
from kiwi_operator.manifests import cluster_objects
from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.demo import sample
from kiwi_sandbox.readback import Client, differences, read_server
from kiwi_sandbox.sandbox import Store, sandbox
from tests.charts.helm import Helm
from tests.gitops.argo import EXAMPLES, argo_health
from tests.support.cluster import Plugin, api_server, new_namespace

pytestmark = [pytest.mark.gitops, pytest.mark.timeout(900)]

ADOPTING = {
    "dbInstanceNum": 3,
    "storage": {"existingClaim": "kept"},
    "bootstrap": {"adopt": {"path": sample.DATA_PATH}},
}
ENDLESS = "1Ki"  # a rate at which the sample is not copied before the test ends


@pytest.fixture(scope="module")
def running(tmp_path_factory, offline_flux):
    with sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running


def is_stalled(status):
    return status.condition(ConditionType.STALLED).holds


class SyncedStore(Store):
    """Holds the sample's keys, and is edited only through Flux."""

    def __init__(self, running, flux):
        super().__init__(running, "orders", new_namespace(running.plane))
        self.flux = dataclasses.replace(flux, kubeconfig=running.kubeconfig)
        self.keys = sample.unpack_sample(self.create_claim("kept"))

    def in_git(self, **spec):
        self.committed = self.manifest(**ADOPTING | spec)
        self.committed["metadata"]["namespace"] = self.kubectl.namespace
        return self.committed

    def sync(self, **spec):
        """Fails as a Kustomization with `wait: true` would."""
        self.flux("apply", self.in_git(**spec))
        self.flux("wait", self.committed)

    def failed_sync(self, **spec):
        self.flux("apply", self.in_git(**spec))
        self.wait_until("to stall", is_stalled)
        assert "status: 'Failed'" in self.flux.refusal("wait", self.committed)

    def live(self):
        return self.kubectl.get("kiwistore", self.name, "--show-managed-fields")

    def health(self):
        """Also checks that a sync would now change nothing."""
        assert self.flux("apply", self.committed) == ["unchanged"]
        live = self.live()
        writes = live["metadata"]["managedFields"]
        assert [one["manager"] for one in writes if "subresource" not in one] == [
            "kustomize-controller"
        ]
        return *self.flux("status", live), argo_health(live)["status"]

    def has_its_keys(self):
        return not differences(self.keys, read_server(self.address(), password=self.password()))


@pytest.fixture
def store(running, offline_flux):
    store = SyncedStore(running, offline_flux)
    yield store
    store.kubectl("delete", "namespace", store.kubectl.namespace, "--wait=false")


def test_a_reshard_by_commits_holds_up_no_sync_and_shows_no_drift(store):
    store.sync()
    assert store.has_its_keys()
    assert store.health() == ("Current", "Healthy")

    reshard = {"dbInstanceNum": 4, "approval": "Manual", "rateLimit": ENDLESS}
    store.sync(reshard=reshard)
    status = store.wait_until(
        "to await approval", lambda one: one.reshard and one.reshard.waiting_for
    )
    assert store.health() == ("Current", "Healthy")

    reshard["approvedPlan"] = status.reshard.plan.digest
    store.sync(reshard=reshard)
    store.wait_until("to copy", lambda status: status.phase == "Copying")
    store.sync(reshard=reshard, service={"labels": {"team": "shop"}})
    assert store.health() == ("Current", "Healthy")
    assert store.live()["status"]["phase"] == "Copying"

    del reshard["rateLimit"]
    store.sync(reshard=reshard)
    store.wait_until("to finish", lambda status: status.last_reshard and not status.reshard)
    assert store.health() == ("Current", "Healthy")

    store.failed_sync()  # a revert, too late
    assert store.health() == ("Failed", "Degraded")
    store.sync(dbInstanceNum=4)
    assert store.health() == ("Current", "Healthy")
    assert store.has_its_keys()

    # GitOps tools count what carries their labels as their own, and may prune it.
    kinds = "configmaps,secrets,services,statefulsets,pods,persistentvolumeclaims"
    assert "fluxcd" in str(store.live()["metadata"]["labels"])
    assert "fluxcd" not in store.kubectl("get", kinds, "-o=json")


def test_a_refused_a_paused_and_a_stopped_store(store):
    store.failed_sync(dbInstanceNum=5)
    assert store.live()["status"]["phase"] == "Refused"
    assert store.health() == ("Failed", "Degraded")

    store.sync()
    store.sync(paused=True)
    assert store.health() == ("Current", "Suspended")
    store.sync(stopped=True)
    assert store.health() == ("Current", "Suspended")
    store.sync()
    assert store.has_its_keys()


def test_neither_a_forced_apply_nor_a_prune_takes_a_store_down(store):
    store.sync()
    before = store.live()["metadata"]
    with closing(Client(store.address(), password=store.password())) as client:
        client.ask("SET", "one connection", "throughout")
        for spec in {"dbInstanceNum": 4}, {"routing": "Redis"}, {"config": {"memroy": "1GB"}}:
            assert "deletionProtection" in store.flux.refusal("force", store.in_git(**spec))
        both = store.in_git(dbInstanceNum=4, deletionProtection=False)
        assert "spec.reshard" in store.flux.refusal("force", both)
        assert "deletionProtection" in store.flux.refusal("prune", both)
        assert client.ask("DEL", "one connection") == 1
    after = store.live()["metadata"]
    assert (after["uid"], after["generation"]) == (before["uid"], before["generation"])
    assert store.has_its_keys()


def test_a_sync_takes_back_the_plugins_reshard_but_not_its_restart(running, store):
    kiwi = Plugin(running, store.kubectl)
    store.sync()
    stamp = kiwi.json("restart", "orders", "--watch")["restarted_at"]
    kiwi("reshard", "orders", "--to=4", "--approval=manual")
    store.sync()
    spec = store.live()["spec"]
    assert "reshard" not in spec
    assert spec["podAnnotations"] == {"kiwistore.io/restarted-at": stamp}


def test_a_sync_keeps_the_plugins_approval_until_git_removes_the_reshard(running, store):
    reshard = {"dbInstanceNum": 4, "approval": "Manual", "rateLimit": ENDLESS}
    store.sync(reshard=reshard)
    waiting = store.wait_until("to wait", lambda one: one.reshard and one.reshard.waiting_for)
    Plugin(running, store.kubectl)("approve", "orders", waiting.reshard.plan.digest)
    store.wait_until("to copy", lambda status: status.phase == "Copying")
    assert store.health() == ("Current", "Healthy")
    store.sync()
    ended = store.wait_until("to abort", lambda one: one.last_reshard)
    assert ended.last_reshard.result == "Aborted"


def test_helm_waits_for_a_start_but_not_for_a_reshard(store):
    helm = Helm(store.kubectl)
    helm("install", "orders", STORE_CHART, "--wait", **store.in_git()["spec"])
    assert store.has_its_keys()
    reshard = {"dbInstanceNum": 4, "rateLimit": ENDLESS}
    helm("upgrade", "orders", STORE_CHART, "--wait", "--reuse-values", reshard=reshard)
    store.wait_until("to copy", lambda status: status.phase == "Copying")
    helm("rollback", "orders", "--wait")
    assert (
        store.wait_until("to abort", lambda one: one.last_reshard).last_reshard.result == "Aborted"
    )
    helm("uninstall", "orders")
    assert store.has_its_keys()


def test_the_plain_manifest_shows_no_drift_and_a_prune_keeps_the_definitions(
    offline_flux, tmp_path
):
    operator = list(yaml.safe_load_all(PLAIN_MANIFEST.read_text()))
    shop = list(yaml.safe_load_all((EXAMPLES / "flux" / "shop" / "orders.yaml").read_text()))
    with api_server(tmp_path) as plane:
        flux = dataclasses.replace(offline_flux, kubeconfig=plane.kubeconfig)
        assert set(flux("apply", *operator, *shop)) == {"created"}
        assert set(flux("apply", *operator, *shop)) == {"unchanged"}

        # No operator runs here.
        new = plane.kubectl.get("kiwistore", "orders", "--namespace=shop")
        assert (*flux("status", new), argo_health(new)["status"]) == ("InProgress", "Progressing")

        kept = len(cluster_objects()) + 3  # the namespace, and the guard's policy and binding
        assert flux("prune", *operator).count("skipped") == kept
        assert plane.kubectl.get("kiwistore", "orders", "--namespace=shop") == new
