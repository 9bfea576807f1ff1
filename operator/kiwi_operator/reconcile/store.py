"""One pass: look, write what differs, tell the sidecar, and report.

Every step can be repeated. Every write names the version or the epoch that it was based on, and is
made only once the API server has confirmed the spec. So a pass can be cut short anywhere, and two
operators may overlap.
"""

import contextlib
import json
import logging
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import aiohttp
from pydantic import ValidationError

from kiwi_model.protocol import Declaration, Intent, Report
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import ReshardRequest
from kiwi_model.topology.model import read_leniently
from kiwi_operator import metrics
from kiwi_operator.children.names import Names
from kiwi_operator.children.objects import Blueprint
from kiwi_operator.children.pod import PodDefaults
from kiwi_operator.controller.concurrency import PassLimiter
from kiwi_operator.controller.queue import Pace
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import ApiError, Conflict, Unavailable
from kiwi_operator.kube.cache import Key, key_of
from kiwi_operator.kube.cluster import Cluster, Versions
from kiwi_operator.reasons import Problem, Wait
from kiwi_operator.reconcile import capabilities, claim, events, intent, mounts, pod_state, resizing
from kiwi_operator.reconcile.children import Children
from kiwi_operator.reconcile.facts import Facts, Note, noting_problems
from kiwi_operator.reconcile.restarts import Rollout
from kiwi_operator.reconcile.sidecar import Address, Answer, Connect, Sidecar, Unreachable, ask
from kiwi_operator.reconcile.status import describe, interrupted
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import ConditionType, Status

logger = logging.getLogger(__name__)

# A new namespace has no service account yet, and a quota still counts a pod that has just gone.
_MISSING_POD_SECONDS = 5


class _Settled(NamedTuple):
    """What the last pass of a settled store read. Passes are skipped until some of it changes."""

    versions: Versions
    report_digest: int
    is_outdated: bool

    async def is_current(self, cluster: Cluster, report: Report | None) -> bool:
        return _digest_of(report) == self.report_digest and await cluster.still_has(self.versions)


def _digest_of(report: Report | None) -> int:
    return hash(report and report.model_dump_json(exclude={"usage"}))


@dataclass(frozen=True)
class Reconciler:
    cluster: Cluster
    session: aiohttp.ClientSession
    defaults: PodDefaults
    limiter: PassLimiter = field(default_factory=PassLimiter)
    rollout: Rollout = field(default_factory=Rollout)
    _settled: dict[Key, _Settled] = field(default_factory=dict, init=False)
    _refused_since: dict[Key, float] = field(default_factory=dict, init=False)

    async def __call__(self, key: Key) -> Pace | None:
        """Says how soon to look again, or None if the store is gone."""
        connect = partial(
            Sidecar, self.session, while_waiting=partial(self.limiter.released_if_slow, key)
        )
        # Before the objects are read, so that a call that hangs holds almost no memory.
        answer = await ask(connect, Address.in_cache(self.cluster.cache, Names(*key)))
        last = self._settled.pop(key, None)
        may_roll = last and last.is_outdated and self.rollout.has_room(self.cluster.cache)
        if last and not may_roll and await last.is_current(self.cluster, answer.report):
            self._settled[key] = last
            return Pace.SETTLED
        store = self.cluster.cache.get(kinds.STORE, key)
        if store is None or "deletionTimestamp" in store["metadata"]:
            metrics.STORES.forget(key)
            self._refused_since.pop(key, None)
            return None
        try:
            return await self._reconcile(key, store, connect, answer)
        except Unavailable as error:
            with contextlib.suppress(ApiError):
                await self._report_interruption(store, error)
            raise

    def forget_all(self) -> None:
        self._settled.clear()
        self._refused_since.clear()
        metrics.STORES.forget_all()

    async def _reconcile(self, key: Key, store: Json, connect: Connect, answer: Answer) -> Pace:
        names, facts, cluster = Names(*key), Facts(), self.cluster.acting_for(store)
        spec = None
        with noting_problems(facts):
            spec = _read_spec(store)
        if spec:
            blueprint = Blueprint(names, store["metadata"]["uid"], spec, self.defaults)
            await _Pass(cluster, blueprint, facts).run(connect, answer, self.rollout)
        self._note_objection(store, facts)
        if facts.problems and await self._is_being_deleted(names.namespace):
            # Its objects go in no particular order, and none can be made again.
            message = "The namespace is being deleted, and the store with it."
            facts.problems, facts.waits = [], [Note(Wait.NAMESPACE_TERMINATING, message)]

        status = await self._report(store, spec, facts)
        pace = _pace(status, facts)
        degraded = status.condition(ConditionType.DEGRADED)  # a crash is forgotten in time
        if pace is Pace.SETTLED and not facts.must_poll and not (degraded and degraded.holds):
            digest = _digest_of(facts.report)
            self._settled[key] = _Settled(cluster.versions_read, digest, facts.is_outdated)
        return pace

    def _note_objection(self, store: Json, facts: Facts) -> None:
        """It stalls the store at once if it holds back an edit, and else if it lasts."""
        key, now = key_of(store), time.monotonic()
        since = self._refused_since.pop(key, now)
        if (objection := facts.pod_objection) is None:
            return
        self._refused_since[key] = since
        stalled = _status_of(store).condition(ConditionType.STALLED)
        is_known = stalled is not None and (stalled.reason, stalled.observed_generation) == (
            objection.reason,
            store["metadata"]["generation"],
        )
        if facts.pod or is_known or now - since > _MISSING_POD_SECONDS:
            facts.problems.append(objection)
        else:
            facts.waits.append(Note(Wait.WAITING_FOR_POD, Note.of(objection).message))

    async def _report_interruption(self, store: Json, error: Unavailable) -> None:
        previous, note = _status_of(store), Note.of_unavailable(error)
        status = interrupted(previous, store["metadata"]["generation"], note, _now())
        if status != previous:
            await self._write(store, status)

    async def _write(self, store: Json, status: Status) -> None:
        await self.cluster.set_field(
            kinds.STORE, store, "/status", status.to_json(), subresource="status"
        )

    async def _report(self, store: Json, spec: Spec | None, facts: Facts) -> Status:
        key, previous, now = key_of(store), _status_of(store), _now()
        status = describe(Names(*key), store["metadata"]["generation"], spec, facts, previous, now)
        metrics.STORES.note(key, spec, status, is_reachable=facts.report is not None)
        if status != previous:
            await self._write(store, status)
            for event in events.between(previous, status):
                logger.info("%s: %s: %s", key, *event.note)
                with contextlib.suppress(Conflict):
                    await self.cluster.api.create(kinds.EVENT, event.about(store, now))
        return status

    async def _is_being_deleted(self, namespace: str) -> bool:
        found = await self.cluster.api.get(kinds.NAMESPACE, None, namespace)
        return found is None or "deletionTimestamp" in found["metadata"]


