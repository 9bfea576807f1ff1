"""The procedures of the docs, with a real sidecar, engine and StatefulSet controller."""

import json
import shutil
from contextlib import closing

import pytest

from kiwi_operator.resource.status import ConditionType
from kiwi_sandbox.processes import wait_for
from kiwi_sandbox.sandbox import is_ready, sandbox
from tests.support.anchors import Orders
from tests.support.s3 import s3_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running


@pytest.fixture
def store(running):
    with closing(Orders(running)) as store:
        store.apply(dbInstanceNum=2)
        store.wait_until_ready()
        store.write_keys()
        yield store


def give_up_the_volume(store):
    lost = store.wait_until("to have an ID", lambda status: status.store_id).store_id
    store.kubectl("delete", "configmap", "orders-identity")
    store.wait_until(
        "to serve anew", lambda status: is_ready(status) and status.store_id not in (None, lost)
    )


def test_a_lost_claim_is_restored_from_the_stores_own_backup(store, tmp_path):
    with s3_server(tmp_path) as s3:
        store.put_secret("s3", s3.secret)
        remote = {"url": f"s3://{s3.bucket}/orders", "credentialsSecretRef": {"name": "s3"}}
        store.edit(backup=remote)
        store.wait_until("to be backed up", lambda one: one.backup and one.backup.last_success)
        password = store.password()
        store.kubectl("delete", "pvc/orders-data", "pod/orders-0", "--wait=false")
        store.await_stalled("ClaimLost")

        store.edit(bootstrap={"restore": remote})
        store.await_stalled("ClaimLost")
        give_up_the_volume(store)
        assert (store.has_its_keys(), store.password()) == (True, password)


def test_a_lost_claim_is_restored_from_the_backup_claim(store):
    # The sandbox has no mounts, so the spec names the directory that /backups stands for.
    remote = {"url": f"local://{store.create_claim('nfs')}/orders"}
    store.edit(backup=remote, sidecar={"backupClaim": "nfs"})
    store.await_settled(2)
    status = store.wait_until("to be backed up", lambda one: one.backup and one.backup.last_success)
    in_pod = "exec", "orders-0", "--container=sidecar", "--"
    listing = store.kubectl(
        *in_pod, "sh", "-c", "kiwi-store backups --json local://$0", "/backups/orders"
    )
    assert status.backup.last_success.backup_id in [
        one["id"] for one in json.loads(listing)["backups"]
    ]

    store.kubectl("delete", "pvc/orders-data", "pod/orders-0", "--wait=false")
    store.await_stalled("ClaimLost")
    store.edit(bootstrap={"restore": remote})
    give_up_the_volume(store)
    assert store.has_its_keys()


def test_a_disk_that_comes_back_blank_starts_empty_only_when_given_up(store):
    store.edit(stopped=True)
    store.wait_until("to stop", lambda one: one.condition(ConditionType.READY) is None)
    shutil.rmtree(store.claim_directory("orders-data") / "kiwistore")
    store.replace_pod()
    store.edit(stopped=False)
    store.await_stalled("StoreLost")
    give_up_the_volume(store)
    assert store.read() == {}


def test_an_eviction_is_allowed_and_loses_nothing(store):
    evicted = store.pod_uid()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "orders-0"}}
    path = f"/api/v1/namespaces/{store.kubectl.namespace}/pods/orders-0/eviction"
    store.kubectl("create", f"--raw={path}", "--filename=-", stdin=json.dumps(eviction))
    wait_for("a new pod", lambda: store.pod_uid() not in (None, evicted))
    store.await_ready_pod()
    assert store.has_its_keys()


def test_a_roll_replaces_the_pod_and_ends(running, store):
    old = store.pod_uid()
    running.operator.kill()
    running.operator = running.start_operator("new", "--sidecar-image=ours:2", "--roll-sidecars")
    store.wait_until("to be rolled", lambda status: status.sidecar.image == "ours:2")
    store.await_settled(2)
    assert store.pod_uid() != old
    assert "kiwistore.io/rolling" not in store.look("statefulsets", "orders")["metadata"]["labels"]
    assert store.has_its_keys()
