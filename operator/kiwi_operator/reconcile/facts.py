"""What one pass has found out."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from kiwi_model.protocol import Report
from kiwi_model.refusal import Finding, Refusal
from kiwi_operator.kube.api import Rejected
from kiwi_operator.reasons import Problem
from kiwi_operator.resource.base import Json
from kiwi_operator.resource.status import FindingStatus


class Note(NamedTuple):
    """The reason and the message of a condition or an Event."""

    reason: str
    message: str

    @classmethod
    def of(cls, finding: Finding | FindingStatus) -> "Note":
        message = f"Expected {finding.expected}; found {finding.found}. {finding.next_step}"
        return cls(finding.reason, message)


@dataclass
class Facts:
    problems: list[Finding] = field(default_factory=list)  # Stalled shows the first
    warnings: list[Finding] = field(default_factory=list)
    waits: list[Note] = field(default_factory=list)
    store_id: UUID | None = None  # from the identity ConfigMap
    claim_size: str | None = None
    stateful_set: Json | None = None
    is_outdated: bool = False
    pod: Json | None = None
    report: Report | None = None


@contextlib.contextmanager
def noting_problems(facts: Facts) -> Iterator[None]:
    """Records a refusal as a problem, which ends this block but not the pass."""
    try:
        yield
    except Refusal as refusal:
        facts.problems.append(refusal.finding)
    except Rejected as error:
        finding = Finding(
            reason=Problem.API_REJECTED,
            expected="the API server to accept the store's objects",
            found=str(error).rstrip("."),
            next_step="Correct the spec, or the quota or policy that is named.",
        )
        facts.problems.append(finding)
