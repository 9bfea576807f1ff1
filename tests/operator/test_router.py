"""The router's container, its settings, and the URL that leads to it."""

import pytest
from redis.connection import parse_url

from kiwi_model.refusal import Refusal
from kiwi_operator.children.names import Names
from kiwi_operator.children.pod import PodDefaults, pod_template
from kiwi_operator.reconcile.intent import declaration_of
from kiwi_operator.resource.spec import Spec
from tests.support.operator import store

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
    assert bench.container("router")["resources"] == {"limits": {"memory": "2Gi"}}
    assert bench.sidecar.declarations[-1].disabled_commands == ()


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
