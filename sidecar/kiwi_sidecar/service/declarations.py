"""Where a supervisor learns what its store should be."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from kiwi_sidecar.protocol import Declaration
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.service.reasons import ServiceReason


@dataclass(frozen=True)
class Declared:
    declaration: Declaration
    was_sent: bool = False  # over the API, so that it is known not to be stale


class PodDeclarations:
    """The mounted file, until the operator sends a declaration.

    The file lags by up to a minute, so from then on it could only take the store back in time. What
    was sent is kept in the run directory, which outlives this process but not the pod.
    """

    def __init__(self, mounted: Path, run_dir: Path) -> None:
        self._mounted = mounted
        self._sent = run_dir / "declaration.json"

    def receive(self, declaration: Declaration) -> None:
        draft = self._sent.with_suffix(".tmp")
        draft.write_text(declaration.model_dump_json(), encoding="utf-8")
        draft.replace(self._sent)

    def current(self) -> Declared:
        was_sent = self._sent.exists()
        path = self._sent if was_sent else self._mounted
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            return Declared(Declaration.model_validate_json(text), was_sent)
        except ValidationError as error:
            raise Refusal(
                ServiceReason.DECLARATION_INVALID,
                expected=f"a declaration in {path}",
                found=first_problem(error),
                next_step="Check that the operator runs: it writes this file.",
            ) from None


def first_problem(error: ValidationError) -> str:
    """Without the input, which may hold a secret."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'the whole'}: {problem['msg']}"
