"""Segments that last as long as the process. Equal URLs name the same ones."""

import threading

from .base import Medium, Segments

_CONTENTS: dict[tuple[str, str], dict[int, bytearray]] = {}
_WRITERS: dict[tuple[str, str], "MemorySegments"] = {}
_MUTEX = threading.Lock()


class MemorySegments(Segments):
    def __init__(self, url: str, name: str) -> None:
        super().__init__(url, name)
        self._key = (url, name)

    def lock(self) -> None:
        with _MUTEX:
            if _WRITERS.setdefault(self._key, self) is not self:
                raise self._locked()
            _CONTENTS.setdefault(self._key, {})

    def close(self, *, remove_lock: bool = False) -> None:
        with _MUTEX:
            if _WRITERS.get(self._key) is self:
                del _WRITERS[self._key]
                if not _CONTENTS[self._key]:
                    del _CONTENTS[self._key]

    def sizes(self) -> dict[int, int]:
        with _MUTEX:
            return {number: len(data) for number, data in _CONTENTS.get(self._key, {}).items()}

    def read(self, number: int, offset: int, length: int) -> bytes:
        with _MUTEX:
            return bytes(_CONTENTS.get(self._key, {}).get(number, b"")[offset : offset + length])

    def create(self, number: int, data: bytes) -> None:
        with _MUTEX:
            _CONTENTS[self._key][number] = bytearray(data)

    def append(self, number: int, offset: int, data: bytes) -> None:
        with _MUTEX:
            _CONTENTS[self._key][number][offset:] = data

    def truncate(self, number: int, length: int) -> None:
        self.append(number, length, b"")

    def delete(self, number: int) -> None:
        with _MUTEX:
            del _CONTENTS[self._key][number]

    def flush(self, number: int | None = None) -> None:
        """Memory is as durable as it will get."""


class MemoryMedium(Medium):
    def __init__(self, label: str) -> None:
        self._url = f"memory:{label}"

    def segments(self, name: str) -> Segments:
        return MemorySegments(self._url, name)
