"""A locked store, with the reshard that works on it. It stays open while the gate passes."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from kiwi_model.protocol import Declaration, Intent
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard.intents import require_epoch
from kiwi_model.state import Phase, StoreState
from kiwi_sidecar.backup.download import Download
from kiwi_sidecar.control.cutover import Cutover
from kiwi_sidecar.control.syncer import Syncer
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume.store import Store


def has_work_while_stopped(state: StoreState) -> bool:
    """A reshard goes on until it needs an engine. Otherwise the lock is left to commands."""
    reshard = state.requested_reshard
    return reshard is not None and not (reshard.is_committed and reshard.phase is Phase.SWITCHING)


class OpenStore:
    def __init__(
        self, volume: Path, accepted: Declaration, syncer: Syncer, cutover: Cutover
    ) -> None:
        self.accepted = accepted  # the latest declaration that passed the gate
        self.cutover = cutover
        self._open = ExitStack()
        self._working = ExitStack()
        self.store = self._open.enter_context(Store.open(volume))
        self._open.enter_context(syncer.recording_in(self.store))
        self.resharder = Resharder(self.store, cutover)
        with suppress(OSError):  # left by a restore that was killed at its end, or called off
            Download(self.store.volume).discard()
        self._working.enter_context(self.resharder)

    def close(self, last_step: Callable[[], None]) -> None:
        """`last_step` runs once the reshard has left off, while the state can still be written."""
        with self._open:
            self.cutover.close()
            self._working.close()
            last_step()

    def intend(self, intent: Intent, objection: Finding | None) -> None:
        require_epoch(self.store.state, intent.epoch)
        if intent.request is None:
            self.resharder.withdraw()
        elif objection:
            raise Refusal.of(objection)
        else:
            self.resharder.submit(intent.request)

    def abort(self, epoch: int | None) -> None:
        if epoch is not None:
            require_epoch(self.store.state, epoch)
        self.resharder.abort()

    def agrees_with(self, on_disk: StoreState) -> bool:
        """False if the metadata was replaced by hand, or changed just before we locked it."""
        ours = self.store.state
        if ours.reshard or on_disk.reshard:  # which records its progress all the time
            return (ours.store_id, ours.epoch) == (on_disk.store_id, on_disk.epoch)
        return ours == on_disk
