"""Where a supervisor learns what its store should be, and what it concluded about that."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from kiwi_model.protocol import Declaration, check_needs
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal, first_problem
from kiwi_model.state import StoreState

NOT_READY = Finding(
    reason=ServiceReason.NOT_READY,
    expected="a store that has passed the gate",
    found="one that is still being created or checked",
    next_step="Try again in a moment.",
)


@dataclass(frozen=True)
class Declared:
    declaration: Declaration
    was_sent: bool = False  # over the API, so that it is known not to be stale
    passed_over: Finding | None = None  # why a later one is not followed


@dataclass(frozen=True)
class Verdict:
    """Replaced whole, so that a report never mixes two checks."""

    declared: Declared | None = None
    state: StoreState | None = None
    refusal: Finding | None = None
    warnings: tuple[Finding, ...] = ()

    @property
    def is_stopped(self) -> bool:
        return self.declared is not None and self.declared.declaration.stopped


class PodDeclarations:
    """The mounted file, until the operator sends a declaration.

    The file lags by up to a minute, so from then on it could only take the store back in time. What
    was sent is kept in the run directory, which outlives this process but not the pod.

    One that needs more than this sidecar can do is refused, and the former one stays in force.
    """

    def __init__(self, mounted: Path, run_dir: Path) -> None:
        self._mounted = mounted
        self._sent = run_dir / "declaration.json"
        self._followed = run_dir / "mounted-declaration.json"
        self._lock = threading.Lock()  # backups read it too

    def receive(self, declaration: Declaration) -> None:
        check_needs(declaration)
        _write(self._sent, declaration)

    def current(self) -> Declared:
        if self._sent.exists():
            return Declared(_read(self._sent), was_sent=True)
        with self._lock:
            mounted = _read(self._mounted)
            followed = _read(self._followed) if self._followed.exists() else None
            try:
                check_needs(mounted)
            except Refusal as refusal:
                if followed is None:
                    raise
                return Declared(followed, passed_over=refusal.finding)
            if mounted != followed:
                with suppress(OSError):  # a full run directory is no reason to refuse it
                    _write(self._followed, mounted)
            return Declared(mounted)


def _write(path: Path, declaration: Declaration) -> None:
    draft = path.with_suffix(".tmp")
    draft.write_text(declaration.model_dump_json(), encoding="utf-8")
    draft.replace(path)


def _read(path: Path) -> Declaration:
    try:
        return Declaration.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except ValidationError as error:
        raise Refusal(
            ServiceReason.DECLARATION_INVALID,
            expected=f"a declaration in {path}",
            found=first_problem(error),
            next_step="Check that the operator runs: it writes this file.",
        ) from None
