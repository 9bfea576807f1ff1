"""Reshards a store that no sidecar serves, in the calling process."""

import time
from collections.abc import Callable
from pathlib import Path

from kiwi_model.backup.summary import Transfer
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import ReshardRequest
from kiwi_sidecar.volume.store import Store

_POLL_SECONDS = 0.1


def reshard_stopped(
    volume: Path, request: ReshardRequest, on_progress: Callable[[Transfer], None]
) -> None:
    from kiwi_sidecar.reshard.resharder import Resharder

    with Store.open(volume) as store, Resharder(store, None) as resharder:
        resharder.submit(request)
        while running := store.state.reshard:
            total = running.plan.copied_bytes
            done = int(resharder.progress.share * total)
            on_progress(Transfer(step="resharding", done_bytes=done, total_bytes=total))
            time.sleep(_POLL_SECONDS)
    if store.state.topology != request.target:
        outcome = store.state.last_reshard
        assert outcome and outcome.cause
        raise Refusal.of(outcome.cause)
