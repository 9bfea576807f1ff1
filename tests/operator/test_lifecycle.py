"""Starting the operator, limiting its rights, and surviving a watch that fails."""

import asyncio
import subprocess

import pytest
from kubernetes.aio.client import ApiClient

from kiwi_model.state import Phase
from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.controller import runtime
from kiwi_operator.controller.feed import Feed
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import Api, Conflict
from kiwi_operator.kube.cache import Cache, Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reconcile.sidecar import new_session
from kiwi_operator.reconcile.store import Reconciler
from kiwi_sandbox.processes import python_environment
from tests.support.operator import (
    OPERATOR,
    account_kubeconfig,
    operator_kubeconfig,
    request,
    running,
    start_operator,
)


def test_a_resync_finds_what_a_silent_watch_missed_and_says_so(kubeconfig, new_bench):
    bench = new_bench()
    bench.apply()
    key, woken = Key(bench.kubectl.namespace, "orders"), []

    async def scenario():
        async with ApiClient(await runtime.load_configuration(str(kubeconfig))) as client:
            cluster = Cluster(Api(client), Cache())
            feed = Feed(cluster, [key.namespace], lambda key, _: woken.append(key))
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


def test_a_busy_namespace_does_not_hide_that_anothers_watch_is_silent(kubeconfig, new_bench):
    silent, busy = benches = new_bench(), new_bench()

    async def scenario():
        async with ApiClient(await runtime.load_configuration(str(kubeconfig))) as client:
            namespaces = [bench.kubectl.namespace for bench in benches]
            feed = Feed(Cluster(Api(client), Cache()), namespaces, lambda *_: None)

            async def silent_after_news_of(bench):
                feed.on_event(kinds.STORE, bench.kubectl.get("kiwistore", "orders"), deleted=False)
                await feed.resync()
                return feed.silent

            silent.apply()
            busy.apply()
            await feed.resync()
            assert await silent_after_news_of(busy) == [kinds.STORE]
            assert await silent_after_news_of(silent) == []

    asyncio.run(scenario())


def test_a_watch_that_has_expired_starts_over_and_misses_no_deletion(kubeconfig, new_bench):
    bench = new_bench()
    ours = {"kiwistore.io/store": "orders", "app.kubernetes.io/managed-by": "kiwi-operator"}
    maps = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": ours}}
        for name in ("early", "late")
    ]
    bench.kubectl.apply(maps[0])
    namespace = bench.kubectl.namespace

    class ExpiringApi(Api):
        versions = iter([1])  # from before the API server had this kind

        def watch(self, *arguments, after):
            return super().watch(*arguments, after=next(self.versions, after))

    async def scenario():
        async with ApiClient(await runtime.load_configuration(str(kubeconfig))) as client:
            cluster, wakes = Cluster(ExpiringApi(client), Cache()), asyncio.Queue()
            feed = Feed(cluster, [namespace], lambda key, _: wakes.put_nowait(key))
            await feed.resync()
            await wakes.get()
            bench.kubectl("delete", "configmap", "early")
            following = asyncio.create_task(feed.follow(kinds.CONFIG_MAP, namespace))
            assert await wakes.get() == Key(namespace, "orders")
            assert (cluster.cache.keys(kinds.CONFIG_MAP), next(ExpiringApi.versions, 0)) == ([], 0)
            bench.kubectl.apply(maps[1])
            await wakes.get()
            assert cluster.cache.keys(kinds.CONFIG_MAP) == [Key(namespace, "late")]
            following.cancel()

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
        configuration = await runtime.load_configuration(str(kubeconfig))
        async with ApiClient(configuration) as client, new_session() as session:
            cluster = Cluster(Api(client), Cache())
            cluster.cache.note(kinds.STORE, stale)
            cluster.cache.note(kinds.POD, bench.kubectl.get("pod", "orders-0"))
            with pytest.raises(Conflict):
                await Reconciler(cluster, session, PodDefaults("ours:1"))(key)

    for stale in earlier:
        asyncio.run(one_pass(stale))
    assert bench.children() == children
    assert (len(bench.sidecar.declarations), bench.sidecar.intents) == (declarations, [])


def test_roles_in_the_watched_namespaces_are_enough(plane, new_bench, tmp_path):
    served, failing, unwatched = new_bench(), new_bench(), new_bench()
    namespaces = [served.kubectl.namespace, failing.kubectl.namespace]
    kubeconfig = operator_kubeconfig(plane, tmp_path / "k", namespaces=namespaces)
    unwatched.apply()
    options = (f"--namespace={namespace}" for namespace in namespaces)
    with start_operator(kubeconfig, tmp_path / "log", *options) as operator:
        served.serve()
        failing.apply(storage={"existingClaim": "absent"})  # which has the namespace looked up
        failing.until_condition("Stalled", "ClaimNotFound")
    assert (unwatched.status(), unwatched.children()) == ({}, {})
    assert "forbidden" not in operator.log.read_text().lower()


def test_with_no_policy_a_misspelt_field_stalls_the_store_and_starts_nothing(
    plane, kubeconfig, new_bench, tmp_path
):
    bench, binding = new_bench(), ("validatingadmissionpolicybinding", "known-fields.kiwistore.io")
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn"}
    selector = {"matchExpressions": [others | {"values": [bench.kubectl.namespace]}]}
    bench.patch(*binding, {"spec": {"matchResources": {"namespaceSelector": selector}}})
    with start_operator(kubeconfig, tmp_path / "log", f"--namespace={bench.kubectl.namespace}"):
        bench.serve()
        for reshard, fault in (
            ({"dbInstanceNum": 4, "aproval": "Manual"}, "spec.reshard.aproval"),
            ({"db_instance_num": 4}, "spec.reshard.db_instance_num"),
            ({"approval": "Manual"}, "give the target"),
        ):
            bench.apply(reshard=reshard)
            assert fault in bench.until_condition("Stalled", "SpecInvalid")["Stalled"]["message"]
    assert bench.sidecar.intents == []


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
