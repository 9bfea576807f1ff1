"""The alerts, the dashboard and the manual name only metrics that our code exports."""

import json
import re

import promql_parser
import pytest
import yaml

from charts.generate import CHECKOUT, OPERATOR_CHART
from kiwi_operator import metrics as operator_metrics
from kiwi_sidecar.control import metrics as store_metrics
from tests.charts.helm import MONITORING, render

MANUAL = (CHECKOUT / "docs" / "monitoring.md").read_text()
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"], "info": ["_info"]}
EXPORTED = {
    *store_metrics.NAMES,
    *(
        family.name + suffix
        for family in operator_metrics.REGISTRY.collect()
        for suffix in SUFFIXES.get(family.type, [""])
    ),
}


@pytest.fixture(scope="module")
def made():
    return render(OPERATOR_CHART, **MONITORING)


@pytest.fixture(scope="module")
def groups(made):
    return made["PrometheusRule/kiwi-operator"]["spec"]["groups"]


@pytest.fixture(scope="module")
def dashboard(made):
    return json.loads(made["ConfigMap/kiwi-dashboard"]["data"]["kiwi.json"])


def metrics_in(expression):
    found = set()

    def note(node):
        if isinstance(node, promql_parser.MatrixSelector):
            node = node.vector_selector
        if isinstance(node, promql_parser.VectorSelector):
            found.add(node.name)

    promql_parser.walk(promql_parser.parse(expression.replace("$__rate_interval", "1m")), note)
    assert found
    return found


def test_the_prometheus_rule_holds_the_rule_file(groups):
    path = OPERATOR_CHART / "monitoring" / "alerts.yaml"
    assert {"groups": groups} == yaml.safe_load(path.read_text())


def test_alerts_name_exported_metrics(groups):
    named = {name for one in groups for rule in one["rules"] for name in metrics_in(rule["expr"])}
    assert named - EXPORTED == {"up"}


def test_panels_and_variables_name_exported_metrics(dashboard):
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    variables = [one["query"] for one in dashboard["templating"]["list"] if one["type"] == "query"]
    expressions = [
        *(target["expr"] for panel in panels for target in panel["targets"]),
        *(re.fullmatch(r"label_values\((.*), \w+\)", query)[1] for query in variables),
    ]
    assert len(expressions) > len(panels) > 0
    assert {name for one in expressions for name in metrics_in(one)} - EXPORTED == set()


def test_each_alert_has_a_row_and_a_runbook(groups):
    alerts = [
        (rule["alert"], rule["labels"]["severity"]) for one in groups for rule in one["rules"]
    ]
    assert re.findall(r"^\| \[(Kiwi\w+)\]\S+ \| (\w+) \|", MANUAL, re.MULTILINE) == alerts
    assert re.findall(r"^### (Kiwi\w+)$", MANUAL, re.MULTILINE) == [name for name, _ in alerts]


def test_the_manual_lists_every_metric_once():
    tables = MANUAL.partition("\n## Metrics\n")[2]
    cells = re.findall(r"^\| ([^|]*) \|", tables, re.MULTILINE)
    listed = re.findall(r"`(kiwi\w+)`", " ".join(cells))
    families = {re.sub("_(bucket|count|sum)$", "", name) for name in EXPORTED}
    assert sorted(listed) == sorted(name for name in families if name.startswith("kiwi"))
