"""The plugin's edits between the applies of other tools, on a real API server."""

import json

import pytest

from charts.generate import HELM, STORE_CHART
from kiwi_operator.plugin import editing, ownership
from kiwi_operator.plugin.kubectl import Kubectl
from kiwi_operator.plugin.store import Store as PluginStore
from kiwi_sandbox.sandbox import Store
from tests.charts.helm import Helm
from tests.plugin.stores import await_settled, await_waiting, spec_of
from tests.support.operator import store as manifest

pytestmark = pytest.mark.slow

DIGEST = "0123456789abcdef"
RESTARTED_AT = "kiwistore.io/restarted-at"
WAITING = {"dbInstanceNum": 4, "approval": "Manual"}


class Source:
    """A paused store, which the operator leaves alone, and the tool that applies it."""

    def __init__(self, tool, kubectl):
        self.tool, self.kubectl = tool, kubectl
        flags = Kubectl(namespace=kubectl.namespace, kubeconfig=str(kubectl.kubeconfig))
        self.store = PluginStore(flags, "orders")

    def apply(self, **spec):
        wanted = manifest(paused=True, **spec)
        if "helm" in self.tool:
            command = "upgrade", "--install", "orders", STORE_CHART
            Helm(self.kubectl, self.tool)(*command, **wanted["spec"])
            return
        command, text = ["apply", "--filename=-", "-o=json"], json.dumps(wanted)
        if self.tool != "kubectl":
            command.append("--server-side")
        if self.tool == "flux":  # it forces, and skips an apply that would change nothing
            command += "--field-manager=kustomize-controller", "--force-conflicts"
            trial = json.loads(self.kubectl(*command, "--dry-run=server", stdin=text))
            if trial["spec"] == self.spec:
                return
        self.kubectl(*command, stdin=text)

    @property
    def spec(self):
        return self.kubectl.get("kiwistore", "orders").get("spec")

    def edit(self, manager=ownership.EDITOR, **changes):
        editing.edit(self.store, self.store.read(), changes, manager=manager)


@pytest.fixture
def source(request, kubectl, monkeypatch):
    monkeypatch.setenv("PATH", str(kubectl.program.parent), prepend=":")
    monkeypatch.setenv("HOME", str(kubectl.kubeconfig.parent))
    return Source(request.param, kubectl)


every_tool = pytest.mark.parametrize(
    "source", [HELM, "kubernetes-helm 3.*", "flux", "server-side", "kubectl"], indirect=True
)


@every_tool
def test_an_approval_outlasts_an_apply_and_goes_with_the_sources_reshard(source):
    source.apply(reshard=WAITING)
    source.edit(reshard=WAITING | {"approvedPlan": DIGEST})
    source.apply(reshard=WAITING, image="kiwi:2")
    assert source.spec["reshard"]["approvedPlan"] == DIGEST
    source.apply()
    assert "reshard" not in source.spec


@every_tool
def test_a_reshard_that_the_source_repeats_is_the_sources_to_change_and_remove(source):
    asked = {"dbInstanceNum": 4, "routing": "Kiwi", "rateLimit": "1Mi"}
    source.apply()
    source.edit(reshard=asked)
    source.apply(reshard=asked)
    source.apply()
    assert "reshard" not in source.spec

    source.edit(reshard=asked)
    source.apply(reshard={"dbInstanceNum": 5})
    assert source.spec["reshard"]["dbInstanceNum"] == 5
    source.apply()
    assert "reshard" not in source.spec


@every_tool
def test_the_source_removes_a_reshard_of_which_the_plugin_replaced_every_field(source):
    source.apply(reshard={"dbInstanceNum": 4})
    source.edit(reshard={"dbInstanceNum": 5})
    source.apply()
    assert "reshard" not in source.spec

    source.apply(reshard={"dbInstanceNum": 4})
    source.edit(reshard=None)
    source.edit(reshard={"dbInstanceNum": 5})
    source.apply()
    assert "reshard" not in source.spec


@every_tool
def test_an_apply_repeats_no_restart_and_may_ask_for_its_own(source):
    source.apply(podAnnotations={"team": "shop"})
    source.edit(ownership.RESTARTER, podAnnotations={"team": "shop", RESTARTED_AT: "noon"})
    source.apply(podAnnotations={"team": "shop"}, config={"memory": "1GB"})
    assert source.spec["podAnnotations"] == {"team": "shop", RESTARTED_AT: "noon"}
    source.apply(podAnnotations={RESTARTED_AT: "night"})
    assert source.spec["podAnnotations"] == {RESTARTED_AT: "night"}


def test_helm_4_folds_and_aborts_after_the_plugins_commands(running, kiwi, kubectl):
    helm, store = Helm(kubectl), Store(running, "orders", kubectl)

    def upgrade(settings):
        helm("upgrade", "orders", STORE_CHART, "--reset-then-reuse-values", f"--set={settings}")

    helm("install", "orders", STORE_CHART, **manifest(dbInstanceNum=2)["spec"])
    store.wait_until_ready()
    upgrade("reshard.dbInstanceNum=3,reshard.approval=Manual")
    kiwi("approve", "orders", await_waiting(store).reshard.plan.digest, "--watch")
    for request in [], ["--to=4"]:
        refusal = kiwi.json("reshard", "orders", "--fold", *request, status=3)
        assert refusal["reason"] == "FoldInSource"
    await_settled(store)
    upgrade("dbInstanceNum=3,reshard=null")
    assert "reshard" not in spec_of(store)

    kiwi("reshard", "orders", "--to=4", "--approval=manual")
    upgrade("reshard.dbInstanceNum=4,reshard.approval=Manual")
    await_waiting(store)
    helm("rollback", "orders")
    assert await_settled(store).last_reshard.result == "Aborted"

    # As the plugin of 0.2.0 left it, and then the changelog's step.
    upgrade("reshard.dbInstanceNum=4,reshard.approval=Manual")
    edit = store.edit_command(reshard={"rateLimit": "1Mi"})
    kubectl(*edit, "--field-manager=kubectl-kiwi")
    await_waiting(store)
    assert not kiwi.json("reshard", "orders", "--to=4")["changed"]
    upgrade("reshard=null")
    assert await_settled(store).manifest.db_instance_num == 3
