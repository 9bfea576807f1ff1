"""Keeps pruning apart from backups and restores, with no conditional request.

Each stores a lock and then lists the others, so of any two at least one sees the other. Pruning
gives way to any lock; the rest wait for a pruning that was there first. A lock is an empty object
that its holder stores again and again, each time under a new name, since a bucket may forbid
overwrites. It ends when that stops, or at once if the holder was a process of this machine and is
gone. The stored format and the messages call a lock a claim.
"""

import os
import re
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.backup.archive import Archive
from kiwi_sidecar.backup.stored import digest_of
from kiwi_sidecar.failpoints import failpoint

EXPIRY_SECONDS = 300
_RENEWAL_SECONDS = 20
_FRESH_SECONDS = 100  # leaves the rest of its life for a request that is under way
_LONGEST_WAIT_SECONDS = 1800
_POLL_SECONDS = 1
_PRUNING = "prune"
_NAME = re.compile(r"([a-z]+)-([0-9a-f]{16})-([0-9]{1,9})-[0-9a-f]{8}")


class Lock:
    def __init__(self, archive: Archive, purpose: str) -> None:
        self._archive = archive
        self._holder = f"{purpose}-{_machine()}-{os.getpid()}"
        self._names: set[str] = set()  # also those whose request failed, and may have arrived
        self._stored: deque[str] = deque()  # oldest first
        self._renewed_at = _now()
        self._has_lapsed = False
        self._leaving = threading.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        self.renew()
        keeper = threading.Thread(target=self._keep, name="lock", daemon=True)
        keeper.start()
        is_reachable = True
        try:
            yield
        except Refusal as refusal:
            is_reachable = refusal.reason != BackupReason.LOCATION_FAILED
            raise
        finally:
            self._leaving.set()
            if is_reachable:  # or this would wait as long again
                keeper.join()
                with suppress(Refusal):  # it ends by itself
                    self._withdraw(all_but=0)
                    self._archive.objects.flush(self._archive.locks_folder)

    def renew(self) -> None:
        began, name = _now(), f"{self._holder}-{secrets.token_hex(4)}"
        self._names.add(name)
        self._archive.objects.put(f"{self._archive.locks_folder}/{name}", b"")
        self._stored.append(name)
        self._has_lapsed |= self.has_lapsed
        self._renewed_at = began

    @property
    def has_lapsed(self) -> bool:
        """Whether others may at some time have taken it for ended."""
        return self._has_lapsed or _now() - self._renewed_at > _FRESH_SECONDS

    def require_unbroken(self) -> None:
        if self.has_lapsed:
            raise _busy(self._archive, "that its own claim could not be renewed in time")

    def await_pruning(self) -> None:
        deadline = _now() + _LONGEST_WAIT_SECONDS
        while _PRUNING in self.others().values():
            if _now() > deadline:
                raise _busy(self._archive, f"a pruning that went on for {_LONGEST_WAIT_SECONDS} s")
            time.sleep(_POLL_SECONDS)

    def others(self) -> dict[str, str]:
        """The purpose of each other lock, by name. Those that have ended are removed."""
        objects, folder = self._archive.objects, self._archive.locks_folder
        times = {one.name: one.modified_at for one in objects.listing(folder)}
        # No clock of ours is compared with the server's.
        now = max(times.pop(name, 0.0) for name in list(self._names))
        others, ended = {}, []
        for name, modified_at in times.items():
            if match := _NAME.fullmatch(name):
                is_dead = match[2] == _machine() and not psutil.pid_exists(int(match[3]))
                if is_dead or now - modified_at > EXPIRY_SECONDS:
                    ended.append(name)
                else:
                    others[name] = match[1]
        with suppress(Refusal):
            for name in ended:
                objects.delete(f"{folder}/{name}")
        return others

    def _keep(self) -> None:
        while not self._leaving.wait(_RENEWAL_SECONDS):
            with suppress(Refusal):  # `require_unbroken` tells
                self.renew()
                # A listing that is under way may miss the new name, but not the one before too.
                self._withdraw(all_but=2)

    def _withdraw(self, *, all_but: int) -> None:
        while len(self._stored) > all_but:
            self._archive.objects.delete(f"{self._archive.locks_folder}/{self._stored[0]}")
            self._stored.popleft()


@contextmanager
def for_backup(archive: Archive) -> Iterator[Lock]:
    lock = Lock(archive, "backup")
    with lock.held():
        failpoint("backup-claimed")
        lock.await_pruning()
        yield lock


@contextmanager
def for_reading(archive: Archive) -> Iterator[None]:
    """Whoever may not write goes without. A pruning can then fail the reading, but not spoil it."""
    lock, is_held = Lock(archive, "read"), False
    try:
        with lock.held():
            is_held = True
            failpoint("restore-claimed")
            lock.await_pruning()
            yield
            return
    except Refusal:
        if is_held:
            raise
    yield


@contextmanager
def for_pruning(archive: Archive) -> Iterator[Lock]:
    lock = Lock(archive, _PRUNING)
    with lock.held():
        failpoint("prune-claimed")
        if others := lock.others():
            raise _busy(archive, f"the claim {min(others)}")
        yield lock


def _busy(archive: Archive, found: str) -> Refusal:
    return Refusal(
        BackupReason.LOCATION_BUSY,
        expected=f"nothing else to be using {archive.url_of(archive.store_id)}",
        found=found,
        next_step="Try again when that has ended. The next backup prunes what this one left. "
        f"A killed process's claim ends within {EXPIRY_SECONDS // 60} minutes.",
    )


def _machine() -> str:
    """The same only where a process ID means the same process."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    namespace = Path("/proc/self/ns/pid").readlink()
    return digest_of(f"{boot} {namespace} {socket.gethostname()}".encode())[:16]


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # runs on while the machine is suspended
