"""Named objects under a URL. Every failure is a `Refusal`."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from kiwi_sidecar.backup_models.location import Location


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

    def get(self, key: str, most_bytes: int) -> bytes | None:
        """None if there is no such object. Of a longer one, one byte more than `most_bytes`."""

    def put(self, key: str, content: bytes) -> None:
        """Whole or not at all. It replaces any object of that name."""

    def delete(self, key: str) -> None: ...

    def flush(self, folder: str) -> None:
        """Makes the puts and deletes in a folder survive a power cut."""
