"""The strings and fields that were last written by an increment, and so hold a plain number."""

_MOST_ENTRIES = 20_000
_LONGEST_BYTES = 200


class Counters:
    def __init__(self) -> None:
        self.by_key: dict[bytes, set[bytes | None]] = {}  # None stands for a string
        self._entries = 0

    def has(self, key: bytes, field: bytes | None) -> bool:
        return field in self.by_key.get(key, ())

    def add(self, key: bytes, field: bytes | None) -> None:
        if len(key) + len(field or b"") > _LONGEST_BYTES:
            return
        if self._entries >= _MOST_ENTRIES:
            self.by_key.clear()
            self._entries = 0
        self.by_key.setdefault(key, set()).add(field)
        self._entries += 1
