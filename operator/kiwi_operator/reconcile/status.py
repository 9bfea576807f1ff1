"""Computes a store's status, with its five conditions, from what one pass found.

GitOps tools read Stalled as failed, then Reconciling as in progress, then Ready. So the first two
are never both true, and a reshard, however long, sets neither. They take a Ready that is not true
as in progress, so a store that has stopped as it was asked to has no Ready at all.

Stalled judges the present spec. What an earlier one's pod or sidecar says is not held against it.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from kiwi_model.protocol import ENGINE_PORT, BackupReport, Report, ReshardReport, Transfer
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding
from kiwi_model.state import Outcome, Phase
from kiwi_model.topology.model import Model, Topology
from kiwi_operator.children.names import Names
from kiwi_operator.children.objects import recorded_capabilities, sidecar_image
from kiwi_operator.reasons import Problem, State, Wait, WarningReason
from kiwi_operator.reconcile import degradation, intent, pod_state
from kiwi_operator.reconcile.facts import Facts, Note
from kiwi_operator.resource import status as schema
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import ConditionType, OutcomeStatus, Status, TopologyStatus

_OUTDATED = Finding(
    reason=WarningReason.SIDECAR_OUTDATED,
    expected="the pod that this operator would make",
    found="one from an earlier release or other options",
    next_step="When a restart suits you, replace it with `kubectl kiwi restart`.",
)
Verdict = tuple[Literal["True", "False", "Unknown"], Note]

_SETTLED = Note(State.SETTLED, "The store is as its spec says.")
_NO_PROBLEM = Note(State.NO_PROBLEM, "Nothing keeps the store from following its spec.")
_HEALTHY = Note(State.HEALTHY, "No fault is known.")
_PAUSED = Note(State.PAUSED, "spec.paused is set, so edits are not acted on.")
_STOPPED = Note(State.STOPPED, "spec.stopped is set.")
_SERVING = Note(State.SERVING, "Kiwi is serving.")
_STARTING = Note(Wait.ENGINE_STARTING, "Kiwi is not serving yet.")
_NEXT_BACKUP = Note(ServiceReason.AWAITING_BACKUP, "No backup has been tried since the edit.")
_OWN_WARNINGS = {*WarningReason, Problem.STORAGE_CLASS_DIFFERS}


def describe(
    names: Names,
    generation: int,
    spec: Spec | None,
    facts: Facts,
    previous: schema.Status,
    now: datetime,
) -> schema.Status:
    status = previous.model_copy(
        update={
            "observed_generation": generation,
            "endpoint": f"{names.host}:{ENGINE_PORT}",
            "connection_secret": names.connection,
            **(_objects(facts) if spec else {}),
            "restore": _restore(facts.report, previous),
            "claim_size": facts.claim_size or previous.claim_size,
            "warnings": _warnings(spec, facts, previous, now) if spec else previous.warnings,
            **_volume(spec, facts, previous),
        }
    )
    found = verdicts(spec, facts, status, _awaits_backup(previous, status))
    conditions = [_condition(*pair, generation, previous, now) for pair in found.items()]
    return status.model_copy(update={"conditions": conditions})


def interrupted(previous: Status, generation: int, note: Note, now: datetime) -> Status:
    """After a pass that the API server cut short. It judged nothing, so all else stays."""
    stalled, reconciling = map(
        previous.condition, (ConditionType.STALLED, ConditionType.RECONCILING)
    )
    if stalled and stalled.holds and stalled.observed_generation == generation:
        return previous
    if reconciling and (reconciling.reason, reconciling.observed_generation) == (
        note.reason,
        generation,
    ):
        return previous  # the cause's text may vary
    found: dict[ConditionType, Verdict] = {ConditionType.RECONCILING: ("True", note)}
    if stalled and stalled.holds:
        found[ConditionType.STALLED] = "Unknown", Note(note.reason, "See Reconciling.")
    conditions = {one.type: one for one in previous.conditions} | {
        kind: _condition(kind, verdict, generation, previous, now)
        for kind, verdict in found.items()
    }
    return previous.model_copy(update={"conditions": list(conditions.values())})


def _condition(
    kind: ConditionType, verdict: Verdict, generation: int, previous: Status, now: datetime
) -> schema.Condition:
    (value, note), before = verdict, previous.condition(kind)
    return schema.Condition(
        type=kind,
        status=value,
        reason=note.reason,
        message=note.message,
        last_transition_time=(
            before.last_transition_time if before and before.status == value else now
        ),
        observed_generation=generation,
    )


def _warnings(
    spec: Spec, facts: Facts, previous: Status, now: datetime
) -> list[schema.FindingStatus]:
    """A sidecar's stay until the next one has had time to find them, so none is told twice."""
    report = facts.report
    found = [
        *(report.warnings if report and report.phase else ()),
        *facts.warnings,
        *pod_state.crashes(facts.pod, now),
        *([_OUTDATED] if facts.is_outdated else []),
    ]
    kept = []
    if not (report and report.phase and (report.serving or report.refusal or spec.stopped)):
        known = _OWN_WARNINGS | {one.reason for one in found}
        kept = [one for one in previous.warnings if one.reason not in known]
    return kept + [_mirror(schema.FindingStatus, one) for one in found]


