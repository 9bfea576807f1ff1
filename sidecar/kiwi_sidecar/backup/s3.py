"""Objects in an S3 bucket. Only the plainest requests are used, which every server has."""

import base64
import hashlib
import os
import textwrap
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import boto3
import tenacity
from botocore import exceptions
from botocore.config import Config

from kiwi_sidecar.backup import errors
from kiwi_sidecar.backup.objects import CHUNK_BYTES, Listed, Outcome
from kiwi_sidecar.backup.tasks import THREADS
from kiwi_sidecar.backup_models.credentials import Credentials
from kiwi_sidecar.backup_models.location import Location
from kiwi_sidecar.backup_models.reasons import BackupReason
from kiwi_sidecar.metadata.media.bucket import pages
from kiwi_sidecar.refusal import Refusal

_ATTEMPTS = 5
_DENIALS = ("ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed")  # of status 400
_NO_IDENTITY = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
)


class _SpoiledError(exceptions.BotoCoreError):
    """A fault on the way, for which botocore does not repeat a request."""

    fmt = "The transfer was spoiled: {cause}"


_again_if_spoiled = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(_SpoiledError),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=tenacity.wait_random_exponential(0.1),
    reraise=True,
)


class S3Objects:
    def __init__(self, location: Location, credentials: Credentials, timeout: float) -> None:
        self.location = location
        self._prefix = f"{location.path}/" if location.path else ""
        s3: Any = {"payload_signing_enabled": False}  # it would hash each piece once more
        if credentials.addressing_style:
            s3["addressing_style"] = credentials.addressing_style.lower()
        retries: Any = {"mode": "standard"}
        if "AWS_MAX_ATTEMPTS" not in os.environ:
            retries["total_max_attempts"] = _ATTEMPTS
        config = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            retries=retries,
            max_pool_connections=THREADS + 2,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3=s3,
        )
        with self._refusing():
            self._client = boto3.Session().client(
                "s3",
                aws_access_key_id=credentials.access_key_id,
                aws_secret_access_key=credentials.secret_access_key,
                aws_session_token=credentials.session_token,
                endpoint_url=credentials.endpoint_url,
                region_name=credentials.region or os.environ.get("AWS_REGION") or None,
                verify=self._as_file(credentials.ca_bundle) if credentials.ca_bundle else None,
                config=config,
            )

    def folders(self) -> list[str]:
        with self._refusing():
            folders = (
                one for page in self._pages(self._prefix) for one in page.get("CommonPrefixes", ())
            )
            return [one["Prefix"].removeprefix(self._prefix).rstrip("/") for one in folders]

    def listing(self, folder: str) -> Iterator[Listed]:
        prefix = f"{self._prefix}{folder}/"
        with self._refusing():
            for page in self._pages(prefix):
                for one in page.get("Contents", ()):
                    if name := one["Key"].removeprefix(prefix):
                        yield Listed(name, one["Size"], one["LastModified"].timestamp())

    def read(self, key: str, consume: Callable[[Iterator[bytes]], Outcome]) -> Outcome | None:
        with self._refusing():
            try:
                outcome: Outcome = _again_if_spoiled.copy()(self._read, self._prefix + key, consume)
            except self._client.exceptions.NoSuchKey:
                return None
        return outcome

    def put(self, key: str, content: bytes) -> None:
        with self._refusing():
            _again_if_spoiled.copy()(self._write, self._prefix + key, content)

    def delete(self, key: str) -> None:
        with self._refusing():
            self._client.delete_object(Bucket=self.location.bucket, Key=self._prefix + key)

    def flush(self, folder: str) -> None:
        """S3 replies only once a change is durable."""

    def _pages(self, prefix: str) -> Iterator[Any]:
        return pages(self._client, Bucket=self.location.bucket, Prefix=prefix, Delimiter="/")

    def _write(self, key: str, content: bytes) -> None:
        """A bucket with Object Lock demands the checksum. Some servers ignore it, so where no TLS
        guards the bytes, the ETag must show what arrived."""
        md5 = hashlib.md5(content, usedforsecurity=False)
        checksum = base64.b64encode(md5.digest()).decode()
        try:
            reply = self._client.put_object(
                Bucket=self.location.bucket, Key=key, Body=content, ContentMD5=checksum
            )
        except exceptions.ClientError as error:
            if error.response.get("Error", {}).get("Code") == "BadDigest":
                raise _SpoiledError(cause=f"the server got other bytes for {key}") from error
            raise
        if self._client.meta.endpoint_url.lower().startswith("https:"):
            return
        tag = reply.get("ETag", "").strip('"').lower()
        is_md5 = len(tag) == 32 and reply.get("ServerSideEncryption", "AES256") == "AES256"
        if is_md5 and tag != md5.hexdigest():
            self._client.delete_object(Bucket=self.location.bucket, Key=key)
            raise _SpoiledError(cause=f"the server stored other bytes as {key}")

    def _read(self, key: str, consume: Callable[[Iterator[bytes]], Outcome]) -> Outcome:
        reply = self._client.get_object(Bucket=self.location.bucket, Key=key)
        with closing(reply["Body"]) as body:
            try:
                return consume(body.iter_chunks(CHUNK_BYTES))
            except exceptions.BotoCoreError as error:
                raise _SpoiledError(cause=error) from error

    def _as_file(self, text: str) -> str:
        descriptor = os.memfd_create("certificates")
        weakref.finalize(self, os.close, descriptor)
        os.write(descriptor, text.encode())
        return f"/proc/self/fd/{descriptor}"

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal_for(error) from None
        except _NO_IDENTITY as error:
            raise self._denied(_brief(error)) from None
        except (exceptions.BotoCoreError, ValueError) as error:  # the latter for an endpoint
            raise errors.location_failed(str(self.location), _brief(error)) from None

    def _refusal_for(self, error: exceptions.ClientError) -> Refusal:
        code = error.response.get("Error", {}).get("Code")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status in (401, 403) or code in _DENIALS:
            return self._denied(_brief(error))
        if code == "NoSuchBucket":
            return Refusal(
                BackupReason.LOCATION_MISSING,
                expected=f"the bucket {self.location.bucket}",
                found="that the server has none of that name",
                next_step="Create it, or correct the URL or the endpoint.",
            )
        return errors.location_failed(str(self.location), _brief(error))

    def _denied(self, found: str) -> Refusal:
        return Refusal(
            BackupReason.ACCESS_DENIED,
            expected=f"credentials that {self.location} accepts",
            found=found,
            next_step="Check the keys, the endpoint, the region and the bucket's policy.",
        )


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error), 400).rstrip(".")
