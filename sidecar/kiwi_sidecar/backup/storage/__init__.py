"""Named objects under a URL. Every failure is a `Refusal`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from kiwi_model.backup.location import Location
from kiwi_model.refusal import Finding

CHUNK_BYTES = 512 << 10  # stays in the CPU's cache from its arrival to its checksum and its file

Outcome = TypeVar("Outcome")


class Listed(NamedTuple):
    name: str  # within its folder
    size: int
    modified_at: float  # by the clock of whoever keeps it


class Objects(Protocol):
    """A listing shows every change that had returned before it began."""

    location: Location

    def folders(self) -> list[str]:
        """Those at the top."""

    def listing(self, folder: str) -> Iterator[Listed]: ...

    def read(self, key: str, consume: Callable[[Iterator[bytes]], Outcome]) -> Outcome | None:
        """None if there is no such object. If the way breaks, `consume` is called anew."""

    def put(self, key: str, content: bytes) -> None:
        """Whole or not at all. It replaces any object of that name that has other content."""

    def delete(self, key: str) -> None: ...

    def flush(self, folder: str) -> None:
        """Makes the puts and deletes in a folder survive a power cut."""

    def space_warning(self) -> Finding | None:
        """A warning, if the deletes so far have shown that they free no space."""