def _restore(report: Report | None, previous: Status) -> schema.TransferStatus | None:
    """A new pod resumes it, so it has not ended until the volume has been judged."""
    has_news = report and (report.restore or report.phase)
    return _transfer(report.restore) if report and has_news else previous.restore


def _objects(facts: Facts) -> dict[str, Any]:
    sidecar = None
    if facts.stateful_set:
        image = sidecar_image(facts.stateful_set["spec"]["template"])
        known = recorded_capabilities(facts.stateful_set)
        sidecar = schema.SidecarStatus(image=image, outdated=facts.is_outdated, capabilities=known)
    return {"store_id": facts.store_id and str(facts.store_id), "sidecar": sidecar}


def _volume(spec: Spec | None, facts: Facts, previous: schema.Status) -> dict[str, Any]:
    """The fields that mirror the volume. While the sidecar is silent they keep their values."""
    report = facts.report
    if any(problem.reason == Problem.CLAIM_LOST for problem in facts.problems):
        return {"phase": Phase.REFUSED, "manifest": None, "instances": [], "reshard": None}
    if report is None or report.phase is None:
        # A refusal is a verdict on one start, and the next pod gives its own.
        return {"phase": None} if previous.phase is Phase.REFUSED else {}
    # A sidecar that has just started has not yet read how its backups went.
    has_backups = (spec and spec.backup) or not report.declaration or report.declaration.backup
    known_backup = previous.backup if has_backups else None
    known_outcome = previous.last_reshard if report.epoch is None else None  # nor, maybe, its state
    return {
        "phase": report.phase,
        "manifest": _manifest(report),
        "instances": [_mirror(schema.InstanceStatus, one) for one in report.instances],
        "reshard": report.reshard and _reshard(report.reshard),
        "last_reshard": _outcome(report.last_reshard) if report.last_reshard else known_outcome,
        "backup": _backup(report.backup) if report.backup else known_backup,
    }


def _mirror(model: type[Model], source: object) -> Model:
    return model.model_validate(source, from_attributes=True)


def _manifest(report: Report) -> schema.ManifestStatus | None:
    if report.topology is None:
        return None
    fields = report.manifest.model_dump() if report.manifest else {}
    return schema.ManifestStatus.model_validate(fields | report.topology.model_dump())


def _whole(number: float | None) -> int | None:
    return None if number is None else round(number)


def _reshard(reshard: ReshardReport) -> schema.ReshardStatus:
    progress = reshard.progress
    percent = int(progress.share * 100)
    return schema.ReshardStatus(
        plan=_mirror(schema.PlanStatus, reshard.plan),
        committed=reshard.committed,
        percent=percent,
        progress=f"{percent}%",
        step=progress.step,
        rows_copied=progress.rows_copied,
        bytes_per_second=_whole(progress.bytes_per_second),
        seconds_left=_whole(progress.seconds_left),
        lag_bytes=progress.lag_bytes,
        waiting_for=progress.waiting_for and _mirror(schema.FindingStatus, progress.waiting_for),
    )


def _transfer(transfer: Transfer | None) -> schema.TransferStatus | None:
    if transfer is None:
        return None
    return schema.TransferStatus(
        started_at=transfer.started_at,
        step=transfer.step,
        percent=round(transfer.share * 100),
        waiting_for=transfer.waiting_for and _mirror(schema.FindingStatus, transfer.waiting_for),
    )


