"""Whom the NetworkPolicies and PodMonitors mean, judged on the pods that we really make."""

import pytest

from charts.generate import OPERATOR_CHART, STORE_CHART
from kiwi_operator.children.names import Names
from kiwi_operator.children.pod import PodDefaults, pod_template
from kiwi_operator.resource.spec import Spec
from tests.charts.helm import MONITORING, render
from tests.support.operator import store

PROMETHEUS = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}]
HERE = "somewhere"  # the namespace of what is rendered


def store_pod(name):
    spec = Spec.model_validate(store()["spec"])
    return pod_template(Names(HERE, name), "data", spec, PodDefaults("sidecar"), with_router=True)


def ports(pod):
    containers = *pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]
    declared = [port for one in containers for port in one.get("ports", ())]
    return {port["name"]: port["containerPort"] for port in declared}


def selects(selector, labels):
    expressions = selector.get("matchExpressions", ())
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        one["key"] in labels
        and (one["operator"] == "Exists" or labels[one["key"]] in one["values"])
        for one in expressions
    )


def open_ports(policy, direction, namespace, labels):
    """To or from a pod, as the Kubernetes documentation defines a NetworkPolicy."""
    of_namespace = {"kubernetes.io/metadata.name": namespace}
    own = {"matchLabels": {"kubernetes.io/metadata.name": HERE}}
    anybody = [{"namespaceSelector": {}}]
    return {
        port["port"]
        for rule in policy["spec"].get(direction, ())
        for peer in rule.get("from") or rule.get("to") or anybody
        if selects(peer.get("namespaceSelector", own), of_namespace)
        and selects(peer.get("podSelector", {}), labels)
        for port in rule["ports"]
    }


@pytest.fixture(scope="module")
def operator():
    policy = {"enabled": True, "metricsFrom": PROMETHEUS}
    return render(OPERATOR_CHART, networkPolicy=policy, watchNamespaces=["shop"], **MONITORING)


@pytest.fixture(scope="module")
def pods(operator):
    return {
        "operator": operator["Deployment/kiwi-operator"]["spec"]["template"],
        "orders": store_pod("orders"),
        "carts": store_pod("carts"),
    }


def selected(selector, pods):
    return {name for name, pod in pods.items() if selects(selector, pod["metadata"]["labels"])}


def store_policy(**settings):
    made = render(STORE_CHART, **store()["spec"], networkPolicy={"enabled": True} | settings)
    return made["NetworkPolicy/orders-kiwi"]


def test_a_store_lets_each_caller_reach_only_its_own_port(pods):
    policy, port = store_policy(metricsFrom=PROMETHEUS), ports(pods["orders"])
    operator = pods["operator"]["metadata"]["labels"]
    assert selected(policy["spec"]["podSelector"], pods) == {"orders"}
    assert open_ports(policy, "ingress", HERE, {}) == {port["redis"]}
    assert open_ports(policy, "ingress", "kiwi-system", operator) == {port["control"]}
    assert open_ports(policy, "ingress", "monitoring", {}) == {port["metrics"]}
    assert open_ports(policy, "ingress", "kiwi-system", {}) == set()
    assert open_ports(policy, "ingress", "elsewhere", operator) == set()


def test_an_empty_list_of_peers_means_nobody():
    assert open_ports(store_policy(clientsFrom=[]), "ingress", HERE, {}) == set()
    made = render(OPERATOR_CHART, networkPolicy={"enabled": True})
    assert open_ports(made["NetworkPolicy/kiwi-operator"], "ingress", HERE, {}) == set()


def test_the_operator_reaches_only_sidecars_the_api_server_and_dns(operator, pods):
    policy, orders = operator["NetworkPolicy/kiwi-operator"], pods["orders"]
    anywhere = {53, 443, 6443}
    assert selected(policy["spec"]["podSelector"], pods) == {"operator"}
    to_a_store = open_ports(policy, "egress", "shop", orders["metadata"]["labels"])
    assert to_a_store == anywhere | {ports(orders)["control"]}
    assert open_ports(policy, "egress", "unwatched", orders["metadata"]["labels"]) == anywhere
    assert open_ports(policy, "egress", "shop", {}) == anywhere
    assert open_ports(policy, "ingress", "monitoring", {}) == {ports(pods["operator"])["metrics"]}


@pytest.mark.parametrize(
    ("name", "targets"), [("kiwi-operator", {"operator"}), ("kiwi-stores", {"orders", "carts"})]
)
def test_a_pod_monitor_finds_its_pods_and_their_port(operator, pods, name, targets):
    monitor = operator[f"PodMonitor/{name}"]["spec"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    assert selected(monitor["selector"], pods) == targets
    assert all(endpoint["port"] in ports(pods[target]) for target in targets)
