"""Brings outdated pods up to date when asked to, one store at a time.

The store whose turn it is has a label on its StatefulSet until its new pod works. So a new operator
knows where the last one was, and an image that does not work takes down one store and no more.
"""

import contextlib
from collections.abc import Iterator

from kiwi_operator.children.objects import ROLLING_LABEL, is_rolling
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Cache
from kiwi_operator.reconcile import intent, pod_state
from kiwi_operator.reconcile.facts import Facts
from kiwi_operator.resource.spec import Spec


class Roll:
    def __init__(self, *, is_wanted: bool = False) -> None:
        self._is_wanted = is_wanted
        self._is_being_labelled = False

    def has_room(self, cache: Cache) -> bool:
        if not self._is_wanted or self._is_being_labelled:
            return False
        return not any(map(is_rolling, cache.each(kinds.STATEFUL_SET, mentioning=ROLLING_LABEL)))

    @contextlib.contextmanager
    def turn(self, cache: Cache, spec: Spec, facts: Facts) -> Iterator[bool]:
        """Says whether it is this store's turn. Its StatefulSet must be written inside."""
        if facts.stateful_set and is_rolling(facts.stateful_set):
            yield not _works(spec, facts)
        elif _is_due(spec, facts) and self.has_room(cache):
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
