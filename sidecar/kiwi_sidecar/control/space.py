"""Keeps the engines' reserve of disk space, and says when they cannot write.

When the volume is full a part of the reserve is given up, and the router admits only reads and
deletions, so that the room stays for those.
"""

import errno
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding
from kiwi_model.state import Phase, StoreState
from kiwi_sidecar.formats.info_log import WriteWatch
from kiwi_sidecar.paths import is_directory
from kiwi_sidecar.processes.launcher import Launch
from kiwi_sidecar.processes.plan import roots_of
from kiwi_sidecar.processes.serving import ServingProcesses
from kiwi_sidecar.volume import layout
from kiwi_sidecar.volume.errors import some_of
from kiwi_sidecar.volume.reserve import Needs, Reserve, preallocated_bytes

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25
_PROBE_SECONDS = 1
_KIWI_MEMTABLE_BYTES = 64 << 20
_NEEDS_ITS_SPACE = (Phase.COPYING, Phase.CATCHING_UP, Phase.SWITCHING)
# Shares of the volume. They differ, so that a compaction does not turn the warning off and on.
_NEARLY_FULL_BELOW, _ROOMY_ABOVE = 0.10, 0.15
_MEND = "Mend the disk, its mount or its quota, and then restart the store."
_NEARLY_FULL = Finding(
    reason=ServiceReason.DISK_NEARLY_FULL,
    expected=f"{_ROOMY_ABOVE:.0%} of the volume to be free",
    found=f"that its free space has fallen below {_NEARLY_FULL_BELOW:.0%}",
    next_step="Grow the volume (`spec.storage.size`), or delete keys, before writes are refused.",
)


class SpaceKeeper:
    def __init__(
        self,
        volume: Path,
        processes: ServingProcesses,
        read_state: Callable[[], StoreState | None],
        closing: threading.Event,
    ) -> None:
        self.reserve = Reserve(volume)
        self.is_full = False  # this and `warnings` are for any thread
        self._warnings: tuple[Finding, ...] = ()
        self._unwritable: Finding | None = None
        self._volume, self._processes, self._read_state = volume, processes, read_state
        self._closing = closing
        self._watches: dict[tuple[Launch, int], WriteWatch] = {}

    @property
    def warnings(self) -> tuple[Finding, ...]:
        found, unwritable = self._warnings, self._unwritable
        if unwritable and all(one.reason != unwritable.reason for one in found):
            return (*found, unwritable)
        return found

    def run(self) -> None:
        probe_at = 0.0
        while not self._closing.wait(_LOOK_SECONDS):
            with suppress(OSError):  # the gate and the syncer report a volume that has failed
                self._look()
            if time.monotonic() >= probe_at:
                probe_at = time.monotonic() + _PROBE_SECONDS
                found = self._probe() if self._processes.running else None
                if found and found != self._unwritable:
                    log.warning("%s", found)
                self._unwritable = found

    def _probe(self) -> Finding | None:
        """RocksDB cannot log that its volume takes no writes, since its log is on that volume.

        The file is new each time, so that a quota counts it, and has no name for a copy to find.
        """
        work = self._volume / layout.WORK
        try:
            directory = work if is_directory(work) else self._volume
            with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
                file.write(b"0")
        except OSError as error:
            if not (error.errno == errno.ENOSPC and self.is_full):  # `DiskFull` says that
                return Finding(
                    reason=ServiceReason.WRITES_FAILING,
                    expected=f"{self._volume} to take writes",
                    found=f"that a test write failed: {error.strerror}",
                    next_step=_MEND,
                )
        return None

    def _look(self) -> None:
        state, running = self._read_state(), self._processes.running
        if state is None or not running:
            self._warnings = ()
            return
        settings = next(iter(running.values())).settings
        memtable = int(settings.get("rocksdb-write-buffer-size", _KIWI_MEMTABLE_BYTES))
        paths = [record.path for record in state.layout.instances]
        needs = Needs(len(paths), memtable, preallocated_bytes(self._volume, paths))
        self.reserve.shrink_to(needs.reserve_bytes(shutil.disk_usage(self._volume).total))
        failures = self._failures(state)
        lacks_space = any(os.strerror(errno.ENOSPC) in cause for cause in failures.values())
        capacity, used, free = shutil.disk_usage(self._volume)
        reserve, margin = self.reserve, needs.margin_bytes(capacity)
        if self.is_full or reserve.is_given_up:
            self.is_full = lacks_space or self._room() < needs.recovery_bytes(capacity)
        else:
            self.is_full = lacks_space or free < margin
        warnings = []
        if self.is_full:
            reserve.give_up()
            shortfall = needs.shortfall_bytes(capacity, self._room())
            warnings.append(_disk_full(shortfall))
        elif free < (used + free) * (
            _ROOMY_ABOVE if _NEARLY_FULL in self._warnings else _NEARLY_FULL_BELOW
        ):
            warnings.append(_NEARLY_FULL)
        if failures:
            warnings.append(_writes_failing(failures, shortfall if lacks_space else None))
        for warning in set(warnings) - set(self._warnings):
            log.warning("%s", warning)
        self._warnings = tuple(warnings)
        if self._processes.engines_serve and not lacks_space:
            # A reshard was planned with the space that was free, and gives up before that is gone.
            size = 0 if state.phase in _NEEDS_ITS_SPACE else needs.reserve_bytes(capacity)
            reserve.grow_towards(size, leaving=2 * margin, is_full=self.is_full)

    def _room(self) -> int:
        return shutil.disk_usage(self._volume).free + self.reserve.start_bytes

    def _failures(self, state: StoreState) -> dict[int, str]:
        """By instance. Until an engine has answered, the log may be that of its predecessor."""
        watches, failures = {}, {}
        for root, numbers in roots_of(self._volume, state.layout).items():
            engine = self._processes.engines.get(root)
            if engine and (launch := engine.launch) and engine.probe:
                for number in numbers:
                    directory = self._volume / state.layout.instances[number].path
                    watch = self._watches.get((launch, number)) or WriteWatch(directory)
                    watches[launch, number] = watch
                    with suppress(FileNotFoundError):  # a WAL that was flushed, or a switch
                        if cause := watch.failure():
                            failures[number] = cause
        self._watches = watches
        return failures


def _growth(shortfall: int) -> str:
    return f"Grow the volume (`spec.storage.size`), or free space on it, by {shortfall >> 20:,} MiB"


def _disk_full(shortfall: int) -> Finding:
    return Finding(
        reason=ServiceReason.DISK_FULL,
        expected="room on the volume for new data, beside the store's reserve",
        found="none, so only reads and deletions are accepted",
        next_step=f"{_growth(shortfall)} or more. Writes then resume by themselves.",
    )


def _writes_failing(failures: dict[int, str], shortfall: int | None) -> Finding:
    return Finding(
        reason=ServiceReason.WRITES_FAILING,
        expected="every instance to take writes",
        found=f"that RocksDB has stopped them in instance {some_of(map(str, failures))}, "
        f"saying: {failures[min(failures)]}",
        next_step=f"{_growth(shortfall)} or more." if shortfall else _MEND,
    )
