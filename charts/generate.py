"""Rewrites the files that are derived from the CRD's schema and the operator's chart.

Run `python -m charts.generate` after `kiwi-operator generate .`, or after editing that chart.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import yaml

from kiwi_operator.resource.base import Json
from kiwi_operator.resource.schema import openapi_schema
from kiwi_sandbox import tools
from kiwi_sidecar.kiwi.settings import USER_SETTINGS

CHECKOUT = Path(__file__).parents[1]
OPERATOR_CHART = CHECKOUT / "charts" / "kiwi-operator"
STORE_CHART = CHECKOUT / "charts" / "kiwi-store"
PLAIN_MANIFEST = CHECKOUT / "deploy" / "kiwi-operator.yaml"
HELM = "kubernetes-helm 4.*"
NAMESPACE = "kiwi-system"
NOTICE = "Written by `python -m charts.generate`. Do not edit."


def derived_files() -> dict[Path, str]:
    return {
        STORE_CHART / "values.schema.json": json.dumps(_store_values_schema(), indent=2) + "\n",
        PLAIN_MANIFEST: _plain_manifest(),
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


def _plain_manifest() -> str:
    """With the documented release's name, so that Helm can take it over."""
    helm = tools.install(HELM) / "helm"
    with tempfile.TemporaryDirectory() as home:
        rendered = subprocess.check_output(
            [helm, "template", "kiwi-operator", OPERATOR_CHART, f"--namespace={NAMESPACE}"],
            env={"HOME": home},
            text=True,
        )
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    objects = [namespace, *filter(None, yaml.safe_load_all(rendered))]
    warning = "`kubectl delete -f` on this file deletes the CRD and stops every store."
    return f"# {NOTICE}\n# {warning} See docs/install.md.\n{yaml.dump_all(objects, width=100)}"


if __name__ == "__main__":
    for path, text in derived_files().items():
        path.write_text(text)
