"""An open store, with the threads that work on it. It lasts for as long as the gate passes."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.service.failures import as_refusals
from kiwi_sidecar.service.fleet import Fleet
from kiwi_sidecar.topology.state import StoreState
from kiwi_sidecar.volume.records import sync_instances
from kiwi_sidecar.volume.store import Store

log = logging.getLogger(__name__)

_SYNC_EVERY_SECONDS = 1


class Session:
    def __init__(self, volume: Path, fleet: Fleet, engine: Engine) -> None:
        self._open = ExitStack()
        self._working = ExitStack()
        self.store = self._open.enter_context(Store.open(volume))
        self.resharder = Resharder(self.store, engine)
        self.sync_failure: Finding | None = None
        self._fleet, self._engine = fleet, engine
        self._syncing = threading.Lock()
        self._ending = threading.Event()

    def begin(self) -> None:
        syncer = threading.Thread(target=self._keep_syncing, name="syncer", daemon=True)
        syncer.start()
        self._working.callback(syncer.join)
        self._working.callback(self._ending.set)
        self._working.enter_context(self.resharder)

    def end(self, last_step: Callable[[], None] = lambda: None) -> None:
        """Never while holding the fleet's turn: the reshard may be waiting for it."""
        with self._open:
            self._working.close()
            self._engine.release()
            last_step()

    def agrees_with(self, on_disk: StoreState) -> bool:
        """False if the metadata was replaced by hand, or changed just before we locked it."""
        ours = self.store.state
        if ours.reshard or on_disk.reshard:  # which records its progress all the time
            return (ours.store_id, ours.epoch) == (on_disk.store_id, on_disk.epoch)
        return ours == on_disk

    def sync(self) -> None:
        """Kiwi never syncs its WALs, so this bounds what a power cut can take."""
        try:
            with self._syncing, as_refusals():
                sync_instances(self.store)
        except Refusal as refusal:
            if refusal.finding != self.sync_failure:
                log.warning("Could not sync the WALs. %s", refusal)
            self.sync_failure = refusal.finding
        else:
            self.sync_failure = None

    def _keep_syncing(self) -> None:
        while not self._ending.wait(_SYNC_EVERY_SECONDS):
            if self._fleet.running and not self._fleet.is_held:
                self.sync()
