"""The one error that users see: why we will not go on, and what to do about it."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, ValidationError


class Finding(BaseModel):
    """A refusal or a warning as data, for status, Events and `--json`. Never holds a secret."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    reason: str
    expected: str
    found: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.reason}: expected {self.expected}; found {self.found}. {self.next_step}"


class Refusal(Exception):
    """`expected` and `found` are phrases with no full stop; `next_step` is a sentence."""

    def __init__(self, reason: StrEnum | str, *, expected: str, found: str, next_step: str) -> None:
        self.finding = Finding(reason=reason, expected=expected, found=found, next_step=next_step)
        super().__init__(str(self.finding))

    @staticmethod
    def of(finding: Finding) -> "Refusal":
        return Refusal(**finding.model_dump())

    def __reduce__(self) -> tuple[object, ...]:
        """Lets a child process hand one to its parent."""
        return Refusal.of, (self.finding,)

    @property
    def reason(self) -> str:
        return self.finding.reason


def first_problem(error: ValidationError, whole: str = "the whole") -> str:
    """For `found`. It leaves out the input, which may hold a secret."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or whole}: {problem['msg']}"
