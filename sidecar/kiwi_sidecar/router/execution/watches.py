"""The keys that clients WATCH, and whether any has changed since."""

import math
from collections.abc import Iterable
from time import monotonic

_BYTES_PER_KEY = 400  # its entries here and in the watch


class Watch:
    """Of one client."""

    def __init__(self) -> None:
        self.keys: set[bytes] = set()
        self.size = 0
        self.has_stored_key = False
        self.is_touched = False
        self.first_expiry = math.inf

    @property
    def is_broken(self) -> bool:
        return self.is_touched or monotonic() >= self.first_expiry


class Watches:
    def __init__(self) -> None:
        self.by_key: dict[bytes, set[Watch]] = {}

    def add(self, watch: Watch, key: bytes) -> None:
        if key not in watch.keys:
            watch.keys.add(key)
            watch.size += len(key) + _BYTES_PER_KEY
            self.by_key.setdefault(key, set()).add(watch)

    def remove(self, watch: Watch) -> None:
        for key in watch.keys:
            self.by_key[key].remove(watch)
            if not self.by_key[key]:
                del self.by_key[key]

    def touch(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            for watch in self.by_key.get(key, ()):
                watch.is_touched = True

    def touch_stored(self) -> None:
        """A flush does not change a key that is absent."""
        for watches in self.by_key.values():
            for watch in watches:
                watch.is_touched |= watch.has_stored_key
