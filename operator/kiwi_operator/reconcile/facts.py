"""What one pass has found out."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from kiwi_model.protocol import Report
from kiwi_model.refusal import Finding, Refusal
from kiwi_operator.kube.api import Rejected, Unavailable
from kiwi_operator.reasons import Problem, Wait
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

    @classmethod
    def of_unavailable(cls, error: Unavailable) -> "Note":
        message = f"The API server failed, and will be asked again: {str(error).rstrip('.')}."
        return cls(Wait.API_UNAVAILABLE, message)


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
    pod_objection: Finding | None = None  # why the next pod could not be made
    pod_obstacle: str | None = None  # why this one has not started, from Events
    report: Report | None = None
    must_poll: bool = False  # something may change of which no watch would tell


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
