"""Computes a store's status from what one pass found."""

from datetime import datetime
from typing import Any

from kiwi_model.protocol import ENGINE_PORT, BackupReport, Report, ReshardReport, Transfer
from kiwi_model.refusal import Finding
from kiwi_model.state import Outcome, Phase
from kiwi_operator.children.names import Names
from kiwi_operator.children.objects import recorded_capabilities, sidecar_image
from kiwi_operator.reasons import Problem, WarningReason
from kiwi_operator.reconcile.conditions import verdicts
from kiwi_operator.reconcile.facts import Facts
from kiwi_operator.resource.spec import Spec
from kiwi_operator.resource.status import (
    BackupFailureStatus,
    BackupStatus,
    BackupSuccessStatus,
    Condition,
    FindingStatus,
    InstanceStatus,
    ManifestStatus,
    OutcomeStatus,
    PlanStatus,
    ReshardStatus,
    SidecarStatus,
    Status,
    TransferStatus,
)

_OUTDATED = Finding(
    reason=WarningReason.SIDECAR_OUTDATED,
    expected="the pod that this operator would make",
    found="one from an earlier release or other options",
    next_step="When a restart suits you, replace it with `kubectl kiwi restart`.",
)


def describe(
    names: Names, generation: int, spec: Spec | None, facts: Facts, previous: Status, now: datetime
) -> Status:
    status = previous.model_copy(
        update={
            "observed_generation": generation,
            "endpoint": f"{names.host}:{ENGINE_PORT}",
            "connection_secret": names.connection,
            **(_objects(facts) if spec else {}),
            "restore": _transfer(facts.report.restore) if facts.report else None,
            "claim_size": facts.claim_size or previous.claim_size,
            **_volume(facts, previous),
        }
    )
    conditions = []
    for kind, (value, note) in verdicts(spec, facts, status).items():
        before = previous.condition(kind)
        since = before.last_transition_time if before and before.status == value else now
        conditions.append(
            Condition(
                type=kind,
                status=value,
                reason=note.reason,
                message=note.message,
                last_transition_time=since,
                observed_generation=generation,
            )
        )
    return status.model_copy(update={"conditions": conditions})


def _objects(facts: Facts) -> dict[str, Any]:
    sidecar = None
    if facts.stateful_set:
        image = sidecar_image(facts.stateful_set["spec"]["template"])
        known = recorded_capabilities(facts.stateful_set)
        sidecar = SidecarStatus(image=image, outdated=facts.is_outdated, capabilities=known)
    return {"store_id": facts.store_id and str(facts.store_id), "sidecar": sidecar}


def _volume(facts: Facts, previous: Status) -> dict[str, Any]:
    """The fields that mirror the volume. While the sidecar is silent they keep their values."""
    report = facts.report
    if any(problem.reason == Problem.CLAIM_LOST for problem in facts.problems):
        return {"phase": Phase.REFUSED, "manifest": None, "instances": [], "reshard": None}
    if report is None or report.phase is None:
        # A refusal is a verdict on one start, and the next pod gives its own.
        return {"phase": None} if previous.phase is Phase.REFUSED else {}
    warnings = *report.warnings, *facts.warnings, *([_OUTDATED] if facts.is_outdated else [])
    # A sidecar that has just started has not yet read how its backups went.
    known_backup = previous.backup if not report.declaration or report.declaration.backup else None
    return {
        "phase": report.phase,
        "manifest": _manifest(report),
        "instances": [
            InstanceStatus.model_validate(one, from_attributes=True) for one in report.instances
        ],
        "reshard": report.reshard and _reshard(report.reshard),
        "last_reshard": report.last_reshard and _outcome(report.last_reshard),
        "backup": _backup(report.backup) if report.backup else known_backup,
        "warnings": [_finding(warning) for warning in warnings],
    }


def _finding(finding: Finding) -> FindingStatus:
    return FindingStatus.model_validate(finding, from_attributes=True)


def _manifest(report: Report) -> ManifestStatus | None:
    if report.topology is None:
        return None
    fields = report.manifest.model_dump() if report.manifest else {}
    return ManifestStatus.model_validate(fields | report.topology.model_dump())


def _whole(number: float | None) -> int | None:
    return None if number is None else round(number)


def _reshard(reshard: ReshardReport) -> ReshardStatus:
    progress = reshard.progress
    percent = int(progress.share * 100)
    return ReshardStatus(
        plan=PlanStatus.model_validate(reshard.plan, from_attributes=True),
        committed=reshard.committed,
        percent=percent,
        progress=f"{percent}%",
        step=progress.step,
        rows_copied=progress.rows_copied,
        bytes_per_second=_whole(progress.bytes_per_second),
        seconds_left=_whole(progress.seconds_left),
        lag_bytes=progress.lag_bytes,
        waiting_for=_finding(progress.waiting_for) if progress.waiting_for else None,
    )


def _transfer(transfer: Transfer | None) -> TransferStatus | None:
    if transfer is None:
        return None
    return TransferStatus(
        started_at=transfer.started_at,
        step=transfer.step,
        percent=round(transfer.share * 100),
        waiting_for=_finding(transfer.waiting_for) if transfer.waiting_for else None,
    )


def _backup(backup: BackupReport) -> BackupStatus:
    success, failure = backup.last_success, backup.last_failure
    return BackupStatus(
        url=backup.url,
        last_success=(
            BackupSuccessStatus.model_validate(success, from_attributes=True) if success else None
        ),
        last_failure=(
            BackupFailureStatus.model_validate(failure, from_attributes=True) if failure else None
        ),
        next_at=backup.next_at,
        running=_transfer(backup.running),
        removed_count=backup.removed_count or None,
        last_removed=list(backup.last_removed) or None,
    )


def _outcome(outcome: Outcome) -> OutcomeStatus:
    fields = dict(outcome.plan) | dict(outcome)
    known = {name: fields[name] for name in OutcomeStatus.model_fields}
    return OutcomeStatus.model_validate(known, from_attributes=True)
