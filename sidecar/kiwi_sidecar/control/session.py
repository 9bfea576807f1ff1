"""An open store, with the reshard that works on it. It lasts for as long as the gate passes."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from kiwi_model.protocol import Intent
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import Phase, StoreState
from kiwi_sidecar.backup.download import Download
from kiwi_sidecar.control.epochs import require_epoch
from kiwi_sidecar.control.syncer import Syncer
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.volume.store import Store


def has_work_while_stopped(state: StoreState) -> bool:
    """A reshard goes on until it needs an engine. Otherwise the lock is left to commands."""
    reshard = state.reshard
    return reshard is not None and not (reshard.is_committed and reshard.phase is Phase.SWITCHING)


class Session:
    def __init__(self, volume: Path, syncer: Syncer, engine: Engine) -> None:
        self._open = ExitStack()
        self._working = ExitStack()
        self.store = self._open.enter_context(Store.open(volume))
        self._open.enter_context(syncer.recording_in(self.store))
        self.resharder = Resharder(self.store, engine)
        self._engine = engine

    def begin(self) -> None:
        with suppress(OSError):  # left by a restore that was killed at its end, or called off
            Download(self.store.volume).discard()
        self._working.enter_context(self.resharder)

    def end(self, last_step: Callable[[], None] = lambda: None) -> None:
        """Never while holding the fleet's turn: the reshard may be waiting for it."""
        with self._open:
            self._working.close()
            self._engine.release()
            last_step()

    def intend(self, intent: Intent, objection: Finding | None) -> None:
        require_epoch(self.store.state, intent.epoch)
        if intent.request is None:
            self.resharder.withdraw()
        elif objection:
            raise Refusal.of(objection)
        else:
            self.resharder.submit(intent.request)

    def agrees_with(self, on_disk: StoreState) -> bool:
        """False if the metadata was replaced by hand, or changed just before we locked it."""
        ours = self.store.state
        if ours.reshard or on_disk.reshard:  # which records its progress all the time
            return (ours.store_id, ours.epoch) == (on_disk.store_id, on_disk.epoch)
        return ours == on_disk
