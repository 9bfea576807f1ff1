"""One pass: look, write what differs, tell the sidecar, and report.

Every step can be repeated. Every write names the version or the epoch that it was based on, and is
made only once the API server has confirmed the spec. So a pass can be cut short anywhere, and two
operators may overlap.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import aiohttp
from pydantic import ValidationError

from kiwi_operator.children.names import Names
from kiwi_operator.children.objects import Blueprint
from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import ApiError, Conflict
from kiwi_operator.kube.cache import Key, key_of
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.queue import Pace
from kiwi_operator.reasons import Problem, Wait
from kiwi_operator.reconcile import events, intent, pod_state
from kiwi_operator.reconcile.children import Children, noting_problems
from kiwi_operator.reconcile.facts import Facts, Note
from kiwi_operator.reconcile.sidecar import Sidecar, Unreachable, control_url
from kiwi_operator.reconcile.status import describe
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import ConditionType, Status
from kiwi_sidecar.protocol import Declaration, Intent, Report
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.topology.request import ReshardRequest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reconciler:
    cluster: Cluster
    session: aiohttp.ClientSession
    defaults: PodDefaults

    async def __call__(self, key: Key) -> Pace | None:
        """Says how soon to look again, or None if the store is gone."""
        store = self.cluster.cache.get(kinds.STORE, key)
        if store is None or "deletionTimestamp" in store["metadata"]:
            return None
        try:
            return await self._reconcile(store)
        except ApiError as error:
            level = logging.DEBUG if isinstance(error, Conflict) else logging.WARNING
            logger.log(level, "%s: %s", key, error)
            return Pace.RETRY

    async def _reconcile(self, store: Json) -> Pace:
        names, facts, spec = Names(*key_of(store)), Facts(), None
        with noting_problems(facts):
            spec = _read_spec(store)
        if spec:
            blueprint = Blueprint(names, store["metadata"]["uid"], spec, self.defaults)
            await _Pass(self.cluster.acting_for(store), blueprint, facts).run(self.session)
        if facts.problems and await self._is_being_deleted(names.namespace):
            # Its objects go in no particular order, and none can be made again.
            message = "The namespace is being deleted, and the store with it."
            facts.problems, facts.waits = [], [Note(Wait.NAMESPACE_TERMINATING, message)]

        previous = Status()
        with contextlib.suppress(ValidationError):  # another release's status is simply replaced
            previous = Status.model_validate(store.get("status", {}))
        now = datetime.now(UTC).replace(microsecond=0)
        status = describe(names, store["metadata"]["generation"], spec, facts, previous, now)
        if status != previous:
            await self.cluster.set_field(
                kinds.STORE, store, "/status", status.to_json(), subresource="status"
            )
            for event in events.between(previous, status):
                logger.info("%s: %s: %s", key_of(store), *event.note)
                await self.cluster.api.create(kinds.EVENT, event.about(store, now))
        return _pace(status, facts)

    async def _is_being_deleted(self, namespace: str) -> bool:
        found = await self.cluster.api.get(kinds.NAMESPACE, None, namespace)
        return found is None or "deletionTimestamp" in found["metadata"]


class _Pass:
    def __init__(self, cluster: Cluster, blueprint: Blueprint, facts: Facts) -> None:
        self._cluster = cluster
        self._children = Children(cluster, blueprint, facts)
        self._spec = blueprint.spec
        self._facts = facts

    async def run(self, session: aiohttp.ClientSession) -> None:
        spec, facts = self._spec, self._facts
        may_write = await self._children.survey() and not spec.paused
        url = control_url(facts.pod) if facts.pod else None
        sidecar = Sidecar(session, url, self._children.token) if url else None
        if sidecar:
            # First, since a reshard in progress holds some edits back.
            with _noting_silence(sidecar, facts):
                facts.report = await sidecar.report()

        declaration = request = None
        if may_write:
            with noting_problems(facts):
                declaration, request = (
                    intent.declaration_of(spec, facts.store_id),
                    intent.request_of(spec),
                )
            await self._children.converge(declaration)

        if sidecar is None or (report := facts.report) is None:
            return
        with _noting_silence(sidecar, facts):
            is_declared = False
            with noting_problems(facts):
                if declaration:
                    report = await self._declare(sidecar, declaration, report)
                    is_declared = True
            with noting_problems(facts):
                # An abort goes through whatever else is wrong with the spec.
                if is_declared or (spec.reshard is None and not spec.paused):
                    await self._submit(sidecar, request, report)

    async def _declare(self, sidecar: Sidecar, declaration: Declaration, report: Report) -> Report:
        facts = self._facts
        if facts.store_id is None and report.store_id and intent.is_accepted(report):
            # Recorded before it is declared: no engine starts on data that could be forgotten.
            await self._children.record_identity(report.store_id)
            declaration = declaration.model_copy(update={"store_id": report.store_id})
            await self._children.mount(declaration)
        # An equal one may have come from the mounted file, which may not create a store.
        if report.declaration != declaration or declaration.store_id is None:
            await self._cluster.confirm_spec()
            report = facts.report = await sidecar.declare(declaration)
        if report.declaration != declaration:
            self._wait_for_sidecar()
        return report

    async def _submit(
        self, sidecar: Sidecar, request: ReshardRequest | None, report: Report
    ) -> None:
        if report.store_id != self._facts.store_id:
            return
        if wanted := intent.next_intent(request, report):
            if wanted.request and pod_state.wait(self._facts.stateful_set, self._facts.pod):
                return  # the pod is about to be replaced, so its successor is asked
            await self._cluster.confirm_spec()
            report = self._facts.report = await _submit_unless_stale(sidecar, wanted)
            if intent.next_intent(request, report):
                self._wait_for_sidecar()

    def _wait_for_sidecar(self) -> None:
        message = "The sidecar has yet to take up the spec."
        self._facts.waits.append(Note(Wait.SUBMITTING_SPEC, message))


@contextlib.contextmanager
def _noting_silence(sidecar: Sidecar, facts: Facts) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        message = f"The sidecar at {sidecar.url.raw_authority} {error}."
        facts.waits.append(Note(Wait.SIDECAR_UNREACHABLE, message))


async def _submit_unless_stale(sidecar: Sidecar, wanted: Intent) -> Report:
    """A commit between our look and our request is no problem: the next pass decides afresh."""
    try:
        return await sidecar.submit(wanted)
    except Refusal:
        report = await sidecar.report()
        if report.epoch == wanted.epoch:
            raise
        return report


def _read_spec(store: Json) -> Spec:
    try:
        return Spec.model_validate(store["spec"])
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(
            Problem.SPEC_INVALID,
            expected="a spec that this operator understands",
            found=f"spec.{'.'.join(map(str, fault['loc']))}: {fault['msg']}",
            next_step="Correct that field, or run the operator that came with the CRD.",
        ) from None


def _pace(status: Status, facts: Facts) -> Pace:
    reshard = facts.report.reshard if facts.report else None
    if reshard and reshard.progress.waiting_for is None:
        return Pace.MOVING
    unsettled = {ConditionType.RECONCILING, ConditionType.STALLED, ConditionType.RESHARDING}
    if any(condition.holds and condition.type in unsettled for condition in status.conditions):
        return Pace.WAITING
    return Pace.SETTLED
