"""The S3 requests that the medium makes, with failures as `OSError`s."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_ERRNO_BY_CODE = {
    "NoSuchKey": errno.ENOENT,
    "InvalidRange": errno.ENOENT,
    "PreconditionFailed": errno.EEXIST,
    "ConditionalRequestConflict": errno.EEXIST,
}


class Object(NamedTuple):
    content: bytes
    etag: str
    age_seconds: float  # By the server's clock, to the second.


class Bucket:
    def __init__(self, name: str, client: "S3Client | None") -> None:
        self._name = name
        self._supplied_client = client

    @cached_property
    def _client(self) -> "S3Client":
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=5, read_timeout=10, retries={"mode": "standard"})
        return self._supplied_client or boto3.Session().client("s3", config=config)

    def sizes(self, prefix: str) -> dict[str, int]:
        with _os_errors():
            return {
                item["Key"]: item["Size"]
                for page in s3_pages(self._client.list_objects_v2, Bucket=self._name, Prefix=prefix)
                for item in page.get("Contents", [])
            }

    def get(self, key: str, span: range | None = None) -> Object | None:
        options: dict[str, Any] = {"Range": f"bytes={span[0]}-{span[-1]}"} if span else {}
        try:
            with _os_errors():
                reply = self._client.get_object(Bucket=self._name, Key=key, **options)
                content = reply["Body"].read()
        except FileNotFoundError:
            return None
        now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        return Object(content, reply["ETag"], (now - reply["LastModified"]).total_seconds())

    def put(self, key: str, content: bytes, *, replacing: Object | None = None) -> None:
        """Raises `FileExistsError` unless the key holds `replacing`, or, without it, nothing."""
        condition: dict[str, Any] = (
            {"IfMatch": replacing.etag} if replacing else {"IfNoneMatch": "*"}
        )
        with _os_errors():
            self._client.put_object(Bucket=self._name, Key=key, Body=content, **condition)

    def delete(self, key: str) -> None:
        with _os_errors():
            self._client.delete_object(Bucket=self._name, Key=key)


def s3_pages(list_objects: Callable[..., Any], **request: Any) -> Iterator[Any]:
    """Each goes on from the last name, since SeaweedFS 4.09's own token can end a listing early."""
    position: dict[str, Any] = {}
    while True:
        yield (page := list_objects(**request, **position))
        if not page.get("IsTruncated"):
            return
        names = [one["Key"] for one in page.get("Contents", ())]
        names += [one["Prefix"] for one in page.get("CommonPrefixes", ())]
        if names:
            position = {"StartAfter": max(names)}
        else:
            position = {"ContinuationToken": page["NextContinuationToken"]}


@contextmanager
def _os_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        raise OSError(_ERRNO_BY_CODE.get(code, errno.EIO), str(error)) from error
    except BotoCoreError as error:
        raise OSError(errno.EIO, str(error)) from error
