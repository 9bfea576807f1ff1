"""Reshards a store that no sidecar serves, in the calling process."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kiwi_model.backup.summary import TransferProgress
from kiwi_model.reshard.request import ReshardRequest
from kiwi_sidecar.reshard.errors import require_arrival
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.access import refuse_root_as_guest
from kiwi_sidecar.volume.store import Store

_POLL_SECONDS = 0.1


@contextmanager
def open_stopped(volume: Path) -> Iterator[tuple[Store, Resharder]]:
    """Locks the store, passes the gate, and resumes any reshard until the block ends."""
    refuse_root_as_guest(volume)
    with Store.open(volume) as store:
        gate.check(volume, store.state, topologies=[store.state.topology], accept_former=False)
        with Resharder(store, None) as resharder:
            yield store, resharder


def reshard_stopped(
    volume: Path, request: ReshardRequest, on_progress: Callable[[TransferProgress], None]
) -> None:
    """For a restore to another topology. Raises `Refusal` unless the target is reached."""
    with open_stopped(volume) as (store, resharder):
        resharder.submit(request)
        while running := store.state.reshard:
            total = running.plan.copied_bytes
            done = int(resharder.progress.share * total)
            on_progress(TransferProgress(step="resharding", done_bytes=done, total_bytes=total))
            time.sleep(_POLL_SECONDS)
    require_arrival(store.state, request, store.state.last_reshard)
