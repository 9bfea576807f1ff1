"""Segments as objects. An object cannot grow, so each append makes a segment."""

from typing import TYPE_CHECKING

from ..errors import LockedError
from .base import Medium, Segments
from .bucket import Bucket
from .lease import Lease

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class S3Segments(Segments):
    def __init__(self, url: str, name: str, bucket: Bucket, prefix: str, lease: Lease) -> None:
        super().__init__(url, name)
        self._bucket = bucket
        self._prefix = prefix
        self._lease = lease

    def lock(self) -> None:
        if not self._lease.acquire():
            raise self._locked()

    def close(self, *, remove_lock: bool = False) -> None:
        self._lease.release()

    def sizes(self) -> dict[int, int]:
        return {
            number: size
            for key, size in self._bucket.sizes(f"{self._prefix}{self.name}.").items()
            if (number := self._number(key.removeprefix(self._prefix))) is not None
        }

    def read(self, number: int, offset: int, length: int) -> bytes:
        span = range(offset, offset + length)
        found = self._bucket.get(self._key(number), span) if span else None
        return found.content if found else b""

    def create(self, number: int, data: bytes) -> None:
        self._check_lease()
        self._bucket.put(self._key(number), data)

    def append(self, number: int, offset: int, data: bytes) -> None:
        self._check_lease()
        found = self._bucket.get(self._key(number))
        if found is None:
            raise FileNotFoundError(f"{self._key(number)} is gone")
        self._bucket.put(self._key(number), found.content[:offset] + data, replacing=found)

    def truncate(self, number: int, length: int) -> None:
        self.append(number, length, b"")

    def delete(self, number: int) -> None:
        self._check_lease()
        self._bucket.delete(self._key(number))

    def flush(self, number: int | None = None) -> None:
        """S3 replies only once a change is durable."""

    def _key(self, number: int) -> str:
        return self._prefix + self._file_name(number)

    def _check_lease(self) -> None:
        if not self._lease.is_held():
            raise LockedError(f"The lease on {self.label} was lost. Close the value and reopen it.")


class S3Medium(Medium):
    """Without a client, the endpoint and credentials are boto3's defaults."""

    segment_size = 0

    def __init__(
        self,
        bucket: str,
        prefix: str = "",
        *,
        client: "S3Client | None" = None,
        lease_seconds: float = 90,
    ) -> None:
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self._url = f"s3://{bucket}/{self._prefix}"
        self._bucket = Bucket(bucket, client)
        self._lease_seconds = lease_seconds

    def segments(self, name: str) -> Segments:
        lease = Lease(self._bucket, f"{self._prefix}{name}.lock", self._lease_seconds)
        return S3Segments(self._url, name, self._bucket, self._prefix, lease)
