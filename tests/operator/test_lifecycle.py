"""Starting, stopping and upgrading the operator, and surviving a watch that fails."""

import asyncio
import subprocess

import pytest
from kubernetes.aio.client import ApiClient

from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.feed import Feed
from kiwi_operator.kube import kinds, login
from kiwi_operator.kube.api import Api
from kiwi_operator.kube.cache import Cache, Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reconcile.sidecar import new_session
from kiwi_operator.reconcile.store import Reconciler
from kiwi_sandbox.processes import python_environment
from kiwi_sidecar.topology.state import Phase
from tests.support.operator import (
    OPERATOR,
    account_kubeconfig,
    request,
    running,
    start_operator,
    write_count,
)


def sidecar_image(bench):
    pod = bench.kubectl.get("statefulset", "orders")["spec"]["template"]["spec"]
    return pod["initContainers"][0]["image"]


def test_an_upgrade_writes_nothing_until_the_pod_is_edited(plane, kubeconfig, new_bench, tmp_path):
    bench = new_bench()
    with start_operator(kubeconfig, tmp_path / "old.log", "--sidecar-image=ours:1"):
        bench.serve(nodeSelector={"disk": "ssd"})
        bench.full_pass()
    writes = write_count(plane)

    upgraded = "--sidecar-image=ours:2", "--platform-assigns-user"
    scope = f"--namespace={bench.kubectl.namespace}"
    with start_operator(kubeconfig, tmp_path / "new.log", *upgraded, scope):
        bench.full_pass()
        assert write_count(plane) == writes
        bench.patch("statefulset", "orders", {"spec": {"replicas": 0}})
        bench.until("a replica", lambda: bench.kubectl.get("sts", "orders")["spec"]["replicas"])
        assert sidecar_image(bench) == "ours:1"

        bench.apply(nodeSelector={"disk": "ssd"}, podAnnotations={"roll": "1"})
        bench.until_condition("Reconciling", "UpdatingPod")
        assert sidecar_image(bench) == "ours:2"
        pod = bench.kubectl.get("statefulset", "orders")["spec"]["template"]["spec"]
        assert not {"runAsUser", "runAsGroup", "fsGroup"} & set(pod["securityContext"])
        assert pod["securityContext"]["fsGroupChangePolicy"] == "OnRootMismatch"


def test_a_resync_finds_what_a_silent_watch_missed_and_says_so(kubeconfig, new_bench):
    bench = new_bench()
    bench.apply()
    key, woken = Key(bench.kubectl.namespace, "orders"), []

    async def scenario():
        async with ApiClient(await login.load_configuration(str(kubeconfig))) as client:
            cluster = Cluster(Api(client), Cache())
            feed = Feed(cluster, [key.namespace], woken.append)
            await feed.resync()
            feed.on_event(kinds.STORE, cluster.cache.get(kinds.STORE, key), deleted=False)
            bench.apply(paused=True)
            await feed.resync()
            assert (woken, feed.silent) == ([key, key], [])
            assert cluster.cache.get(kinds.STORE, key)["spec"]["paused"]

            bench.kubectl("delete", "kiwistore", "orders")
            await feed.resync()
            assert (woken, feed.silent) == ([key, key, key], [kinds.STORE])
            assert cluster.cache.get(kinds.STORE, key) is None

    asyncio.run(scenario())


def test_an_operator_whose_watch_is_behind_undoes_nothing(kubeconfig, new_bench, tmp_path):
    bench = new_bench()
    key, earlier = Key(bench.kubectl.namespace, "orders"), []
    with start_operator(kubeconfig, tmp_path / "log", f"--namespace={key.namespace}"):
        bench.serve()
        for fields in ({"image": "kiwi:0"}, {"stopped": True}, {}):
            bench.apply(**fields)
            earlier.append(bench.kubectl.get("kiwistore", "orders"))
        bench.sidecar.set(phase=Phase.COPYING, reshard=running(request(4)))
        bench.apply(reshard={"dbInstanceNum": 4})
        bench.until_condition("Resharding", "Copying")
        bench.full_pass()
    children = bench.children()
    bench.sidecar.intents.clear()
    declarations = len(bench.sidecar.declarations)

    async def one_pass(stale):
        configuration = await login.load_configuration(str(kubeconfig))
        async with ApiClient(configuration) as client, new_session() as session:
            cluster = Cluster(Api(client), Cache())
            cluster.cache.note(kinds.STORE, stale)
            cluster.cache.note(kinds.POD, bench.kubectl.get("pod", "orders-0"))
            await Reconciler(cluster, session, PodDefaults("ours:1"))(key)

    for stale in earlier:
        asyncio.run(one_pass(stale))
    assert bench.children() == children
    assert (len(bench.sidecar.declarations), bench.sidecar.intents) == (declarations, [])


@pytest.mark.parametrize("reason", ["NoCredentials", "ClusterUnusable"])
def test_an_operator_that_cannot_work_says_why_and_exits(plane, tmp_path, reason):
    env = python_environment() | {"HOME": str(tmp_path)}
    (tmp_path / ".kube").mkdir()
    plane.write_kubeconfig(tmp_path / ".kube" / "config")  # which it must not fall back to
    if reason == "ClusterUnusable":
        plane.kubectl("create", "serviceaccount", "powerless")
        env["KUBECONFIG"] = str(account_kubeconfig(plane, tmp_path / "k", account="powerless"))
    result = subprocess.run([OPERATOR, "run"], env=env, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.partition(":")[0]) == (3, reason)
