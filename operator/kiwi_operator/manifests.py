"""What a cluster needs before the operator can run. `crds/` and the chart hold copies.

The field reference is written from the same schema that the API server is given.
"""

import json
import re
from collections.abc import Iterator

import yaml

from kiwi_operator.resource import known_fields
from kiwi_operator.resource.base import GROUP, KIND, MANAGER, PLURAL, VERSION, Json
from kiwi_operator.resource.schema import openapi_schema

# Removing the CRD would delete every store, and stores need their protection while the operator
# is uninstalled.
_KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
_INTRODUCTION = f"""\
# Fields

<!-- Written by `kiwi-operator generate` from operator/kiwi_operator/resource/. Do not edit. -->

This page lists every field of a `{KIND}` (`{GROUP}/{VERSION}`). `kubectl explain kiwistore`
shows the same text, and [Running a store](kubernetes.md) shows how to use the fields. A field that
is marked as required is needed only if you give its parent.
"""


def cluster_objects() -> list[Json]:
    return [*_known_fields(), *_deletion_protection(), _definition()]


def operator_rules() -> list[Json]:
    """For a ClusterRole, or a Role in each watched namespace. The operator may delete nothing."""
    read = ["get", "list", "watch"]
    write = [*read, "create", "patch"]
    children = ["configmaps", "persistentvolumeclaims", "secrets", "services"]
    return [
        {"apiGroups": [GROUP], "resources": [PLURAL], "verbs": read},
        {"apiGroups": [GROUP], "resources": [f"{PLURAL}/status"], "verbs": ["patch"]},
        {"apiGroups": [""], "resources": children, "verbs": write},
        # It creates pods only in dry runs, for which there is no lesser right.
        {"apiGroups": [""], "resources": ["pods"], "verbs": [*read, "create"]},
        {"apiGroups": [""], "resources": ["resourcequotas"], "verbs": ["list"]},
        # For the nodes that can mount a volume. In a Role this grants nothing.
        {"apiGroups": [""], "resources": ["persistentvolumes"], "verbs": ["get"]},
        # In a Role, this is the right to read that one namespace.
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["list", "create"]},
        {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": write},
    ]


def lease_rules() -> list[Json]:
    """For a Role in the Lease's namespace. Kubernetes cannot limit a create to one name."""
    leases = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
    return [
        leases | {"verbs": ["create"]},
        leases | {"resourceNames": [MANAGER], "verbs": ["get", "patch"]},
    ]


def generated_files() -> dict[str, str]:
    """The text of each committed copy, by its path in the repository."""
    chart = "charts/kiwi-operator/generated"
    files = {
        f"{chart}/rules.yaml": _as_yaml(operator_rules()),
        f"{chart}/lease-rules.yaml": _as_yaml(lease_rules()),
        "docs/fields.md": field_reference(),
    }
    for folder in ("crds", chart):
        files[f"{folder}/{PLURAL}.yaml"] = _as_yaml(_definition())
        files[f"{folder}/deletion-protection.yaml"] = _as_yaml(*_deletion_protection())
        files[f"{folder}/known-fields.yaml"] = _as_yaml(*_known_fields())
    return files


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _as_yaml(*documents: object) -> str:
    text = yaml.dump_all(documents, Dumper=_Dumper, width=100)
    return f"# Written by `kiwi-operator generate`. Do not edit.\n{text}"


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, "priority": int(wide)}


def _definition() -> Json:
    ready = '.status.conditions[?(@.type=="Ready")]'
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": known_fields.lenient(openapi_schema())},
        "additionalPrinterColumns": [
            _column("Ready", f"{ready}.status"),
            _column("Instances", ".status.manifest.dbInstanceNum", "integer"),
            _column("Phase", ".status.phase"),
            _column("Progress", ".status.reshard.progress"),
            # That condition's reason is the stall's, else the wait's, else the reshard's.
            _column("Reason", '.status.conditions[?(@.type=="Reconciling")].reason'),
            _column("Age", ".metadata.creationTimestamp", "date"),
            _column("Target", ".status.reshard.plan.target.dbInstanceNum", "integer", wide=True),
            _column("Routing", ".status.manifest.routing", wide=True),
            _column("Backup", ".status.backup.lastSuccess.startedAt", "date", wide=True),
            _column("Outdated", ".status.sidecar.outdated", "boolean", wide=True),
            _column("Endpoint", ".status.endpoint", wide=True),
        ],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}", "annotations": dict(_KEEP)},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": KIND,
                "plural": PLURAL,
                "singular": KIND.lower(),
                "shortNames": ["kiwi"],
            },
            "versions": [version],
        },
    }