class _Pass:
    def __init__(self, cluster: Cluster, blueprint: Blueprint, facts: Facts) -> None:
        self._cluster = cluster
        self._children = Children(cluster, blueprint, facts)
        self._spec = blueprint.spec
        self._facts = facts

    async def run(self, connect: Connect, answer: Answer, rollout: Rollout) -> None:
        spec, facts = self._spec, self._facts
        may_write = await self._children.read() and not spec.paused
        address = Address.of(facts.pod, self._children.inventory.token)
        if address != answer.address:
            answer = await ask(connect, address)
        # Before any write, since a reshard in progress holds some edits back.
        facts.report = answer.report
        sidecar = connect(address.url, address.token) if address else None
        if sidecar and answer.error:
            facts.waits.append(_unreachable(sidecar, answer.error))

        declaration = request = None
        with noting_problems(facts):
            facts.warnings.extend(filter(None, [claim.backup_disk_warning(spec)]))
        if not spec.paused:
            with noting_problems(facts):
                request = intent.request_of(spec)
        if may_write:
            with noting_problems(facts):
                declaration = intent.declaration_of(spec, facts.store_id, facts.pod)
            wanted, declaration = declaration, await self._children.converge(declaration, rollout)
            if wanted and (finding := capabilities.too_old(spec, wanted, facts)):
                facts.problems.append(finding)

        if sidecar and facts.report and not spec.paused:
            try:
                await self._tell(sidecar, declaration, request, facts.report)
            except Unreachable as error:
                facts.waits.append(_unreachable(sidecar, str(error)))
        with noting_problems(facts):
            await self._look_for_obstacles()

    async def _look_for_obstacles(self) -> None:
        """They are told in Events, or by time passing, and neither is watched."""
        facts, cluster = self._facts, self._cluster
        if live := self._children.inventory.claim:
            warning = await resizing.warning(cluster, live, self._spec.storage.size)
            facts.warnings.extend(filter(None, [warning]))
            facts.must_poll |= resizing.is_growing(live)
        if facts.pod is None:
            facts.must_poll |= bool(
                facts.stateful_set and pod_state.is_observed(facts.stateful_set)
            )
        elif pod_state.is_pending(facts.pod):
            facts.pod_obstacle = await mounts.why_pending(cluster, facts.pod)
            facts.must_poll = True

    async def _tell(
        self,
        sidecar: Sidecar,
        declaration: Declaration | None,
        request: ReshardRequest | None,
        report: Report,
    ) -> None:
        is_declared = False
        with noting_problems(self._facts):
            if declaration:
                report = await self._declare(sidecar, declaration, report)
                is_declared = True
        may_go_on = intent.may_go_on(self._spec, report)
        with noting_problems(self._facts):
            if self._spec.reshard is None or (request and (is_declared or may_go_on)):
                return await self._submit(sidecar, request, report)
        # The spec's own reshard cannot be asked for. That must not let another one commit.
        if report.reshard and not may_go_on:
            with noting_problems(self._facts):
                await self._submit(sidecar, None, report)
        return None

    async def _declare(self, sidecar: Sidecar, declaration: Declaration, report: Report) -> Report:
        facts = self._facts
        if facts.store_id is None and report.store_id and intent.is_accepted(report):
            # Recorded before it is declared: no engine starts on data that could be forgotten.
            await self._children.record_identity(report.store_id)
            recorded = {"store_id": report.store_id, "restore": None}
            declaration = declaration.model_copy(update=recorded).with_needs()
            await self._children.mount(declaration)
        # An equal one may have come from the mounted file, which may not create a store.
        if not intent.is_in_force(declaration, report) or declaration.store_id is None:
            await self._cluster.confirm_spec()
            report = facts.report = await sidecar.declare(declaration)
        if not intent.is_in_force(declaration, report):
            self._wait_for_sidecar()
        return report

    async def _submit(
        self, sidecar: Sidecar, request: ReshardRequest | None, report: Report
    ) -> None:
        if report.store_id != self._facts.store_id:
            return
        if wanted := intent.next_intent(request, report):
            if wanted.request and pod_state.wait(self._facts.stateful_set, self._facts.pod):
                return  # the pod is about to be replaced, so the new one is asked
            if wanted.request and self._facts.pod_objection and report.reshard is None:
                return  # it would hold back the pod that it came with
            await self._cluster.confirm_spec()
            report = self._facts.report = await _submit_unless_stale(sidecar, wanted)
            if intent.next_intent(request, report):
                self._wait_for_sidecar()

    def _wait_for_sidecar(self) -> None:
        message = "The sidecar has yet to take up the spec."
        self._facts.waits.append(Note(Wait.SUBMITTING_SPEC, message))


