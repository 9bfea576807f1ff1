"""Rewrites the files that are derived from the CRD's schema and the operator's chart.

Run `python -m charts.generate` after `kiwi-operator generate .`, or after editing that chart.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import yaml

from kiwi_model.settings import USER_SETTINGS
from kiwi_operator.manifests import cluster_objects
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.schema import openapi_schema
from kiwi_sandbox import tools

CHECKOUT = Path(__file__).parents[1]
OPERATOR_CHART = CHECKOUT / "charts" / "kiwi-operator"
STORE_CHART = CHECKOUT / "charts" / "kiwi-store"
PLAIN_MANIFEST = CHECKOUT / "deploy" / "kiwi-operator.yaml"
HELM = "kubernetes-helm 4.*"
NAMESPACE = "kiwi-system"
KEEP = "kiwistore.io/keep"
NOTICE = "Written by `python -m charts.generate`. Do not edit."


def derived_files() -> dict[Path, str]:
    return {
        STORE_CHART / "values.schema.json": json.dumps(_store_values_schema(), indent=2) + "\n",
        PLAIN_MANIFEST: plain_manifest(OPERATOR_CHART),
    }


def _store_values_schema() -> Json:
    """The spec's fields, and beside them the chart's own values."""
    schema = _as_values(openapi_schema()["properties"]["spec"])
    # The CRD says this in CEL, which Helm does not run.
    schema["properties"]["config"]["propertyNames"] = {"enum": sorted(USER_SETTINGS)}

    shared = json.loads((OPERATOR_CHART / "values.schema.json").read_text())
    texts, peers = {"$ref": "#/definitions/texts"}, {"$ref": "#/definitions/peers"}
    network_policy = {
        "type": "object",
        "additionalProperties": False,
        "required": ["operatorNamespace"],
        "properties": {
            "enabled": {"type": "boolean"},
            "clientsFrom": peers,
            "metricsFrom": peers,
            "operatorNamespace": {"$ref": "#/definitions/namespace"},
        },
    }
    schema["properties"] |= {
        "global": shared["properties"]["global"],
        "enabled": shared["properties"]["enabled"],
        "name": {"type": "string"},
        "labels": texts,
        "annotations": texts,
        "networkPolicy": network_policy,
    }
    header = {"$schema": shared["$schema"], "$comment": NOTICE}
    return header | schema | {"definitions": shared["definitions"]}


def _as_values(field: Json, *, is_optional: bool = False) -> Json:
    """A CRD's schema as Helm reads one: closed, and with null allowed, which removes a value."""
    schema = {key: value for key, value in field.items() if not key.startswith("x-kubernetes-")}
    if "anyOf" in schema:
        schema["type"] = [choice["type"] for choice in schema.pop("anyOf")]
    if "items" in schema:
        schema["items"] = _as_values(schema["items"])
    if "additionalProperties" in schema:
        schema["additionalProperties"] = _as_values(
            schema["additionalProperties"], is_optional=True
        )
    if "properties" in schema:
        required = schema.get("required", ())
        schema["additionalProperties"] = False
        schema["properties"] = {
            name: _as_values(child, is_optional=name not in required)
            for name, child in schema["properties"].items()
        }
    if is_optional:
        kind = schema["type"]
        schema["type"] = [*([kind] if isinstance(kind, str) else kind), "null"]
        if "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
    return schema


def plain_manifest(chart: Path) -> str:
    """With the documented release's name, so that Helm can take it over."""
    helm = tools.install(HELM) / "helm"
    with tempfile.TemporaryDirectory() as home:
        rendered = subprocess.check_output(
            [helm, "template", "kiwi-operator", chart, f"--namespace={NAMESPACE}"],
            env={"HOME": home},
            text=True,
        )
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    objects = _guarded([namespace, *filter(None, yaml.safe_load_all(rendered))])
    return f"# {NOTICE}\n{yaml.dump_all(objects, width=100)}"


def _guarded(objects: list[Json]) -> list[Json]:
    """`kubectl delete -f` heeds no annotation, and goes on after a refusal.

    So a policy refuses the deletion of the CRD, and of the namespace, which may hold claims. No
    policy can guard a policy, but one that a finalizer holds stays in force.
    """
    name = "keep.kiwistore.io"
    common = {"apiVersion": "admissionregistration.k8s.io/v1"}
    rule = {
        "apiGroups": ["", "apiextensions.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["DELETE"],
        "resources": ["namespaces", "customresourcedefinitions"],
    }
    message = (
        "it is kept, since stores may depend on it. To delete it and any stores with it, "
        f"first remove its label {KEEP}."
    )
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "objectSelector": {"matchLabels": {KEEP: "true"}},
            "resourceRules": [rule],
        },
        "validations": [{"expression": "false", "message": message, "reason": "Forbidden"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    guards: list[Json] = [
        common | {"kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in {
            "ValidatingAdmissionPolicy": policy,
            "ValidatingAdmissionPolicyBinding": binding,
        }.items()
    ]
    never_pruned = cluster_objects()[0]["metadata"]["annotations"]
    for one in (objects := [*objects, *guards]):
        metadata = one["metadata"]
        if one["apiVersion"] == common["apiVersion"]:
            metadata["finalizers"] = [KEEP]
        elif one["kind"] in ("Namespace", "CustomResourceDefinition"):
            metadata.setdefault("labels", {})[KEEP] = "true"
        else:
            continue
        metadata.setdefault("annotations", dict(never_pruned))
    return objects


if __name__ == "__main__":
    for path, text in derived_files().items():
        path.write_text(text)
