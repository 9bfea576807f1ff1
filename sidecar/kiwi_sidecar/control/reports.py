"""Builds reports. It takes no lock, so a report never waits for a judgement or a switch."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version

from kiwi_model.protocol import CAPABILITIES, Report, report_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding
from kiwi_model.state import Phase, StoreState
from kiwi_sidecar.control.declarations import Declared
from kiwi_sidecar.control.metrics.sizes import Gauge
from kiwi_sidecar.control.session import Session
from kiwi_sidecar.processes.group import Fleet
from kiwi_sidecar.processes.startup import LAUNCHER_ABSENT

NOT_READY = Finding(
    reason=ServiceReason.NOT_READY,
    expected="a store that has passed the gate",
    found="one that is still being created or judged",
    next_step="Try again in a moment.",
)
_VERSION = version("kiwi-operator")


@dataclass(frozen=True)
class Verdict:
    """Replaced whole, so that a report never mixes two judgements."""

    declared: Declared | None = None
    state: StoreState | None = None
    refusal: Finding | None = None
    warnings: tuple[Finding, ...] = ()


def report_of_service(
    verdict: Verdict,
    session: Session | None,
    fleet: Fleet,
    gauge: Gauge,
    others: Iterable[Finding | None],
) -> Report:
    report = Report(phase=None)
    if state := session.store.state if session else verdict.state:
        progress = session.resharder.progress if session else None
        report = report_of(state, progress, disk_bytes=gauge.read(state.layout))
    # A refusal stops no engine, so while all run it is only a warning about the next start.
    objection, refusal = (verdict.refusal, None) if fleet.is_complete else (None, verdict.refusal)
    if refusal is None and (failure := fleet.failure):
        refusal = failure.finding
    warnings = (
        objection,
        verdict.declared.passed_over if verdict.declared else None,
        *report.warnings,
        *verdict.warnings,
        *others,
        *fleet.silences,
        LAUNCHER_ABSENT if fleet.misses_launcher else None,
    )
    return report.model_copy(
        update={
            "phase": Phase.REFUSED if refusal else report.phase,
            "version": _VERSION,
            "capabilities": CAPABILITIES,
            "serving": fleet.is_serving,
            "declaration": verdict.declared.declaration if verdict.declared else None,
            "refusal": refusal,
            "warnings": tuple(dict.fromkeys(filter(None, warnings))),
        }
    )
