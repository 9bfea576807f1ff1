"""Syncs the WALs of every running engine each second, which bounds what a power cut can take.

It goes by the processes that run, and by nothing else: not by the gate, a probe, a reshard or
whether the store is open. Only recording how far the instances reach needs the open store.
"""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.failures import as_refusals
from kiwi_sidecar.files.wal_follower import SyncFailed, WalFollower
from kiwi_sidecar.processes import instruments
from kiwi_sidecar.processes.serving import ServingProcesses
from kiwi_sidecar.volume.failed_syncs import forget_past_failures
from kiwi_sidecar.volume.records import Recorder
from kiwi_sidecar.volume.store import Store
from kiwi_sidecar.volume.wal_checksums import RunningChecksums

log = logging.getLogger(__name__)

_SYNC_EVERY_SECONDS = 1
_CHECKSUM_SECONDS = 0.25  # in one pass, so that a backlog delays no sync


class Syncer:
    def __init__(self, volume: Path, processes: ServingProcesses) -> None:
        self.failure: Finding | None = None
        self._volume, self._processes = volume, processes
        self._synced_at = time.monotonic()  # when the last pass that synced everything began
        self._followed: dict[Path, WalFollower] = {}
        self._checksums = RunningChecksums(volume)
        self._recorder: Recorder | None = None
        self._passing = threading.Lock()

    def start(self) -> None:
        """It ends with the process, since engines run for as long as a shutdown takes."""
        threading.Thread(target=self._keep_syncing, name="syncer", daemon=True).start()

    @property
    def age_seconds(self) -> float | None:
        """Of the oldest write that a power cut could take. None if there can be none."""
        is_at_stake = self._followed or self._processes.running
        return time.monotonic() - self._synced_at if is_at_stake else None

    @contextmanager
    def recording_in(self, store: Store) -> Iterator[None]:
        self._recorder = Recorder(store)
        try:
            yield
        finally:
            with self._passing:
                self._recorder = None

    def sync_after_stop(self) -> None:
        """Also takes in an engine that started and ended between two passes."""
        self._pass(self._recorder.directories if self._recorder else (), is_final=True)

    def _keep_syncing(self) -> None:
        while True:
            began = time.monotonic()
            try:
                self._pass((), is_final=False)
            except Exception:  # nothing else would take this thread's place
                log.exception("Could not sync the WALs")
            time.sleep(max(0, began + _SYNC_EVERY_SECONDS - time.monotonic()))

    def _pass(self, others: Iterable[Path], *, is_final: bool) -> None:
        with self._passing:
            began = time.monotonic()
            running = {
                root / str(index)
                for root, config in self._processes.running.items()
                for index in range(config.db_instance_num)
            }
            for directory in running.union(others) - self._followed.keys():
                self._followed[directory] = WalFollower(self._volume, directory)
            synced, failures = self._sync(began, running)
            # A switch has clients waiting, and its commit records all that matters.
            if synced and not self._processes.is_switching:
                failures += self._record(synced)
                self._extend_checksums(synced, save_at_once=is_final or not running)
            failure = next(iter(failures), None)
            if failure and failure != self.failure:
                log.warning("%s", Refusal.of(failure))
            self.failure = failure

    def _sync(
        self, began: float, running: set[Path]
    ) -> tuple[dict[Path, dict[Path, int]], list[Finding]]:
        """An instance is followed until one sync has worked after its engine's end."""
        synced, failures, is_idle = {}, [], not self._followed
        for directory, wals in list(self._followed.items()):
            try:
                with suppress(FileNotFoundError):  # retired by a reshard
                    synced[directory] = wals.sync()
            except OSError as error:
                failures.append(_finding(error))
                if isinstance(error, SyncFailed):  # perhaps before this process began
                    failed_at = time.monotonic() - (time.time() - error.failed_at)
                    self._synced_at = min(self._synced_at, failed_at)
            else:
                if directory not in running:
                    del self._followed[directory]
        if not is_idle:
            instruments.WAL_SYNCS.observe(time.monotonic() - began)
        if failures:
            instruments.WAL_SYNC_FAILURES.inc()
        else:
            self._synced_at = began
        if synced:
            with suppress(OSError):
                forget_past_failures(self._volume)
        return synced, failures

    def _record(self, synced: dict[Path, dict[Path, int]]) -> list[Finding]:
        try:
            if self._recorder:
                with as_refusals():
                    self._recorder.record(synced)
        except Refusal as refusal:
            return [refusal.finding]
        return []

    def _extend_checksums(self, synced: dict[Path, dict[Path, int]], *, save_at_once: bool) -> None:
        leave_at = time.monotonic() + _CHECKSUM_SECONDS
        self._checksums.extend(
            {wal: size for sizes in synced.values() for wal, size in sizes.items()},
            lambda: time.monotonic() < leave_at and not self._processes.is_switching,
        )
        self._checksums.save(at_once=save_at_once)


def _finding(error: OSError) -> Finding:
    return Finding(
        reason=VolumeReason.WAL_SYNC_FAILED,
        expected="every acknowledged write to reach the disk within a second",
        found=f"that {error}" if isinstance(error, SyncFailed) else str(error),
        next_step="Check the disk and its free space. Then take a backup and restart the store, "
        "which writes the WALs' content anew.",
    )
