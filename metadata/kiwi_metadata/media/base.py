"""What the chain needs from a medium: under each name, numbered runs of bytes called segments."""

import re
from abc import ABC, abstractmethod

from ..errors import LockedError


class Segments(ABC):
    """One user's handle on one name. Failures are `OSError`s."""

    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self.label = f"{name!r} at {url}"
        self._pattern = re.compile(rf"{re.escape(name)}\.([0-9a-f]{{16}})\.chain")

    @abstractmethod
    def lock(self) -> None:
        """Makes this the only writer until `close`, or raises `LockedError`."""

    @abstractmethod
    def close(self, *, remove_lock: bool = False) -> None: ...

    @abstractmethod
    def sizes(self) -> dict[int, int]:
        """Each segment's length, by its number."""

    @abstractmethod
    def read(self, number: int, offset: int, length: int) -> bytes:
        """Gives fewer bytes where the segment ends sooner, and none if it is missing."""

    @abstractmethod
    def create(self, number: int, data: bytes) -> None:
        """Durable on return. The segment appears whole or not at all."""

    @abstractmethod
    def append(self, number: int, offset: int, data: bytes) -> None:
        """Durable on return. `offset` is the segment's length."""

    @abstractmethod
    def truncate(self, number: int, length: int) -> None:
        """Durable after `flush`."""

    @abstractmethod
    def delete(self, number: int) -> None:
        """Durable after `flush`."""

    @abstractmethod
    def flush(self, number: int | None = None) -> None:
        """Makes the set of segments durable, and the bytes of the one given."""

    def _file_name(self, number: int) -> str:
        return f"{self.name}.{number:016x}.chain"

    def _number(self, file_name: str) -> int | None:
        match = self._pattern.fullmatch(file_name)
        return int(match[1], 16) if match else None

    def _locked(self) -> LockedError:
        return LockedError(
            f"Another writer has {self.label}. Stop it first, or open the value read-only."
        )


class Medium(ABC):
    """Making one does no I/O."""

    sector_size = 512
    # A segment this long takes no more records. With 0, `append` is never called.
    segment_size = 4 << 20

    @abstractmethod
    def segments(self, name: str) -> Segments: ...
