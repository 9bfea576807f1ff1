"""Where chains are kept."""

import re
from pathlib import Path

from ..errors import UsageError
from .base import Medium, Segments
from .bucket import s3_pages
from .local import LocalMedium
from .memory import MemoryMedium
from .s3 import S3Medium

__all__ = ["Medium", "S3Medium", "Segments", "medium_at", "s3_pages"]

_BUCKET_AND_PREFIX = re.compile(r"//([\w.-]+)(/.*)?")


def medium_at(location: str | Path | Medium) -> Medium:
    """What follows the scheme is taken as it is written, with no percent-decoding."""
    if isinstance(location, Medium):
        return location
    if isinstance(location, Path):
        return LocalMedium(location.absolute())
    if location != location.strip():
        raise UsageError("A medium's URL starts or ends with white space. Remove it.")
    scheme, colon, rest = location.partition(":")
    match scheme.lower():
        case "memory" if colon:
            return MemoryMedium(rest)
        case "local" if rest.startswith("///"):
            return LocalMedium(Path(rest[2:]))
        case "s3" if match := _BUCKET_AND_PREFIX.fullmatch(rest):
            return S3Medium(match[1], match[2] or "")
    # The URL is not quoted, because a wrong one may hold credentials.
    raise UsageError("A medium is memory:, local:///absolute/path or s3://bucket/prefix.")
