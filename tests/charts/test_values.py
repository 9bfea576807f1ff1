"""What the charts make of their values, with no cluster."""

import json
import tomllib

import pytest
import yaml

from charts.generate import CHECKOUT, OPERATOR_CHART, STORE_CHART, derived_files
from kiwi_operator.manifests import generated_files
from kiwi_operator.resource.spec import Spec
from tests.charts.helm import MONITORING, Helm, render
from tests.support.operator import store

LEAST = store()["spec"]
AWKWARD = {
    "example.com/breakout": 'a"\n---\nkind: Secret\n',
    "example.com/template": "{{ .Release.Name }} <no value> $(HOME) \\n é 🥝 # no: comment",
    "yes": "no",
    "0123": "1e3",
    "empty": "",
}


def defaults(chart):
    return yaml.safe_load((chart / "values.yaml").read_text())


def test_the_committed_copies_are_current():
    committed = {path: (CHECKOUT / path).read_text() for path in generated_files()}
    assert committed == generated_files(), "run `kiwi-operator generate .`"
    assert max(map(len, committed.values())) < 128 * 1024  # half of what an annotation can hold


def test_the_plain_manifest_and_the_stores_schema_are_current():
    for path, text in derived_files().items():
        assert path.read_text() == text, "run `python -m charts.generate`"


@pytest.mark.parametrize("chart", [OPERATOR_CHART, STORE_CHART], ids=lambda chart: chart.name)
def test_a_chart_has_the_packages_version(chart):
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    described = yaml.safe_load((chart / "Chart.yaml").read_text())
    assert (described["version"], described["appVersion"]) == (version, version)


def test_helm_lints_both_charts(helm_version):
    helm = Helm(version=helm_version)
    assert "0 chart(s) failed" in helm("lint", "--strict", OPERATOR_CHART, **MONITORING)
    assert "0 chart(s) failed" in helm("lint", "--strict", STORE_CHART, **LEAST)


@pytest.mark.parametrize(
    ("chart", "given"), [(OPERATOR_CHART, {}), (STORE_CHART, LEAST)], ids=["operator", "store"]
)
def test_a_misspelling_of_any_value_is_rejected_by_name(chart, given, helm_version):
    typos = []

    def with_typos(values):
        typos.extend(mine := [f"{key}Typo{len(typos)}" for key in values])
        blocks = {key: value for key, value in values.items() if isinstance(value, dict)}
        return values | dict.fromkeys(mine, 1) | {key: with_typos(blocks[key]) for key in blocks}

    values = with_typos(defaults(chart) | given)
    message = Helm(version=helm_version).refusal("template", chart, **values)
    assert len(typos) > 10
    assert [typo for typo in typos if typo not in message] == []


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": {"repository": "example.com/kiwi-operator:0.2.0"}}, "repository"),
        ({"watchNamespaces": "shop"}, "watchNamespaces"),
        ({"watchNamespaces": [""]}, "watchNamespaces"),  # it would be a ClusterRole
        ({"watchNamespaces": ["shop-*"]}, "watchNamespaces"),
        ({"platformAssignsUser": "false"}, "platformAssignsUser"),
        ({"networkPolicy": {"metricsFrom": [{"podSelector": {"app": "x"}}]}}, "'app'"),
        ({"prometheusRule": {"enabled": True, "disabledAlerts": ["KiwiDown"]}}, '"KiwiDown"'),
    ],
)
def test_the_operators_chart_refuses_what_it_would_misread(values, named):
    assert named in Helm().refusal("template", OPERATOR_CHART, **values)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"dbInstanceNum": None}, "dbInstanceNum"),
        ({"dbInstanceNum": 257}, "dbInstanceNum"),
        ({"reshard": {"dbInstancesNum": 4}}, "dbInstancesNum"),
        ({"config": {"memroy": "1GB"}}, "memroy"),
        ({"deletionProtection": "false"}, "deletionProtection"),
        ({"networkPolicy": {"clientsFrom": [{"podSelecter": {}}]}}, "podSelecter"),
    ],
)
def test_the_stores_chart_refuses_what_it_would_misread(values, named):
    assert named in Helm().refusal("template", STORE_CHART, **LEAST | values)


def test_no_value_of_the_stores_chart_hides_a_field_of_the_spec():
    fields = {field.alias for field in Spec.model_fields.values()}
    assert fields & {*defaults(STORE_CHART), "global", "enabled"} == set()


@pytest.mark.parametrize(
    "example", sorted((CHECKOUT / "examples").glob("*.yaml")), ids=lambda path: path.stem
)
def test_the_spec_of_an_example_serves_as_values(example):
    documents = yaml.safe_load_all(example.read_text())
    spec = next(one["spec"] for one in documents if one["kind"] == "KiwiStore")
    assert render(STORE_CHART, **spec)["KiwiStore/orders"]["spec"] == spec


def test_null_removes_a_field_of_the_store():
    values = LEAST | {"reshard": {"dbInstanceNum": 4, "rateLimit": "1Mi"}, "routing": "Redis"}
    made = render(STORE_CHART, "--set=reshard.rateLimit=null,routing=null", **values)
    assert made["KiwiStore/orders"]["spec"] == LEAST | {"reshard": {"dbInstanceNum": 4}}


