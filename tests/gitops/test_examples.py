"""The examples, and the chart's objects of other projects' kinds."""

import pytest
import yaml

from charts.generate import CHECKOUT, OPERATOR_CHART
from tests.charts.helm import MONITORING, render
from tests.gitops.argo import EXAMPLES


def objects(*paths):
    return [one for path in paths for one in yaml.safe_load_all((EXAMPLES / path).read_text())]


def test_the_examples_give_values_that_their_charts_accept():
    for application in objects("argocd/operator.yaml", "argocd/store.yaml"):
        source = application["spec"]["source"]
        made = render(CHECKOUT / source["path"], **source["helm"]["valuesObject"])
        assert "registry.example.com" in str(made)
    release = objects("flux/operator.yaml")[-1]["spec"]
    made = render(CHECKOUT / release["chart"]["spec"]["chart"], **release["values"])
    assert "registry.example.com" in str(made)


@pytest.mark.gitops
@pytest.mark.timeout(900)
def test_the_types_of_flux_and_prometheus_operator_know_every_field(offline_flux):
    values = MONITORING | {"podMonitors": {"enabled": True, "interval": "30s"}}
    made = render(OPERATOR_CHART, watchNamespaces=["shop"], **values).values()
    monitoring = [one for one in made if one["apiVersion"].startswith("monitoring.")]
    kinds = offline_flux("decode", *objects("flux/operator.yaml", "flux/stores.yaml"), *monitoring)
    assert sorted(kinds) == [
        *("GitRepository", "HelmRelease", "Kustomization"),
        *("PodMonitor", "PodMonitor", "PrometheusRule"),
    ]
    monitoring[0]["spec"]["podMetricEndpoints"] = []
    assert "podMetricEndpoints" in offline_flux.refusal("decode", monitoring[0])
