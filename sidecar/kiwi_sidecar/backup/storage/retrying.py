"""Which failures of an S3 request pass, and for how long it is repeated.

botocore's own retries end within a second, draw on one small allowance for all threads, and do not
cover a reply's body.
"""

import os

import tenacity
from botocore import exceptions
from botocore.parsers import ResponseParserError

_FEWEST_ATTEMPTS = 5
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = (
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "OperationAborted",
    "RequestTimeout",
)


class SpoiledError(exceptions.BotoCoreError):
    fmt = "The transfer was spoiled: {cause}"


def policy(patience_seconds: float) -> tenacity.Retrying:
    stop: tenacity.stop.stop_base
    if attempts := os.environ.get("AWS_MAX_ATTEMPTS"):
        stop = tenacity.stop_after_attempt(int(attempts))
    else:
        stop = tenacity.stop_after_attempt(_FEWEST_ATTEMPTS)
        stop &= tenacity.stop_after_delay(patience_seconds)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=stop,
        wait=tenacity.wait_exponential(0.1, max=4) + tenacity.wait_random(0, 0.1),
        reraise=True,
    )


def code_of(error: exceptions.ClientError) -> str | None:
    return error.response.get("Error", {}).get("Code")


def status_of(error: exceptions.ClientError) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, exceptions.ClientError):
        return status_of(error) in _PASSING_STATUSES or code_of(error) in _PASSING_CODES
    on_the_way = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        ResponseParserError,
        SpoiledError,
    )
    return isinstance(error, on_the_way) and "CERTIFICATE_VERIFY_FAILED" not in str(error)
