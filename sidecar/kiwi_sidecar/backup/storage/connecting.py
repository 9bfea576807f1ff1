"""From a URL to its objects."""

import os
from pathlib import Path

from kiwi_model.backup.credentials import Credentials
from kiwi_model.backup.location import Location
from kiwi_sidecar.backup.storage import Objects
from kiwi_sidecar.backup.storage.local import LocalObjects

TIMEOUT_SECONDS = 30


def connect(url: str, credentials: Path | None = None, timeout: float = TIMEOUT_SECONDS) -> Objects:
    """`timeout` is how long a server may be silent, and for how long a request is repeated."""
    location = Location.parse(url)
    if location.scheme == "local":
        return LocalObjects(location)

    from kiwi_sidecar.backup.storage.s3 import S3Objects

    given = Credentials.read(credentials) if credentials else Credentials.from_variables(os.environ)
    return S3Objects(location, given, timeout)
