"""What a cluster needs before the operator can run. `crds/` and the chart hold copies."""

import yaml

from kiwi_operator.resource.base import GROUP, KIND, PLURAL, VERSION, Json
from kiwi_operator.resource.schema import openapi_schema

POLICY_NAME = f"deletion-protection.{GROUP}"

# Removing the CRD would delete every store, and stores need their protection while the operator
# is uninstalled.
_KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def cluster_objects() -> list[Json]:
    return [_definition(), _policy(), _binding()]


def operator_rules() -> list[Json]:
    """The operator may delete nothing."""
    read = ["get", "list", "watch"]
    write = [*read, "create", "patch"]
    children = ["configmaps", "persistentvolumeclaims", "secrets", "services"]
    return [
        {"apiGroups": [GROUP], "resources": [PLURAL], "verbs": read},
        {"apiGroups": [GROUP], "resources": [f"{PLURAL}/status"], "verbs": ["patch"]},
        {"apiGroups": [""], "resources": children, "verbs": write},
        {"apiGroups": [""], "resources": ["pods"], "verbs": read},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
        {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": write},
    ]


def generated_files() -> dict[str, str]:
    """The text of each committed copy, by its path in the repository."""
    definition, *protection = cluster_objects()
    chart = "charts/kiwi-operator/generated"
    files = {f"{chart}/rules.yaml": _as_yaml(operator_rules())}
    for folder in ("crds", chart):
        files[f"{folder}/{PLURAL}.yaml"] = _as_yaml(definition)
        files[f"{folder}/deletion-protection.yaml"] = _as_yaml(*protection)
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
        "schema": {"openAPIV3Schema": openapi_schema()},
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


def _admission_object(kind: str, spec: Json) -> Json:
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": POLICY_NAME, "annotations": dict(_KEEP)},
        "spec": spec,
    }


def _policy() -> Json:
    deletes = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": [PLURAL],
        "operations": ["DELETE"],
    }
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
    return _admission_object(
        "ValidatingAdmissionPolicy",
        {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [deletes]},
            "validations": [validation],
        },
    )


def _binding() -> Json:
    return _admission_object(
        "ValidatingAdmissionPolicyBinding",
        {"policyName": POLICY_NAME, "validationActions": ["Deny"]},
    )
