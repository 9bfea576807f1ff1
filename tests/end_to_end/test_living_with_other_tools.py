"""GitOps tools, cluster backups and file systems leave their marks on a store and its volume."""

import json
import shutil
from contextlib import closing

import pytest

from kiwi_sandbox.demo import sample
from kiwi_sandbox.processes import wait_for
from tests.support.anchors import ADOPTING, KEYS, Orders, operator_away

TRACKING_LABELS = {
    "app.kubernetes.io/instance": "tracked",
    "argocd.argoproj.io/instance": "tracked",
}
TRACKING_ANNOTATION = {"argocd.argoproj.io/tracking-id": "tracked:kiwistore.io/KiwiStore:a/orders"}
KOPFS_MEMORY = "kopf.zalando.org/last-handled-configuration"


@pytest.fixture(scope="module")
def tracked(running):
    with closing(Orders(running)) as store:
        manifest = store.manifest(dbInstanceNum=1, storage={"size": "1Gi"})
        manifest["metadata"] |= {"labels": TRACKING_LABELS, "annotations": TRACKING_ANNOTATION}
        store.kubectl.apply(manifest)
        store.await_settled(1)
        yield store


def test_nothing_that_we_make_carries_the_tracking_marks_by_which_gitops_prunes(tracked):
    made = tracked.kubectl.get("pvc,configmaps,secrets,services,statefulsets,pods")["items"]
    names = {f"{one['kind']}/{one['metadata']['name']}": json.dumps(one) for one in made}
    assert "PersistentVolumeClaim/orders-data" in names
    assert [name for name, text in names.items() if "tracked" in text] == []


def test_the_kubelet_is_told_not_to_walk_the_volume_at_each_start(tracked):
    context = tracked.pod()["spec"]["securityContext"]
    assert context["fsGroup"]
    assert context.get("fsGroupChangePolicy") == "OnRootMismatch"


def test_no_annotation_holds_the_operators_memory(tracked):
    assert tracked.look("kiwistores", "orders")["metadata"]["annotations"] == TRACKING_ANNOTATION

    # To kopf's own handlers, this edit would look as if it had been dealt with.
    spec = tracked.look("kiwistores", "orders")["spec"] | {"storage": {"size": "2Gi"}}
    memory = json.dumps({"spec": spec})
    edit = {"metadata": {"annotations": {KOPFS_MEMORY: memory}}, "spec": spec}
    tracked.kubectl("patch", "kiwistore/orders", "--type=merge", "-p", json.dumps(edit))
    tracked.wait_until("to grow", lambda status: status.claim_size == "2Gi")
    assert tracked.look("kiwistores", "orders")["metadata"]["annotations"][KOPFS_MEMORY] == memory


def test_a_store_and_a_namespace_can_be_deleted_while_the_operator_is_away(
    running, unapplied, elsewhere
):
    for store in (unapplied, elsewhere):
        podless = {"existingClaim": "absent"}
        store.apply(dbInstanceNum=1, storage=podless, deletionProtection=store is elsewhere)
        store.await_stalled("ClaimNotFound")
    with operator_away(running):
        elsewhere.close()
        unapplied.kubectl("delete", "kiwistore/orders", "--timeout=60s")
        namespace = f"/api/v1/namespaces/{elsewhere.kubectl.namespace}"
        wait_for("the namespace to go", lambda: not running.plane.read(namespace))


@pytest.mark.slow
def test_a_new_disk_with_lost_and_found_serves(unapplied):
    found = unapplied.create_claim("disk") / "lost+found"
    found.mkdir(mode=0o700)
    unapplied.apply(dbInstanceNum=2, storage={"existingClaim": "disk"})
    unapplied.wait_until_ready()
    unapplied.write_keys()
    assert unapplied.has_its_keys()
    assert found.is_dir()


@pytest.mark.slow
def test_a_store_restored_with_no_status_keeps_its_data_and_is_not_bootstrapped_again(
    unapplied, elsewhere
):
    source, copy = unapplied, elsewhere
    claim = source.create_claim("kept")
    sample.unpack_sample(claim)
    source.apply(dbInstanceNum=3, **ADOPTING)
    store_id = source.wait_until_ready().store_id
    with source.client() as client:
        client.ask("FLUSHALL")
    source.write_keys()
    source.edit(stopped=True)
    wait_for("the engine to stop", lambda: not source.engines())

    # Only the spec and the files come back: no status, no identity, and the old directory too.
    sockets = shutil.ignore_patterns("*.sock")
    shutil.copytree(claim, copy.create_claim("kept"), dirs_exist_ok=True, ignore=sockets)
    copy.apply(dbInstanceNum=3, **ADOPTING)
    assert copy.wait_until_ready().store_id == store_id
    assert copy.read().keys() == KEYS.keys()
