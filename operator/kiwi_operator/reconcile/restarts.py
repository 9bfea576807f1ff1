"""When a store's pod may be restarted.

An edit that would restart it waits for a running reshard. A `Rollout` replaces outdated pods one
store at a time. That store has a label on its StatefulSet until its new pod works, so a new
operator knows where the last one was, and a broken image takes down one store and no more.
"""

import contextlib
from collections.abc import Iterator

from kiwi_model.state import Phase
from kiwi_operator.children.objects import ROLLING_LABEL, is_rolling
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Cache
from kiwi_operator.reasons import Wait
from kiwi_operator.reconcile import intent, pod_state
from kiwi_operator.reconcile.facts import Facts, Note
from kiwi_operator.resource.base import Json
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


def after_reshard(what: str) -> Note:
    message = f"{what} when the reshard ends. To have that now, remove spec.reshard."
    return Note(Wait.WAITING_FOR_RESHARD, message)


def update_strategy(live: Json | None) -> Json:
    """Kubernetes 1.35.0 to 1.35.3 count an unready pod against `maxUnavailable`, and so at 1 never
    replace it. Only a server that has that feature fills the field in, and others would drop it."""
    rolling = live["spec"]["updateStrategy"].get("rollingUpdate", {}) if live else {}
    if "maxUnavailable" not in rolling:
        return {}
    return {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}


def _is_switching(facts: Facts) -> bool:
    """A long switch fails the pod's probe, with nothing wrong. So might an unknown phase."""
    report = facts.report
    if report is None or report.phase is None or pod_state.failure(facts.pod):
        return False
    is_unknown = report.reshard is not None and not report.phase.is_known
    return is_unknown or report.phase in (Phase.SWITCHING, Phase.CLEANING)


class Rollout:
    def __init__(self, *, is_wanted: bool = False) -> None:
        self._is_wanted = is_wanted
        self._is_being_labelled = False

    def has_room(self, cache: Cache) -> bool:
        if not self._is_wanted or self._is_being_labelled:
            return False
        return not any(map(is_rolling, cache.each(kinds.STATEFUL_SET, mentioning=ROLLING_LABEL)))

    def wants(self, spec: Spec, facts: Facts) -> bool:
        """Whether this store's pod is to be replaced, now or in its turn."""
        if facts.stateful_set and is_rolling(facts.stateful_set):
            return facts.is_outdated
        return self._is_wanted and _is_due(spec, facts)

    @contextlib.contextmanager
    def turn(
        self, cache: Cache, spec: Spec, facts: Facts, *, may_begin: bool = True
    ) -> Iterator[bool]:
        """Says whether it is this store's turn. Its StatefulSet must be written inside."""
        if facts.stateful_set and is_rolling(facts.stateful_set):
            yield not _works(spec, facts)
        elif may_begin and _is_due(spec, facts) and self.has_room(cache):
            self._is_being_labelled = True
            try:
                yield True
            finally:
                self._is_being_labelled = False
        else:
            yield False


def _works(spec: Spec, facts: Facts) -> bool:
    report = facts.report
    if report is None or pod_state.wait(facts.stateful_set, facts.pod):
        return False
    return intent.is_accepted(report) and (spec.stopped or pod_state.is_serving(facts.pod, report))


def _is_due(spec: Spec, facts: Facts) -> bool:
    """A store that names its own sidecar would restart only to get the same one.

    A stopped one keeps its pod for somebody to work in, perhaps to copy the volume.
    """
    report = facts.report
    if not facts.is_outdated or spec.sidecar.image or spec.stopped:
        return False
    if report is None or facts.problems or report.reshard:
        return False
    return _works(spec, facts) and not (report.backup and report.backup.running)
