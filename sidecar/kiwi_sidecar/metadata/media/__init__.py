"""Where chains are kept."""

from pathlib import Path

from ..errors import UsageError
from .base import Medium, Segments
from .local import LocalMedium
from .memory import MemoryMedium

__all__ = ["Medium", "Segments", "medium_at"]


def medium_at(location: str | Path | Medium) -> Medium:
    """What follows the scheme is taken as it is written, with no percent-decoding."""
    if isinstance(location, Medium):
        return location
    if isinstance(location, Path):
        return LocalMedium(location.absolute())
    scheme, colon, rest = location.partition(":")
    match scheme.lower():
        case "memory" if colon:
            return MemoryMedium(rest)
        case "local" if rest.startswith("///"):
            return LocalMedium(Path(rest[2:]))
    raise UsageError(
        f"{location!r} names no medium. Use memory:, local:///absolute/path or s3://bucket/prefix."
    )
