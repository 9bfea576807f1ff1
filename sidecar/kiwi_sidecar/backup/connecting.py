"""From a URL to its objects."""

import os
from pathlib import Path

from kiwi_sidecar.backup.local import LocalObjects
from kiwi_sidecar.backup.objects import Objects
from kiwi_sidecar.backup_models.credentials import Credentials
from kiwi_sidecar.backup_models.location import Location

TIMEOUT_SECONDS = 30


def connect(url: str, credentials: Path | None = None, timeout: float = TIMEOUT_SECONDS) -> Objects:
    """`timeout` is how long a server may be silent, and for how long a request is repeated."""
    location = Location.parse(url)
    if location.scheme == "local":
        return LocalObjects(location)

    from kiwi_sidecar.backup.s3 import S3Objects  # boto3 is slow to load

    given = Credentials.read(credentials) if credentials else Credentials.from_variables(os.environ)
    return S3Objects(location, given, timeout)
