"""What the gate leaves out to be quick: every block's checksum, and every key's place."""

from kiwi_sidecar.volume.audit import Advance, Audit, audit, unreported  # isort: skip

from pathlib import Path

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks.library import checked
from kiwi_sidecar.topology.state import StoreState
from kiwi_sidecar.volume.reading import views
from kiwi_sidecar.volume.wal_scan import check_wal_records


def deep_check(volume: Path, state: StoreState, advance: Advance = unreported) -> Audit:
    """For a volume that has passed the gate. Raises `Refusal`."""
    required = {record.path: record.durable_sequence for record in state.layout.instances}
    required |= dict.fromkeys(state.hidden + state.superseded, 0)
    with views(volume, list(required)) as taken:
        for index, (view, path) in enumerate(zip(taken, required, strict=True)):
            advance(index / len(taken) / 2, f"verifying {path}")
            check_wal_records(
                view.snapshot, durable_sequence=required[path], shown_as=view.directory
            )
            with view.open() as database:
                checked("verify_checksum", database.handle)
    report = audit(volume, state, lambda share, text: advance((1 + share) / 2, text))
    if report.misplaced_keys:
        raise Refusal(**report.warnings[0].model_dump())
    return report
