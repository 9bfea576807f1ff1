"""Gives a sidecar no declaration and no pod that it would misread.

A running pod keeps its sidecar through an upgrade of the operator, and a store can pin an image.
Only a running sidecar can tell what its image supports, so its word is kept on the StatefulSet for
when the pod is away. An image that has not run yet is tried in a pod with a router, and the pod is
made again without one if its sidecar turns out to lack that.
"""

from collections.abc import Collection

from kiwi_model.protocol import CAPABILITIES, Capability, Declaration, Report
from kiwi_model.refusal import Finding
from kiwi_operator.children import objects
from kiwi_operator.reasons import Problem
from kiwi_operator.reconcile import pod_state
from kiwi_operator.reconcile.facts import Facts
from kiwi_operator.resource.spec import Spec

_FIELDS: dict[str, str] = {
    Capability.BACKUPS: "spec.backup and spec.bootstrap.restore",
    Capability.DISABLED_COMMANDS: "spec.router.disabledCommands",
    Capability.PASSWORD_OVERLAP: "spec.auth.passwordOverlapSeconds",
    Capability.TLS: "spec.tls",
}


def of_next_pod(blueprint: objects.Blueprint, facts: Facts) -> Collection[str]:
    """What the sidecar can be counted on for, if the pod is started from its present template."""
    if facts.stateful_set is None:
        return of_new_template(blueprint, facts)
    if report := _report_of_template(facts):
        return report.capabilities
    return objects.recorded_capabilities(facts.stateful_set)


def of_new_template(blueprint: objects.Blueprint, facts: Facts) -> Collection[str]:
    """The same, if the template is first made afresh from the spec."""
    if _keeps_image(blueprint, facts):
        return of_next_pod(blueprint, facts)
    return CAPABILITIES if blueprint.sidecar_image == blueprint.defaults.sidecar_image else ()


def needs_router(blueprint: objects.Blueprint, facts: Facts) -> bool:
    """Whether a new template should have the router's container."""
    if facts.stateful_set is None or not _keeps_image(blueprint, facts):
        return True
    return objects.has_router(facts.stateful_set["spec"]["template"]) != has_wrong_pod(facts)


def has_wrong_pod(facts: Facts) -> bool:
    """Whether the sidecar has a router's container that it cannot use, or lacks one it needs."""
    report = _report_of_template(facts)
    if facts.stateful_set is None or report is None:
        return False
    template = facts.stateful_set["spec"]["template"]
    return objects.has_router(template) != (Capability.ROUTER in report.capabilities)


def serves_through_router(blueprint: objects.Blueprint, facts: Facts) -> bool:
    """True only if that holds for the running pod and for the next."""
    running = facts.report.capabilities if facts.report else CAPABILITIES
    return Capability.ROUTER in running and Capability.ROUTER in of_next_pod(blueprint, facts)


def stopped_instead(declaration: Declaration) -> Declaration:
    """Mounted in place of one that may be misread. Every release checks the volume, and waits."""
    return Declaration(
        topology=declaration.topology,
        reshard_topology=declaration.reshard_topology,
        store_id=declaration.store_id,
        stopped=True,
    )


def too_old(spec: Spec, declaration: Declaration, facts: Facts) -> Finding | None:
    """Nothing is wrong with a sidecar that is about to be replaced."""
    report = _report_of_template(facts)
    if report is None or not (lacking := declaration.unmet_by(report.capabilities)):
        return None
    fields = ", ".join(_FIELDS[need] for need in lacking)
    release = f"release {report.version}" if report.version else "an earlier release"
    update = (
        "Remove spec.sidecar.image, or name a newer one"
        if spec.sidecar.image
        else "Replace the pod with `kubectl kiwi restart`"
    )
    return Finding(
        reason=Problem.SIDECAR_TOO_OLD,
        expected=f"a sidecar that supports {fields}",
        found=f"that of {release}, which would ignore that and so is not given this spec",
        next_step=f"{update}. To keep this sidecar, remove {fields}.",
    )


def _report_of_template(facts: Facts) -> Report | None:
    """By the pod's revision and not its image, which an admission webhook may have renamed."""
    return None if pod_state.wait(facts.stateful_set, facts.pod) else facts.report


def _keeps_image(blueprint: objects.Blueprint, facts: Facts) -> bool:
    live = facts.stateful_set
    return (
        live is not None
        and objects.sidecar_image(live["spec"]["template"]) == blueprint.sidecar_image
    )