def _backup(backup: BackupReport) -> schema.BackupStatus:
    success, failure = backup.last_success, backup.last_failure
    return schema.BackupStatus(
        url=backup.url,
        last_success=success and _mirror(schema.BackupSuccessStatus, success),
        last_failure=failure and _mirror(schema.BackupFailureStatus, failure),
        next_at=backup.next_at,
        running=_transfer(backup.running),
        removed_count=backup.removed_count or None,
        last_removed=list(backup.last_removed) or None,
    )


def _outcome(outcome: Outcome) -> schema.OutcomeStatus:
    fields = dict(outcome.plan) | dict(outcome)
    known = {name: fields[name] for name in schema.OutcomeStatus.model_fields}
    return _mirror(schema.OutcomeStatus, known)


def _awaits_backup(previous: Status, status: Status) -> bool:
    """Whether the spec has been edited since a backup's failure stalled the store."""
    before, after = (one.backup and one.backup.last_failure for one in (previous, status))
    reconciling = previous.condition(ConditionType.RECONCILING)
    if reconciling is None or before != after:
        return False
    is_edited = reconciling.observed_generation != status.observed_generation
    was_stalled = reconciling.reason == ServiceReason.BACKUP_FAILED
    return (was_stalled and is_edited) or (
        reconciling.holds and reconciling.reason == _NEXT_BACKUP.reason
    )


def verdicts(
    spec: Spec | None, facts: Facts, status: Status, awaits_backup: bool
) -> dict[ConditionType, Verdict]:
    """`status` has everything but its conditions."""
    problem = _problem(spec, facts)
    stall = Note.of(problem) if problem else None
    wait = _wait(spec, facts) if spec else None
    if awaits_backup and stall and stall.reason == ServiceReason.BACKUP_FAILED:
        stall, wait = None, _NEXT_BACKUP
    fault = degradation.worst(status)
    is_paused = spec is not None and spec.paused

    reconciling: Verdict = ("True", wait) if wait else ("False", _why_idle(spec, status))
    if stall or is_paused:
        reconciling = "False", Note(stall.reason, "See Stalled.") if stall else _PAUSED
    obstacle = stall or wait
    ready: Verdict | None = ("False", obstacle) if obstacle else None
    if pod_state.is_up(facts.pod, facts.report):
        ready = "True", _SERVING
    elif spec is None and stall:
        ready = "Unknown", stall
    return ({ConditionType.READY: ready} if ready else {}) | {
        ConditionType.RECONCILING: reconciling,
        ConditionType.STALLED: ("True", stall) if stall else ("False", _NO_PROBLEM),
        ConditionType.DEGRADED: ("True", fault) if fault else ("False", _HEALTHY),
        ConditionType.RESHARDING: _resharding(facts, status),
    }


def _why_idle(spec: Spec | None, status: Status) -> Note:
    """Why the operator has nothing to do. `kubectl get` shows the reason."""
    if spec and spec.stopped:
        return _STOPPED
    if status.reshard is None:
        return _SETTLED
    obstacle = status.reshard.waiting_for
    return Note(obstacle.reason if obstacle else State.RESHARDING, "See Resharding.")


def _problem(spec: Spec | None, facts: Facts) -> Finding | None:
    is_current = pod_state.is_current(facts.stateful_set, facts.pod)
    unheard = Wait.SUBMITTING_SPEC, Wait.SIDECAR_UNREACHABLE
    has_heard = is_current and not any(wait.reason in unheard for wait in facts.waits)
    report = facts.report if has_heard else None
    candidates = (
        *facts.problems,
        report.refusal if report and not _awaited_files(report) else None,
        pod_state.failure(facts.pod, facts.pod_obstacle) if is_current else None,
        *(_backup_problems(report) if spec and report else ()),
        _disagreement(spec, report) if spec and report and intent.is_accepted(report) else None,
    )
    return next(filter(None, candidates), None)


def _awaited_files(report: Report) -> Finding | None:
    """A start that waits for the kubelet to bring the certificate needs nobody to act."""
    refusal = report.refusal
    return refusal if refusal and refusal.reason == ServiceReason.CREDENTIALS_PENDING else None


