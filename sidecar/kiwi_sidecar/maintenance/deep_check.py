"""What the gate leaves out to be quick: every block's checksum, and every key's place."""

from pathlib import Path

from kiwi_model.refusal import Refusal
from kiwi_model.state import StoreState
from kiwi_sidecar.maintenance.audit import Advance, Audit, audit, unreported
from kiwi_sidecar.maintenance.reading import databases, views
from kiwi_sidecar.native import checked


def deep_check(volume: Path, state: StoreState, advance: Advance = unreported) -> Audit:
    """For a volume that has passed the gate. Raises `Refusal`."""
    with views(volume, databases(state, state.hidden + state.superseded)) as taken:
        for index, view in enumerate(taken):
            advance(index / len(taken) / 2, f"verifying {view.directory.relative_to(volume)}")
            with view.open() as database:
                checked("verify_checksum", database.handle)
    report = audit(volume, state, lambda share, text: advance((1 + share) / 2, text))
    if report.misplaced_keys:
        raise Refusal(**report.warnings[0].model_dump())
    return report
