"""An open store, with the threads that work on it. It lasts for as long as the gate passes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.backup.download import Download
from kiwi_sidecar.protocol import Intent
from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.resharder import Resharder
from kiwi_sidecar.rocks.files import list_wals
from kiwi_sidecar.service import instruments
from kiwi_sidecar.service.failures import as_refusals
from kiwi_sidecar.service.fleet import Fleet
from kiwi_sidecar.service.reasons import ServiceReason
from kiwi_sidecar.topology.state import Phase, StoreState
from kiwi_sidecar.volume.records import sync_instances
from kiwi_sidecar.volume.store import Store

log = logging.getLogger(__name__)

_SYNC_EVERY_SECONDS = 1


def has_work_while_stopped(state: StoreState) -> bool:
    """A reshard goes on until it needs an engine. Otherwise the lock is left to commands."""
    reshard = state.reshard
    return reshard is not None and not (reshard.is_committed and reshard.phase is Phase.SWITCHING)


class Session:
    def __init__(self, volume: Path, fleet: Fleet, engine: Engine) -> None:
        self._open = ExitStack()
        self._working = ExitStack()
        self.store = self._open.enter_context(Store.open(volume))
        self.resharder = Resharder(self.store, engine)
        self.sync_failure: Finding | None = None
        self.synced_at = time.monotonic()  # when the last sync that worked began
        self._fleet, self._engine = fleet, engine
        self._syncing = threading.Lock()
        self._ending = threading.Event()

    def begin(self) -> None:
        with suppress(OSError):  # left by a restore that was killed at its end, or called off
            Download(self.store.volume).discard()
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

    def intend(self, intent: Intent, objection: Finding | None) -> None:
        if (epoch := self.store.state.epoch) != intent.epoch:
            raise Refusal(
                ServiceReason.EPOCH_MOVED,
                expected=f"epoch {intent.epoch}, at which the request was made",
                found=f"epoch {epoch}",
                next_step="Look at the store again, and repeat the request if it still holds.",
            )
        if intent.request is None:
            self.resharder.withdraw()
        elif objection:
            raise Refusal(**objection.model_dump())
        else:
            self.resharder.submit(intent.request)

    def agrees_with(self, on_disk: StoreState) -> bool:
        """False if the metadata was replaced by hand, or changed just before we locked it."""
        ours = self.store.state
        if ours.reshard or on_disk.reshard:  # which records its progress all the time
            return (ours.store_id, ours.epoch) == (on_disk.store_id, on_disk.epoch)
        return ours == on_disk

    def sync(self) -> None:
        """Kiwi never syncs its WALs, so this bounds what a power cut can take."""
        self._sync(lambda: sync_instances(self.store))

    def _sync(self, action: Callable[[], None]) -> None:
        began = time.monotonic()
        try:
            with self._syncing, as_refusals(), instruments.WAL_SYNCS.time():
                action()
        except Refusal as refusal:
            instruments.WAL_SYNC_FAILURES.inc()
            if refusal.finding != self.sync_failure:
                log.warning("Could not sync the WALs. %s", refusal)
            self.sync_failure = refusal.finding
        else:
            self.sync_failure, self.synced_at = None, began

    def _sync_bystanders(self) -> None:
        """The engines that serve through a switch. The metadata is left to the switch's commit."""
        for root, engine in self._fleet.engines.items():
            if engine.pulse:
                with suppress(FileNotFoundError):  # retired meanwhile
                    for directory in root.glob("[0-9]*/"):
                        _sync_wals(directory)

    def _keep_syncing(self) -> None:
        while not self._ending.wait(_SYNC_EVERY_SECONDS):
            if self._fleet.is_held:
                self._sync(self._sync_bystanders)
            elif self._fleet.running:
                self.sync()
            elif self.sync_failure is None:  # the supervisor syncs once the last engine has ended
                self.synced_at = time.monotonic()


def _sync_wals(directory: Path) -> None:
    for wal in list_wals(directory).values():
        with suppress(FileNotFoundError):  # flushed meanwhile
            durable.sync(wal)
    durable.sync(directory)