def _policy(name: str, operations: list[str], checks: Json) -> list[Json]:
    """With the binding that puts it in force."""
    name = f"{name}.{GROUP}"
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": [PLURAL],
        "operations": operations,
    }
    policy = {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule]}} | checks
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"ValidatingAdmissionPolicy{suffix}",
            "metadata": {"name": name, "annotations": dict(_KEEP)},
            "spec": spec,
        }
        for suffix, spec in (("", policy), ("Binding", binding))
    ]


def _known_fields() -> list[Json]:
    # The garbage collector must be able to remove its finalizer from any store.
    stays = {"name": "not-deleted", "expression": "!has(object.metadata.deletionTimestamp)"}
    checks = {"matchConditions": [stays], "validations": known_fields.validations(openapi_schema())}
    return _policy("known-fields", ["CREATE", "UPDATE"], checks)


def _deletion_protection() -> list[Json]:
    validation = {
        "expression": (
            "!oldObject.spec.deletionProtection || namespaceObject.status.phase == 'Terminating'"
        ),
        # A forced apply shows this message in place of the one that refused the edit.
        "message": (
            "this store has spec.deletionProtection. To change dbInstanceNum or routing, use "
            "spec.reshard, and do not force the apply. To delete the store, first set "
            "spec.deletionProtection to false; its claim is kept."
        ),
        "reason": "Forbidden",
    }
    return _policy("deletion-protection", ["DELETE"], {"validations": [validation]})


def field_reference() -> str:
    parts = openapi_schema()["properties"]
    spec = [
        f"| `{path}` | {_type(node)} | {_default(node, is_required)} | {_meaning(node)} |"
        for path, node, is_required in _fields(parts["spec"])
    ]
    status = [
        f"| `{path}` | {_type(node)} | {_meaning(node)} |"
        for path, node, _ in _fields(parts["status"])
    ]
    lines = [
        _INTRODUCTION,
        "## spec\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|",
        *spec,
        "\n## status\n\n| Field | Type | Meaning |\n|---|---|---|",
        *status,
    ]
    return "\n".join(lines) + "\n"


def _fields(parent: Json, prefix: str = "") -> Iterator[tuple[str, Json, bool]]:
    for name, node in sorted(parent.get("properties", {}).items()):
        if not _speaks_for_itself(node):
            yield prefix + name, node, name in parent.get("required", ())
        yield from _fields(node.get("items", node), f"{prefix}{name}{'[]' * ('items' in node)}.")


def _speaks_for_itself(node: Json) -> bool:
    """Such a field is only named, in its parent's row."""
    return not {"description", "properties", "items"} & node.keys()


def _type(node: Json) -> str:
    if "enum" in node:
        return ", ".join(f"`{choice}`" for choice in node["enum"])
    if "items" in node:
        return f"list of {_type(node['items'])}s"
    if "additionalProperties" in node:
        return "map"
    if "x-kubernetes-int-or-string" in node:
        return "integer or string"
    if "maximum" in node:
        return f"{node['minimum']} to {node['maximum']}"
    return "time" if node.get("format") == "date-time" else str(node["type"])


def _default(node: Json, is_required: bool) -> str:
    if "default" in node:
        return "`" + json.dumps(node["default"]).strip('"') + "`"
    return "required" if is_required else ""


def _meaning(node: Json) -> str:
    text = node.get("description") or node.get("items", {}).get("description", "")
    children = node.get("items", node).get("properties", {})
    if plain := [f"`{name}`" for name, child in children.items() if _speaks_for_itself(child)]:
        text += f" Has {', '.join(plain)}."
    return re.sub(r"([*|<])", r"\\\1", " ".join(text.split()))
