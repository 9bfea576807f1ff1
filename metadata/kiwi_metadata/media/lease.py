"""The writer's lock on S3: an object that its holder rewrites, and that expires if it stops."""

import json
import os
import threading
import time
from contextlib import suppress

from ..errors import DamagedError
from .bucket import Bucket, Object


class Lease:
    def __init__(self, bucket: Bucket, key: str, seconds: float) -> None:
        self._bucket = bucket
        self._key = key
        self._seconds = seconds
        self._owner = os.urandom(16).hex()
        self._process = os.getpid()
        self._mutex = threading.Lock()
        self._renewed_at: float | None = None
        self._released = threading.Event()

    def acquire(self) -> bool:
        found = self._bucket.get(self._key)
        # Both of the server's times are rounded to a second.
        if found and found.age_seconds <= self._terms(found)[1] + 1:
            return False
        if not self._write(found):
            return False
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def is_held(self) -> bool:
        """If so, at least two thirds of the term remain."""
        if os.getpid() != self._process:
            return False
        with self._mutex:
            if self._renewed_at is None:
                return False
            if _now() - self._renewed_at < self._seconds / 3:
                return True
            found = self._bucket.get(self._key)
            if found and self._terms(found)[0] == self._owner:
                return self._write(found)
            self._renewed_at = None
            return False

    def release(self) -> None:
        self._released.set()
        if self.is_held():
            with self._mutex:
                self._renewed_at = None
                self._bucket.delete(self._key)

    def _keep(self) -> None:
        while not self._released.wait(self._seconds / 6):
            with suppress(OSError):  # The next write reports it, if it lasts.
                self.is_held()

    def _write(self, replacing: Object | None) -> bool:
        started = _now()
        # The nonce changes the ETag, so that a takeover cannot overwrite a renewal.
        fields = {"owner": self._owner, "seconds": self._seconds, "nonce": os.urandom(8).hex()}
        content = json.dumps(fields).encode()
        try:
            self._bucket.put(self._key, content, replacing=replacing)
        except (FileExistsError, FileNotFoundError):
            # A retried request can collide with its own first attempt.
            found = self._bucket.get(self._key)
            if not found or found.content != content:
                return False
        self._renewed_at = started
        return True

    def _terms(self, lock: Object) -> tuple[str, float]:
        try:
            fields = json.loads(lock.content)
            return fields["owner"], float(fields["seconds"])
        except (KeyError, TypeError, ValueError):
            raise DamagedError(
                f"The object {self._key} is not a lease. Delete it if no writer is running."
            ) from None


def _now() -> float:
    # Unlike time.monotonic, this runs on while the machine is suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)