def _unreachable(sidecar: Sidecar, cause: str) -> Note:
    return Note(Wait.SIDECAR_UNREACHABLE, f"The sidecar at {sidecar.url.raw_authority} {cause}.")


async def _submit_unless_stale(sidecar: Sidecar, wanted: Intent) -> Report:
    """A commit between our look and our request is no problem: the next pass decides afresh."""
    try:
        return await sidecar.submit(wanted)
    except Refusal:
        report = await sidecar.report()
        if report.epoch == wanted.epoch:
            raise
        return report


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _status_of(store: Json) -> Status:
    with contextlib.suppress(ValidationError):  # a status that cannot be read is replaced
        return read_leniently(Status, json.dumps(store.get("status", {})))
    return Status()


def _read_spec(store: Json) -> Spec:
    if strays := sorted(store.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
        raise Refusal(
            Problem.SPEC_INVALID,
            expected="every setting to be under spec",
            found=f"{strays[0]} beside it",
            next_step="Correct that field's indentation, or remove it.",
        )
    try:
        return Spec.model_validate(store["spec"], by_name=False)
    except ValidationError as error:
        # A misspelt field is also a missing one.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise Refusal(
            Problem.SPEC_INVALID,
            expected="a spec that this operator understands",
            found=f"spec.{'.'.join(map(str, fault['loc']))}: {fault['msg']}",
            next_step="Correct that field, or run the operator that came with the CRD.",
        ) from None


def _pace(status: Status, facts: Facts) -> Pace:
    report = facts.report
    if report and report.reshard and report.reshard.progress.waiting_for is None:
        return Pace.MOVING
    if report and report.backup and report.backup.running:
        return Pace.WAITING
    holding = {one.type: one.reason for one in status.conditions if one.holds}
    if ConditionType.STALLED in holding or ConditionType.RESHARDING in holding:
        return Pace.WAITING
    if facts.pod_objection:
        return Pace.WAITING
    # A watch tells when there is a pod, so that wait needs no polling.
    is_polled = holding.get(ConditionType.RECONCILING) not in (None, Wait.WAITING_FOR_POD)
    return Pace.WAITING if is_polled else Pace.SETTLED
