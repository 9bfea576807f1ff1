"""Edits a spec, or prints the edit for those who keep the spec in Git."""

import json
import tempfile
from pathlib import Path

from kiwi_model.refusal import Refusal
from kiwi_operator.plugin import Json, output, ownership
from kiwi_operator.plugin.kubectl import Result, complaint
from kiwi_operator.plugin.ownership import EDITOR
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.store import RESOURCE, Store

_HANDOVER_ATTEMPTS = 5
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# Flux's Helm releases have Helm's marks too, so the order matters.
_MARKS = {
    "Flux": {"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"},
    "Argo CD": {
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "argocd-controller",
    },
    "Helm": {"meta.helm.sh/release-name", "helm"},
}


def manager_of(resource: Json) -> str | None:
    metadata = resource["metadata"]
    writers = (entry["manager"] for entry in metadata.get("managedFields", ()))
    marks = {*metadata.get("labels", ()), *metadata.get("annotations", ()), *writers}
    return next((tool for tool, own in _MARKS.items() if own & marks), None)


def check_may_fold(store: Store, resource: Json) -> None:
    """The API server would refuse each later sync, since it names the former topology.

    Helm 3 sends only what has changed in its values, so it comes to no harm.
    """
    annotations = resource["metadata"].get("annotations", {})
    if (tool := manager_of(resource)) and (
        ownership.appliers(resource) or _LAST_APPLIED in annotations
    ):
        raise Refusal(
            Reason.FOLD_IN_SOURCE,
            expected="a store whose spec is kept only in the cluster",
            found=f"one that {tool} manages, whose next sync or upgrade a fold would make fail",
            next_step="Nothing was changed. Reshard without --fold. Afterwards, make the edit of "
            f"{store.suggest('reshard', '--fold', '--print-patch')} in the source.",
        )


def edit(
    store: Store, resource: Json, changes: Json, *, manager: str = EDITOR, dry_run: bool = False
) -> Json:
    """Replaces fields of the spec, and removes those given as None. Returns the new resource.

    It applies only to the very spec in `resource`. The guard is the generation, because a reshard's
    status changes the resourceVersion twice a second, which a slow login could never keep up with.
    """
    metadata, spec = resource["metadata"], resource["spec"]
    steps = [
        {"op": "remove", "path": f"/spec/{name}"}
        if value is None
        else {"op": "add", "path": f"/spec/{name}", "value": value}
        for name, value in changes.items()
        if value != spec.get(name)
    ]
    if not steps:
        if not dry_run:  # an earlier release, or an interrupted command, may have left it undone
            _hand_over(store, resource, resource)
        return resource
    guards = [
        {"op": "test", "path": f"/metadata/{name}", "value": metadata[name]}
        for name in ("uid", "generation")
    ]
    result = _patch(store, guards + steps, manager, dry_run=dry_run)
    if result.returncode == 0:
        edited = dict(json.loads(result.stdout))
        if dry_run:
            return edited
        _hand_over(store, resource, edited)
        if tool := manager_of(resource):
            output.warn(
                f"{tool} manages {store.name}, and its next sync or upgrade may revert this edit. "
                f"Make it in the source too:\n{_as_yaml(patch_of(resource, changes))}"
            )
        return edited
    latest = store.read()["metadata"]
    if (latest["uid"], latest["generation"]) != (metadata["uid"], metadata["generation"]):
        raise Refusal(
            Reason.SPEC_CHANGED,
            expected=f"the spec of {store.name} as this command read it",
            found="one that somebody has edited since",
            next_step=f"It was left as it is. See {store.suggest('status')}, then try again.",
        )
    if "is invalid" in result.stderr or "denied " in result.stderr:
        raise Refusal(
            Reason.EDIT_REJECTED,
            expected="the API server to accept the edit",
            found=complaint(result),
            next_step="Nothing was changed. Correct what it names.",
        )
    raise store.kubectl.failure(result, doing=f"patch KiwiStore {store.name}")


def _hand_over(store: Store, before: Json, after: Json) -> None:
    """It takes a request of its own: the one that changes a field always comes to own it."""
    for _ in range(_HANDOVER_ATTEMPTS):
        if not (steps := ownership.handover(before, after)):
            return
        result = _patch(store, steps, EDITOR)
        if result.returncode == 0:
            return
        after = store.read()  # a write of the status can reorder the records
    output.warn(
        f"the plugin still owns the fields that it edited ({complaint(result)}). Helm 4 or Flux "
        "may be unable to change or remove them until you repeat this command."
    )


def _patch(store: Store, steps: list[Json], manager: str, *, dry_run: bool = False) -> Result:
    # In a file, since a pod's annotations may hold anything and Windows has no /dev/stdin.
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "patch.json")
        file.write_text(json.dumps(steps))
        return store.kubectl.run(
            *("patch", RESOURCE, store.name, "--type=json", f"--patch-file={file}"),
            *("-o=json", "--show-managed-fields", f"--field-manager={manager}"),
            f"--dry-run={'server' if dry_run else 'none'}",
        )


def patch_of(resource: Json, changes: Json) -> Json:
    """A merge patch, which both Kustomize and `kubectl patch --type=merge` take."""
    spec = resource["spec"]
    return {
        "apiVersion": resource["apiVersion"],
        "kind": resource["kind"],
        "metadata": {name: resource["metadata"][name] for name in ("name", "namespace")},
        "spec": _merge_patch({name: spec.get(name) for name in changes}, changes),
    }


def show_patch(resource: Json, changes: Json) -> None:
    patch = patch_of(resource, changes)
    output.emit(patch, _as_yaml(patch))


def show_patches(patches: list[Json]) -> None:
    output.emit({"patches": patches}, "\n---\n".join(map(_as_yaml, patches)))


def _merge_patch(old: Json, new: Json) -> Json:
    patch = {}
    for name in {**new, **old}:
        before, after = old.get(name), new.get(name)
        if before != after:
            is_nested = isinstance(before, dict) and isinstance(after, dict)
            patch[name] = _merge_patch(old[name], new[name]) if is_nested else after
    return patch


def _as_yaml(patch: Json) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def represent(dumper: Dumper, text: str) -> yaml.ScalarNode:
        # To kubectl, though not to PyYAML, a digest like 12e4567890123456 is a number.
        style = '"' if text[:1].isdigit() else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent)
    return yaml.dump(patch, Dumper=Dumper, sort_keys=False).rstrip()
