"""The URL under which backups are kept."""

import re
from typing import Literal, Self

from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Frozen

MAX_URL_LENGTH = 512
URL_PATTERN = r"^(s3://[A-Za-z0-9][A-Za-z0-9._-]*(/[^?#]*)?|local:///[^?#]+)$"


class Location(Frozen):
    scheme: Literal["s3", "local"]
    bucket: str  # empty for a directory
    path: str  # with no slash at either end

    @classmethod
    def parse(cls, url: str) -> Self:
        """The path is taken as written, as the AWS command line takes it: `%20` is no space."""
        if len(url) > MAX_URL_LENGTH:
            raise _invalid(f"a URL of more than {MAX_URL_LENGTH} characters")
        url = url.strip()
        if not url.isprintable():
            raise _invalid("a control character")
        scheme, separator, rest = url.partition("://")
        bucket, _, path = rest.partition("/")
        parts = [part for part in path.split("/") if part]
        if not separator or scheme.lower() not in ("s3", "local"):
            raise _invalid("another scheme" if separator else "no scheme")
        if re.search(r"[?#]", rest) or re.search(r"[@:]", bucket):
            raise _invalid("a user, a port, a query or a fragment")
        if {".", ".."} & set(parts):
            raise _invalid("`.` or `..` in the path")
        if scheme.lower() == "local":
            if bucket or not parts:
                raise _invalid("a relative path" if bucket else "no directory")
            return cls(scheme="local", bucket="", path="/".join(parts))
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}", bucket):
            raise _invalid("no name that a bucket can have")
        return cls(scheme="s3", bucket=bucket, path="/".join(parts))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.path}".rstrip("/")


def _invalid(found: str) -> Refusal:
    """The URL is never quoted, since it may hold a password."""
    return Refusal(
        BackupReason.URL_INVALID,
        expected="a URL like s3://BUCKET/PREFIX or local:///ABSOLUTE/DIRECTORY",
        found=found,
        next_step="Correct the URL. An S3 endpoint, region and keys go in the credentials.",
    )
