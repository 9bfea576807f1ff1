"""What the spec asks of the sidecar, and whether the sidecar has heard it yet."""

from datetime import time
from uuid import UUID

from pydantic import ValidationError

from kiwi_model import latency_cpu
from kiwi_model.backup.retention import Retention
from kiwi_model.command_names import check_disabled
from kiwi_model.protocol import (
    BackupSettings,
    Capability,
    Declaration,
    Intent,
    Report,
    RestoreSource,
)
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin, ReshardRequest, SlotRange, SwitchWindow
from kiwi_model.settings import check_settings
from kiwi_model.state import Phase
from kiwi_model.topology.plans import check_choices
from kiwi_operator.children.pod import cpu_limits
from kiwi_operator.kube.quantity import byte_count
from kiwi_operator.reasons import Problem
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.spec import Backup, Reshard, Spec


def declaration_of(spec: Spec, store_id: UUID | None, pod: Json | None = None) -> Declaration:
    config = {key: str(value) for key, value in sorted(spec.config.items())}
    check_settings(config)
    check_disabled(spec.router.disabled_commands)
    restore = spec.bootstrap.restore if store_id is None else None
    cores = latency_cpu.cores_of(str(spec.router.latency_cpu))
    return Declaration(
        topology=spec.topology,
        reshard_topology=spec.reshard_topology,
        store_id=store_id,
        adopt_path=spec.bootstrap.adopt.path if spec.bootstrap.adopt else None,
        config=config,
        stopped=spec.stopped,
        backup=_settings_of(spec.backup) if spec.backup else None,
        restore=RestoreSource(url=restore.url, backup_id=restore.backup) if restore else None,
        disabled_commands=tuple(sorted({name.lower() for name in spec.router.disabled_commands})),
        tls=spec.tls is not None,
        password_overlap_seconds=spec.auth.password_overlap_seconds,
        latency_cpu=latency_cpu.within(cpu_limits(spec, pod), cores),
    ).with_needs()


def is_in_force(declaration: Declaration, report: Report) -> bool:
    """A sidecar repeats only the fields that it knows, and `needs` may not be among them."""
    if report.declaration and Capability.ROUTER not in report.capabilities:
        declaration = declaration.model_copy(update={"latency_cpu": report.declaration.latency_cpu})
    return report.declaration is not None and report.declaration.with_needs() == declaration


def _settings_of(backup: Backup) -> BackupSettings:
    return BackupSettings(
        url=backup.url,
        schedule=backup.schedule,
        time_zone=backup.time_zone,
        retention=Retention(**dict(backup.retention)),
    )


def request_of(spec: Spec) -> ReshardRequest | None:
    reshard, target = spec.reshard, spec.reshard_topology
    if reshard is None or target is None:
        return None
    window = None
    if wanted := reshard.switch_window:
        start, end = time.fromisoformat(wanted.start), time.fromisoformat(wanted.end)
        try:
            window = SwitchWindow(start=start, end=end, time_zone=wanted.time_zone)
        except ValidationError:
            raise Refusal(
                Problem.SPEC_INVALID,
                expected="a time zone such as Europe/Paris",
                found=repr(wanted.time_zone),
                next_step="Correct spec.reshard.switchWindow.timeZone.",
            ) from None
    request = ReshardRequest(
        target=target,
        origin=Origin.SPEC,
        slots=_slots_of(reshard),
        approval=reshard.approval,
        approved_plan=reshard.approved_plan,
        switch_window=window,
        rate_limit_bytes=byte_count(reshard.rate_limit) if reshard.rate_limit else None,
    )
    check_choices(request)  # the sidecar never hears of slots that would move nothing
    return request


def _slots_of(reshard: Reshard) -> tuple[SlotRange, ...]:
    return tuple(
        SlotRange(first=one.first, last=one.last or one.first, instance=one.instance)
        for one in reshard.slots
    )


def may_go_on(spec: Spec, report: Report) -> bool:
    """Whether a reshard is running that would end as the spec says, with the backup it asks for."""
    if report.reshard is None or spec.reshard is None:
        return False
    running = report.reshard.request
    if (running.target, running.slots) != (spec.reshard_topology, _slots_of(spec.reshard)):
        return False
    return spec.backup is None or bool(report.declaration and report.declaration.backup)


def is_accepted(report: Report) -> bool:
    """The sidecar has judged the volume, and has nothing against it.

    A phase of a later release might mean anything, so nothing is begun in one.
    """
    phase = report.phase
    return (
        phase is not None and phase.is_known and phase is not Phase.REFUSED and not report.refusal
    )


def next_intent(request: ReshardRequest | None, report: Report) -> Intent | None:
    """None if the sidecar needs to hear nothing, or cannot act on it yet."""
    running, stopped = report.reshard, report.stopped_reshard
    if report.epoch is None:
        return None
    if running and (running.committed or running.request.origin is not Origin.SPEC):
        return None
    if running and running.request == request:
        return None

    if request is None or report.has_reached(request.target, request.slots):
        return Intent(epoch=report.epoch, request=None) if running or stopped else None
    if stopped and stopped.request == request and not running:
        return None
    return Intent(epoch=report.epoch, request=request) if is_accepted(report) else None
