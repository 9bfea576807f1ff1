import json
from datetime import UTC, datetime

import click

from kiwi_model.refusal import Refusal
from kiwi_operator.plugin import Json, editing, options, output, watching
from kiwi_operator.plugin.kubectl import Kubectl, is_forbidden
from kiwi_operator.plugin.ownership import RESTARTER
from kiwi_operator.plugin.snapshot import Snapshot
from kiwi_operator.plugin.store import Store, list_stores
from kiwi_operator.reasons import Problem

ANNOTATION = "kiwistore.io/restarted-at"
_ROLL_TIMEOUT_SECONDS = 600


def run(
    store: Store | None,
    outdated: bool,
    everywhere: bool,
    selector: str | None,
    watch: bool,
    timeout: float | None,
    print_patch: bool,
) -> None:
    if outdated == (store is not None) or (store and (everywhere or selector)):
        raise click.UsageError("Give either a NAME, or --outdated with any of -A and -l.")
    waits = watch or (outdated and not print_patch)
    options.check_waiting(waits=waits, timeout=timeout, print_patch=print_patch)
    if store is None:
        _restart_outdated(everywhere, selector, timeout or _ROLL_TIMEOUT_SECONDS, print_patch)
        return
    snapshot = Snapshot(store.read())
    if snapshot.spec["paused"]:
        output.warn("spec.paused is set, so the pod stays until it is unset.")
    elif "reshard" in snapshot.recorded:
        output.warn("a reshard is in progress, so the pod may stay until that ends.")
    changes = _changes(snapshot)
    if print_patch:
        editing.show_patch(snapshot.resource, changes)
        return
    editing.edit(store, snapshot.resource, changes, manager=RESTARTER)
    if watch:
        _await_new_pod(store, snapshot, timeout)
    text = f"{store.name} has a new pod." if watch else f"Asked for a new pod for {store.name}."
    output.emit({"restarted_at": changes["podAnnotations"][ANNOTATION]}, text)


def _changes(snapshot: Snapshot) -> Json:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return {"podAnnotations": snapshot.spec.get("podAnnotations", {}) | {ANNOTATION: now}}


def _stamp_of(snapshot: Snapshot) -> object:
    """Users may have written any text, so stamps have no order."""
    return snapshot.spec.get("podAnnotations", {}).get(ANNOTATION)


def _is_outdated(resource: Json) -> bool:
    return bool(resource.get("status", {}).get("sidecar", {}).get("outdated"))


def _restart_outdated(
    everywhere: bool, selector: str | None, timeout_seconds: float, print_patch: bool
) -> None:
    kubectl = Kubectl(**options.kubectl_flags())
    resources = filter(_is_outdated, list_stores(kubectl, everywhere=everywhere, selector=selector))
    if print_patch:
        editing.show_patches([editing.patch_of(one, _changes(Snapshot(one))) for one in resources])
        return
    restarted: list[str] = []
    skipped: dict[str, str] = {}
    for resource in resources:
        store = Store.of(kubectl, resource)
        label = f"{store.kubectl.namespace}/{store.name}"
        snapshot = store.look()  # the list is as old as all the restarts so far
        if obstacle := _obstacle(snapshot):
            skipped[label] = obstacle
            output.note(f"Skipped {label}: {obstacle}.")
            continue
        output.note(f"Restarting {label}.")
        editing.edit(store, snapshot.resource, _changes(snapshot), manager=RESTARTER)
        _await_new_pod(store, snapshot, timeout_seconds)
        restarted.append(label)
    text = f"Restarted {len(restarted)} and skipped {len(skipped)}."
    output.emit(
        {"restarted": restarted, "skipped": skipped},
        text if restarted or skipped else "No store has an outdated sidecar.",
    )


def _obstacle(snapshot: Snapshot) -> str | None:
    if not _is_outdated(snapshot.resource):
        return "it is no longer outdated"
    if snapshot.spec["paused"]:
        return "it is paused"
    if snapshot.spec.get("sidecar", {}).get("image"):
        return "spec.sidecar.image names its sidecar"
    if snapshot.unreachable:
        return f"its pod gave no status ({snapshot.unreachable.reason})"
    if snapshot.running or snapshot.pending:
        return "it has a reshard to finish"
    if snapshot.backup and snapshot.backup.running:
        return "a backup is running"
    return None if snapshot.live.serving or snapshot.spec["stopped"] else "it is not serving"


def _await_new_pod(store: Store, before: Snapshot, timeout_seconds: float | None) -> None:
    """Until it serves, or under `spec.stopped` until it has judged its volume."""
    expected = f"a new pod of {store.name} to serve"
    is_new = False
    with output.progress() as advance:
        for snapshot, _ in watching.looks(store, expected, timeout_seconds, advance):
            was_new, pod = is_new, _read_pod(store)
            stamp = pod.get("metadata", {}).get("annotations", {}).get(ANNOTATION)
            is_new = stamp == _stamp_of(snapshot) != _stamp_of(before)
            if not was_new:  # so the snapshot may be of the old pod
                advance("Starting" if is_new else "Waiting for the pod to be replaced", None, "")
            elif snapshot.is_live and snapshot.live.refusal:
                raise Refusal.of(snapshot.live.refusal)
            elif snapshot.is_live and _is_up(snapshot, pod):
                return
            elif (stall := snapshot.stall) and stall["reason"] == Problem.CONTAINER_FAILING:
                next_step = f"See {store.suggest('status')}."
                raise watching.stalled(stall, expected=expected, next_step=next_step)


def _is_up(snapshot: Snapshot, pod: Json) -> bool:
    if snapshot.spec["stopped"]:
        return snapshot.live.serving is not None
    conditions = {one["type"]: one["status"] for one in pod.get("status", {}).get("conditions", ())}
    return bool(snapshot.live.serving) and conditions.get("Ready") == "True"


def _read_pod(store: Store) -> Json:
    """Empty while there is none, or the API server is away."""
    result = store.kubectl.run("get", "pod", store.pod, "-o=json")
    if is_forbidden(result):
        raise store.kubectl.failure(result, doing=f"read pod {store.pod}")
    return {} if result.returncode else dict(json.loads(result.stdout))