def _backup_problems(report: Report) -> Iterator[Finding]:
    """The sidecar only waits or warns for these, but neither ends until somebody acts."""
    obstacle = report.reshard.progress.waiting_for if report.reshard else None
    if obstacle and obstacle.reason == ServiceReason.BACKUP_FAILED:
        yield obstacle
    yield from (one for one in report.warnings if one.reason == ServiceReason.SCHEDULE_INVALID)


def _disagreement(spec: Spec, report: Report) -> Finding | None:
    """The store serves in a way that the spec does not ask for, and nothing will move it."""
    actual = report.topology
    if actual is None or (spec.reshard is None and actual == spec.topology):
        return None
    if spec.reshard is None:
        return Finding(
            reason=Problem.SPEC_OUT_OF_DATE,
            expected=f"{spec.topology}, as the spec says",
            found=f"{actual} on the disk",
            next_step=(
                f"To keep that, set {_fields(actual, unlike=spec.topology)} in the spec. "
                f"To move the data, add reshard: {{{_fields(spec.topology, unlike=actual)}}}."
            ),
        )
    stopped = report.stopped_reshard
    if report.reshard or stopped is None or stopped.plan.target != spec.reshard_topology:
        return None
    cause = f" ({str(stopped.cause).rstrip('.')})" if stopped.cause else ""
    return Finding(
        reason=Problem.RESHARD_STOPPED,
        expected=f"a reshard to {stopped.plan.target}",
        found=f"that it has {stopped.result.lower()}{cause}",
        next_step="To try again, remove spec.reshard and add it back.",
    )


def _fields(topology: Topology, *, unlike: Topology) -> str:
    pairs = (
        ("dbInstanceNum", topology.db_instance_num, unlike.db_instance_num),
        ("routing", topology.routing, unlike.routing),
    )
    return ", ".join(f"{name}: {value}" for name, value, other in pairs if value != other)


def _wait(spec: Spec, facts: Facts) -> Note | None:
    report = facts.report
    if facts.waits:
        return facts.waits[0]
    if wait := pod_state.wait(facts.stateful_set, facts.pod, facts.pod_obstacle):
        return wait
    if report and (awaited := _awaited_files(report)):
        return Note(Wait.CHANGING_ACCESS, Note.of(awaited).message)
    if report and report.restore:
        obstacle = report.restore.waiting_for
        message = Note.of(obstacle).message if obstacle else "The sidecar is restoring the backup."
        return Note(Wait.RESTORING, message)
    if report is None or report.phase is None or facts.store_id is None:
        return Note(Wait.CHECKING_VOLUME, "The sidecar is preparing or checking the volume.")
    if spec.stopped:
        is_running = report.serving or pod_state.is_ready(facts.pod)
        return Note(Wait.ENGINE_STOPPING, "Kiwi is stopping.") if is_running else None
    if pod_state.is_serving(facts.pod, report):
        return None
    return (pod_state.unready_container(facts.pod) if report.serving else None) or _STARTING


def _move(source: TopologyStatus, target: TopologyStatus) -> str:
    if source == target:
        return f"within {Topology(**dict(target))}"
    return f"from {Topology(**dict(source))} to {Topology(**dict(target))}"


def outcome_note(outcome: OutcomeStatus) -> Note:
    message = f"{outcome.result}: the reshard {_move(outcome.source, outcome.target)}."
    if outcome.pause_seconds is not None:
        message += f" The engine was stopped for {outcome.pause_seconds:.2f} s."
    if outcome.cause:
        message += f" {Note.of(outcome.cause).message}"
    return Note(f"Reshard{outcome.result}", message)


def _resharding(facts: Facts, status: Status) -> Verdict:
    if status.reshard is None:
        never = Note(State.NO_RESHARD, "No reshard has been made.")
        return "False", outcome_note(status.last_reshard) if status.last_reshard else never
    plan = status.reshard.plan
    note = Note(status.phase or Phase.REFUSED, f"Moving {_move(plan.source, plan.target)}.")
    if status.reshard.waiting_for:
        note = Note.of(status.reshard.waiting_for)
    return "True" if facts.report and facts.report.phase else "Unknown", note
