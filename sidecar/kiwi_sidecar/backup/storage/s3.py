"""Objects in an S3 bucket. Only the plainest requests are used, which every server has."""

import base64
import ctypes
import hashlib
import os
import textwrap
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import tenacity
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from kiwi_metadata import s3_pages
from kiwi_model.backup.credentials import Credentials
from kiwi_model.backup.location import Location
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.backup.storage import CHUNK_BYTES, Listed, Outcome, errors
from kiwi_sidecar.backup.storage.identity import session_for
from kiwi_sidecar.backup.storage.tasks import THREADS

_MFD_CLOEXEC = 1
_DENIALS = (  # of status 400
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidIdentityToken",
    "InvalidToken",
)
_OVERWRITE_REFUSALS = (403, 409, 412)  # servers differ
_NO_IDENTITY = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
)

_FEWEST_ATTEMPTS = 5
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = (
    "BadDigest",
    "ConditionalRequestConflict",
    "IDPCommunicationError",
    "IncompleteBody",
    "OperationAborted",
    "RequestTimeout",
    "Throttling",
)


class S3Objects:
    def __init__(self, location: Location, credentials: Credentials, timeout: float) -> None:
        self.location = location
        self._prefix = f"{location.path}/" if location.path else ""
        self._condition: dict[str, str] = {}  # that the bucket's policy demands of a write
        self._keeps_versions = False
        s3: Any = {"payload_signing_enabled": False}  # it would hash each piece once more
        if credentials.addressing_style:
            s3["addressing_style"] = credentials.addressing_style.lower()
        config = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},
            max_pool_connections=THREADS + 2,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3=s3,
        )
        with self._refusing():
            self._retrying = _retry_policy(timeout)
            region = credentials.region or os.environ.get("AWS_REGION") or None
            verify = self._as_file(credentials.ca_bundle) if credentials.ca_bundle else None
            self._client = session_for(credentials, config, region, verify).client(
                "s3",
                aws_access_key_id=credentials.access_key_id,
                aws_secret_access_key=credentials.secret_access_key,
                aws_session_token=credentials.session_token,
                endpoint_url=credentials.endpoint_url,
                region_name=region,
                verify=verify,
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
                return self._with_retries(lambda: self._read(self._prefix + key, consume))
            except self._client.exceptions.NoSuchKey:
                return None

    def put(self, key: str, content: bytes) -> None:
        """A bucket may forbid overwrites, and a write whose reply was lost is repeated as one."""
        with self._refusing():
            try:
                self._write_as_allowed(self._prefix + key, content)
            except exceptions.ClientError as error:
                if _status_of(error) not in _OVERWRITE_REFUSALS:
                    raise
                is_there = self.read(key, lambda chunks: b"".join(chunks) == content)
                if is_there is None:
                    raise
                if not is_there:
                    self.delete(key)
                    self._write_as_allowed(self._prefix + key, content)

    def delete(self, key: str) -> None:
        with self._refusing(), suppress(self._client.exceptions.NoSuchKey):
            reply = self._with_retries(
                self._client.delete_object, Bucket=self.location.bucket, Key=self._prefix + key
            )
            self._keeps_versions |= reply.get("DeleteMarker", False)

    def flush(self, folder: str) -> None:
        """S3 replies only once a change is durable."""

    def space_warning(self) -> Finding | None:
        """Old versions are the owner's defence against our deletes, so we never remove one."""
        if not self._keeps_versions:
            return None
        try:
            if any(map(self._expires_versions, self._lifecycle_rules())):
                return None
            found = "no lifecycle rule that expires them"
        except Refusal:
            found = "lifecycle rules that could not be read"
        return Finding(
            reason=BackupReason.BUCKET_VERSIONED,
            expected=f"the removal of a backup to free space at {self.location}",
            found=f"a bucket that keeps deleted objects as old versions, and {found}",
            next_step="Give the prefix a lifecycle rule with NoncurrentVersionExpiration, and "
            "allow s3:GetLifecycleConfiguration so that it can be seen. Until there is such a "
            "rule, retention frees nothing.",
        )

    def _lifecycle_rules(self) -> list[Any]:
        request = self._client.get_bucket_lifecycle_configuration
        with self._refusing():
            try:
                return self._with_retries(request, Bucket=self.location.bucket).get("Rules", [])
            except exceptions.ClientError as error:
                if _code_of(error) != "NoSuchLifecycleConfiguration":
                    raise
        return []

    def _expires_versions(self, rule: Any) -> bool:
        """Of all our objects. A deleted one has one old version, so a rule must keep none."""
        scope = rule.get("Filter", {"Prefix": rule.get("Prefix", "")})
        expiration = rule.get("NoncurrentVersionExpiration", {})
        return (
            rule.get("Status") == "Enabled"
            and "NoncurrentDays" in expiration
            and not expiration.get("NewerNoncurrentVersions")
            and scope.keys() <= {"Prefix"}
            and self._prefix.startswith(scope.get("Prefix", ""))
        )

    def _with_retries(self, request: Callable[..., Outcome], *args: Any, **kwargs: Any) -> Outcome:
        return self._retrying.copy()(request, *args, **kwargs)

    def _pages(self, prefix: str) -> Iterator[Any]:
        request = partial(self._with_retries, self._client.list_objects_v2)
        return s3_pages(request, Bucket=self.location.bucket, Prefix=prefix, Delimiter="/")

    def _write_as_allowed(self, key: str, content: bytes) -> None:
        """On AWS a policy forbids overwrites by denying every write that lacks this condition.
        It is not sent unasked, since some servers refuse it."""
        condition, only_if_new = self._condition, {"IfNoneMatch": "*"}
        try:
            self._with_retries(self._write, key, content, condition)
        except exceptions.ClientError as denial:
            if condition or _status_of(denial) != 403:
                raise
            try:
                self._with_retries(self._write, key, content, only_if_new)
            except exceptions.ClientError as error:
                raise (denial if _status_of(error) in (400, 501) else error) from None
            self._condition = only_if_new

    def _write(self, key: str, content: bytes, condition: Any) -> None:
        """A bucket with Object Lock demands the checksum. Some servers ignore it, so where no TLS
        guards the bytes, the ETag must show what arrived."""
        md5 = hashlib.md5(content, usedforsecurity=False)
        checksum = base64.b64encode(md5.digest()).decode()
        reply = self._client.put_object(
            Bucket=self.location.bucket, Key=key, Body=content, ContentMD5=checksum, **condition
        )
        if self._client.meta.endpoint_url.lower().startswith("https:"):
            return
        tag = reply.get("ETag", "").strip('"').lower()
        is_md5 = len(tag) == 32 and reply.get("ServerSideEncryption", "AES256") == "AES256"
        if is_md5 and tag != md5.hexdigest():
            self.delete(key.removeprefix(self._prefix))
            raise SpoiledError(cause=f"the server stored other bytes as {key}")

    def _read(self, key: str, consume: Callable[[Iterator[bytes]], Outcome]) -> Outcome:
        reply = self._client.get_object(Bucket=self.location.bucket, Key=key)
        with closing(reply["Body"]) as body:
            try:
                return consume(body.iter_chunks(CHUNK_BYTES))
            except exceptions.BotoCoreError as error:
                raise SpoiledError(cause=error) from error

    def _as_file(self, text: str) -> str:
        libc = ctypes.CDLL(None, use_errno=True)  # some builds of Python have no os.memfd_create
        if (descriptor := libc.memfd_create(b"certificates", _MFD_CLOEXEC)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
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
        # A ValueError is for an endpoint, or AWS_MAX_ATTEMPTS.
        except (exceptions.BotoCoreError, ResponseParserError, ValueError) as error:
            raise errors.location_failed(str(self.location), _brief(error)) from None

    def _refusal_for(self, error: exceptions.ClientError) -> Refusal:
        code, status = _code_of(error), _status_of(error)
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
            next_step="Check the keys or the role, the endpoint, the region and the policies.",
        )


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error), 400).rstrip(".")


class SpoiledError(exceptions.BotoCoreError):
    fmt = "The transfer was spoiled: {cause}"


def _retry_policy(seconds: float) -> tenacity.Retrying:
    """botocore's own retries end within a second, draw on one small allowance for all threads, and
    do not cover a reply's body."""
    stop: tenacity.stop.stop_base
    if attempts := os.environ.get("AWS_MAX_ATTEMPTS"):
        stop = tenacity.stop_after_attempt(int(attempts))
    else:
        stop = tenacity.stop_after_attempt(_FEWEST_ATTEMPTS)
        stop &= tenacity.stop_after_delay(seconds)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=stop,
        wait=tenacity.wait_exponential(0.1, max=4) + tenacity.wait_random(0, 0.1),
        reraise=True,
    )


def _code_of(error: exceptions.ClientError) -> str | None:
    return error.response.get("Error", {}).get("Code")


def _status_of(error: exceptions.ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, exceptions.ClientError):
        return _status_of(error) in _TRANSIENT_STATUSES or _code_of(error) in _TRANSIENT_CODES
    on_the_way = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        ResponseParserError,
        SpoiledError,
    )
    return isinstance(error, on_the_way) and "CERTIFICATE_VERIFY_FAILED" not in str(error)
