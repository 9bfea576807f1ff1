"""Builds reports. It takes no lock, so a report never waits for a check or a switch."""

from importlib.metadata import version

from kiwi_model.protocol import CAPABILITIES, Report, report_of
from kiwi_model.state import Phase
from kiwi_sidecar.control.sizes import rounded_sizes
from kiwi_sidecar.control.supervisor import Supervisor
from kiwi_sidecar.processes.engine import LAUNCHER_ABSENT

_VERSION = version("kiwi-operator")


def report_on(supervisor: Supervisor) -> Report:
    verdict, opened, processes = supervisor.verdict, supervisor.opened, supervisor.processes
    report = Report(phase=None)
    if state := opened.store.state if opened else verdict.state:
        sizes = rounded_sizes(supervisor.options.volume, state.layout)
        report = report_of(state, opened.resharder.progress if opened else None, disk_bytes=sizes)
    # A refusal stops no engine, so while all run it is only a warning about the next start.
    objection, refusal = (
        (verdict.refusal, None) if processes.is_complete else (None, verdict.refusal)
    )
    if refusal is None and (failure := processes.failure):
        refusal = failure.finding
    warnings = (
        objection,
        verdict.declared.passed_over if verdict.declared else None,
        *report.warnings,
        *verdict.warnings,
        *supervisor.settings_warnings,
        *supervisor.backups.warnings,
        supervisor.syncer.failure,
        *supervisor.space.warnings,
        *processes.silences,
        LAUNCHER_ABSENT if processes.misses_launcher else None,
    )
    return report.model_copy(
        update={
            "phase": Phase.REFUSED if refusal else report.phase,
            "version": _VERSION,
            "capabilities": CAPABILITIES,
            "serving": processes.is_serving,
            "declaration": verdict.declared.declaration if verdict.declared else None,
            "refusal": refusal,
            "warnings": tuple(dict.fromkeys(filter(None, warnings))),
            "backup": supervisor.backups.report,
            "restore": supervisor.bootstrap.restore,
        }
    )
