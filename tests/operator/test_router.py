"""The router's container, its settings, and the URL that leads to it."""

import pytest
from redis.connection import parse_url

from kiwi_model.refusal import Refusal
from kiwi_operator.children.names import Names
from kiwi_operator.children.pod import PodDefaults, pod_template
from kiwi_operator.reconcile.intent import declaration_of
from kiwi_operator.resource.spec import Spec
from tests.support.operator import plain, store

REQUESTS = {"cpu": "200m", "memory": "128Mi"}


def spec_of(**fields):
    return Spec.model_validate(store(**fields)["spec"])


def test_the_router_stops_first_and_sees_neither_the_data_nor_a_secret(bench):
    bench.serve()
    pod = bench.template()
    order = [(one["name"], one["restartPolicy"]) for one in pod["initContainers"]]
    assert order == [("sidecar", "Always"), ("kiwi", "Always")]
    (router,) = pod["containers"]
    assert router["image"] == bench.container("sidecar")["image"]
    assert [mount["name"] for mount in router["volumeMounts"]] == ["run", "scratch"]
    assert router["ports"] == [{"name": "redis", "containerPort": 6379, "protocol": "TCP"}]
    assert router["readinessProbe"]["tcpSocket"] == {"port": 6379}


def test_disabled_commands_replace_no_pod_and_the_routers_resources_do(bench):
    bench.serve()
    bench.apply(router={"disabledCommands": ["Keys", "FLUSHALL", "keys"]})
    bench.until_condition("Reconciling", "Settled")
    assert bench.sidecar.declarations[-1].disabled_commands == ("flushall", "keys")
    assert bench.mounted()["needs"] == ["DisabledCommands"]
    assert bench.stateful_set()["metadata"]["generation"] == 1

    bench.apply(router={"resources": {"limits": {"memory": "2Gi"}}})
    bench.until_condition("Reconciling", "UpdatingPod")
    assert bench.container("router")["resources"] == {
        "requests": {"cpu": "200m"},
        "limits": {"memory": "2Gi"},
    }
    assert bench.sidecar.declarations[-1].disabled_commands == ()


def test_the_latency_budget_replaces_no_pod_and_heeds_the_limits_of_a_limit_range(bench):
    usual = {"type": "Container", "default": {"cpu": "1500m"}}
    bench.kubectl.apply(plain("LimitRange", "usual", spec={"limits": [usual]}))
    bench.serve()
    assert bench.sidecar.declarations[-1].latency_cpu == 0.5
    for written, cores in ((0, 0), ("0.25", 0.25), (4, 0.75), ("100m", 0.1)):
        bench.apply(router={"latencyCpu": written})
        bench.until_condition("Reconciling", "Settled")
        assert bench.sidecar.declarations[-1].latency_cpu == bench.mounted()["latency_cpu"] == cores
    assert (bench.mounted()["needs"], bench.stateful_set()["metadata"]["generation"]) == ([], 1)


def cpu(limit, **fields):
    return {"resources": {"limits": {"cpu": limit}}, **fields}


@pytest.mark.parametrize(
    ("fields", "pod", "cores"),
    [
        (cpu("600m"), None, 0.3),
        (cpu(0), None, 0.5),
        ({"router": cpu("0.2")}, None, 0.1),
        (cpu(8, sidecar=cpu(8), router={"latencyCpu": 2}), None, 0.5),  # the router's default of 1
        ({}, {"spec": {"initContainers": [cpu("100m", name="sidecar")]}}, 0.5),
        (cpu(8), {"spec": {"initContainers": [cpu("400m", name="kiwi")]}}, 0.2),
        ({}, {"spec": {"containers": [cpu("400m", name="router")]}}, 0.2),
        ({}, {"status": {"containerStatuses": [cpu("100m", name="router")]}}, 0.05),
    ],
)
def test_the_latency_budget_is_at_most_half_of_kiwis_and_the_routers_limit(fields, pod, cores):
    assert declaration_of(spec_of(**fields), None, pod).latency_cpu == cores


def test_a_misspelt_command_is_refused_also_where_the_crd_has_let_it_in():
    with pytest.raises(Refusal, match="Write FLUSHALL"):
        declaration_of(spec_of(router={"disabledCommands": ["FLUSHAL"]}), None)


@pytest.mark.parametrize(
    ("kiwi", "sidecar", "router"),
    [
        ({}, {}, {"requests": REQUESTS}),
        ({"memory": "8Gi"}, {"cpu": 1}, {"requests": REQUESTS}),
        (
            {"cpu": 4, "memory": "8Gi"},
            {"cpu": "500m", "memory": "256Mi"},
            {"requests": REQUESTS, "limits": {"cpu": "1", "memory": "1Gi"}},
        ),
        (
            {"cpu": "0.1", "memory": "512Mi"},
            {"cpu": "150m", "memory": "500M"},
            {"requests": REQUESTS | {"cpu": "150m"}, "limits": {"cpu": "150m", "memory": "768Mi"}},
        ),
    ],
)
def test_the_router_has_limits_where_a_quota_may_demand_them(kiwi, sidecar, router):
    spec = spec_of(resources={"limits": kiwi}, sidecar={"resources": {"limits": sidecar}})
    pod = pod_template(Names("shop", "orders"), "data", spec, PodDefaults("a"), with_router=True)
    assert pod["spec"]["containers"][0]["resources"] == router


def test_the_url_carries_any_password(bench):
    password = "p@ss:w/o?r%41d+&=é"
    bench.put_secret("mine", {"password": password})
    bench.serve(auth={"passwordSecretRef": {"name": "mine"}})
    assert parse_url(bench.secret("orders-connection")["url"]) == {
        "username": "default",
        "password": password,
        "host": f"orders.{bench.kubectl.namespace}.svc",
        "port": 6379,
    }