def test_text_stays_text_in_the_stores_chart():
    spec = LEAST | {"podAnnotations": AWKWARD, "config": {"memory": 8_000_000_000}}
    (made,) = render(STORE_CHART, **spec, annotations=AWKWARD, name="no").values()
    assert made["spec"] == spec
    assert made["metadata"]["name"] == "no"
    assert made["metadata"]["annotations"].items() >= AWKWARD.items()


def test_text_stays_text_in_the_operators_chart():
    made = render(
        OPERATOR_CHART,
        podAnnotations=AWKWARD,
        podLabels={"app.kubernetes.io/name": "mine", "yes": "010", "empty": ""},
        watchNamespaces=["007"],
        dashboard={"enabled": True, "annotations": AWKWARD},
        image={"tag": "20300101", "digest": f"sha256:{'a' * 64}"},
    )
    deployment = made["Deployment/kiwi-operator"]["spec"]
    pod = deployment["template"]
    assert pod["metadata"]["annotations"] == AWKWARD
    labels = deployment["selector"]["matchLabels"] | {"yes": "010", "empty": ""}
    assert pod["metadata"]["labels"].items() >= labels.items()
    assert pod["spec"]["containers"][0]["image"] == f"kiwi-operator:20300101@sha256:{'a' * 64}"
    assert made["ConfigMap/kiwi-dashboard"]["metadata"]["annotations"] == AWKWARD
    assert made["Role/kiwi-operator"]["metadata"]["namespace"] == "007"


def test_both_work_as_subcharts(tmp_path):
    charts = OPERATOR_CHART, STORE_CHART
    needs = [
        {"name": one.name, "version": "*", "condition": f"{one.name}.enabled"} for one in charts
    ]
    parent = {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": needs}
    (tmp_path / "Chart.yaml").write_text(yaml.dump(parent))
    Helm()("package", *charts, f"--destination={tmp_path / 'charts'}")
    on = {"enabled": True}
    made = render(tmp_path, **{"global": {"a": 1}, "kiwi-operator": on, "kiwi-store": LEAST | on})
    assert made["KiwiStore/orders"]["spec"] == LEAST
    assert "Deployment/kiwi-operator" in made


def test_two_aliases_of_the_stores_chart_make_two_stores_or_an_error(tmp_path, helm_version):
    needs = [{"name": "kiwi-store", "version": "*", "alias": one} for one in ("cache", "sessions")]
    parent = {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": needs}
    (tmp_path / "Chart.yaml").write_text(yaml.dump(parent))
    helm, command = Helm(version=helm_version), ("template", "shop", tmp_path)
    helm("package", STORE_CHART, f"--destination={tmp_path / 'charts'}")
    for values in LEAST, LEAST | {"name": "same"}:
        message = helm.refusal(*command, cache=values, sessions=values)
        assert "shop/charts/cache" in message
        assert "would both make the store" in message

    made = helm(*command, cache=LEAST, sessions=LEAST | {"name": "sessions"})
    # An alias with no name keeps the store that it has always had.
    assert {one["metadata"]["name"] for one in yaml.safe_load_all(made)} == {"shop", "sessions"}


@pytest.mark.parametrize("tag", ["0123456", "1234567", "1234e56", "1.0", "0x1f", "1_000", "0"])
def test_a_tag_that_looks_like_a_number_is_kept_as_written_or_refused(tag, tmp_path, helm_version):
    helm, file = Helm(version=helm_version), tmp_path / "values.yaml"
    command = "template", OPERATOR_CHART, "--show-only=templates/deployment.yaml"
    file.write_text(f"image: {{tag: {tag}}}")
    assert "Put the tag in quotes" in helm.refusal(*command, f"--values={file}")
    assert f'image: "kiwi-operator:{tag}"' in helm(*command, f"--set=image.tag={tag}")


@pytest.mark.parametrize("chart", [OPERATOR_CHART, STORE_CHART], ids=lambda chart: chart.name)
def test_only_amounts_may_be_either_text_or_a_number(chart):
    """Any other value that YAML has turned into a number is then refused by the schema."""

    def ambiguous(node, path):
        if isinstance(node, dict):
            kinds = node.get("type")
            if isinstance(kinds, list) and "string" in kinds and {"integer", "number"} & {*kinds}:
                yield path
            for name, child in node.items():
                yield from ambiguous(child, {*path, name})

    amounts = {"quantities", "resources", "config", "latencyCpu"}
    found = list(ambiguous(json.loads((chart / "values.schema.json").read_text()), set()))
    assert found
    assert [path for path in found if not path & {*amounts, "tag"}] == []


def test_without_definitions_and_with_namespaces_nothing_is_cluster_wide():
    made = render(OPERATOR_CHART, installDefinitions=False, watchNamespaces=["shop"], **MONITORING)
    assert {one["metadata"].get("namespace") for one in made.values()} == {"shop", "somewhere"}
