"""Which edits must wait, because they would restart Kiwi or its pod at a bad time."""

from kiwi_model.state import Phase
from kiwi_operator.reconcile import pod_state
from kiwi_operator.reconcile.facts import Facts
from kiwi_operator.resource.spec import Spec


def may_be_resharding(spec: Spec, facts: Facts) -> bool:
    """Never true of a store that is down, since the edit may be its cure."""
    if not pod_state.is_up(facts.pod, facts.report):
        return _is_switching(facts)
    if facts.report is None or facts.report.phase is None:
        return spec.reshard is not None
    return facts.report.reshard is not None


def pod_must_stay(spec: Spec, facts: Facts) -> bool:
    """A plan that waits has no work to lose, and may be waiting for a higher memory limit."""
    report = facts.report
    if pod_state.failure(facts.pod):  # Kiwi may serve beside a sidecar that keeps crashing
        return False
    if report and report.phase is Phase.PREPARING and report.reshard:
        return report.reshard.progress.waiting_for is None and may_be_resharding(spec, facts)
    return may_be_resharding(spec, facts)


def _is_switching(facts: Facts) -> bool:
    """A long switch fails the pod's probe, with nothing wrong. So might an unknown phase."""
    report = facts.report
    if report is None or report.phase is None or pod_state.failure(facts.pod):
        return False
    is_unknown = report.reshard is not None and not report.phase.is_known
    return is_unknown or report.phase in (Phase.SWITCHING, Phase.CLEANING)
