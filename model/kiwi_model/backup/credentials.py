"""How to reach an S3 server, from the keys of a Secret. No message ever quotes a value."""

import json
import re
import ssl
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal

# In the Secret that a store's pod has mounted.
BACKUP_KEY = "backup-credentials"
RESTORE_KEY = "restore-credentials"

_MAX_BYTES = 1 << 20  # of a Secret
# The first is the usual name. Any may also be written without `AWS_`.
_NAMES = {
    "access_key_id": ("AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"),
    "secret_access_key": ("AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "ACCESS_SECRET_KEY"),
    "session_token": ("AWS_SESSION_TOKEN",),
    "endpoint_url": (
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "AWS_ENDPOINT",
        "AWS_ENDPOINTS",
        "S3_ENDPOINT",
        "S3_ENDPOINT_URL",
    ),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "ca_bundle": ("AWS_CA_BUNDLE", "ca.crt"),
    "addressing_style": ("AWS_S3_ADDRESSING_STYLE", "ADDRESSING_STYLE"),
    "role_arn": ("AWS_ROLE_ARN",),
    "web_identity_token_file": ("AWS_WEB_IDENTITY_TOKEN_FILE",),
    "sts_endpoint_url": ("AWS_ENDPOINT_URL_STS",),
}
# What other tools call a server. Matched against a plain name.
_SERVER_NAME = re.compile(r".*endpoint.*|(s3|minio|bucket)?(server)?(url|host|hostname|hostbase)")
_PAIR = ("access_key_id", "secret_access_key")
_WORD = (r"[!-~]+", "one word of ASCII")
_URL = (
    r"(?ai)https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[\w./~-]*)?",
    "a URL like https://HOST:PORT",
)
_FORMS = {
    "access_key_id": _WORD,
    "secret_access_key": (r"[ -~]+", "one line of ASCII"),
    "session_token": _WORD,
    "endpoint_url": _URL,
    "sts_endpoint_url": _URL,
    "region": (r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", "a name like eu-west-1"),
    "addressing_style": (r"(?i)path|virtual|auto", "path, virtual or auto"),
}


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower()).removeprefix("aws")


_FIELDS = {_plain(name): known for known, names in _NAMES.items() for name in names}


def _matters(key: str) -> bool:
    return _plain(key) in _FIELDS or bool(_SERVER_NAME.fullmatch(_plain(key)))


@dataclass(frozen=True)
class Credentials:
    """What is not given is left to the usual AWS chain."""

    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    endpoint_url: str | None = None
    region: str | None = None
    ca_bundle: str | None = field(default=None, repr=False)  # PEM
    addressing_style: str | None = None
    role_arn: str | None = None
    web_identity_token_file: str | None = None
    sts_endpoint_url: str | None = None

    @property
    def uses_web_identity(self) -> bool:
        """An access key comes first."""
        return bool(self.role_arn and self.web_identity_token_file and not self.access_key_id)

    @classmethod
    def from_secret(cls, data: Mapping[str, bytes]) -> Self:
        return cls._of((key, _text(key, data[key])) for key in data if _matters(key))

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> Self:
        """Only the keys, which boto3 would send with the newline that a Secret gave them."""
        names = (_NAMES[name][0] for name in (*_PAIR, "session_token"))
        given = [(name, variables[name]) for name in names if variables.get(name)]
        return cls._of(given) if given else cls()

    @classmethod
    def read(cls, path: Path) -> Self:
        """A mounted Secret, a file of `KEY=VALUE` lines, or what `encode` gave."""
        try:
            if stat.S_ISDIR(path.stat().st_mode):
                files = (one for one in path.iterdir() if _matters(one.name))
                return cls.from_secret({one.name: _content(one) for one in files})
            return cls._of(_pairs(_text(str(path), _content(path))))
        except OSError as error:
            raise _invalid(f"to read {path}", str(error.strerror)) from None

    def encode(self) -> bytes:
        given = {_NAMES[name][0]: value for name, value in asdict(self).items() if value}
        return json.dumps(given).encode()

    @classmethod
    def _of(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        values, servers = dict[str, str](), []
        for key, written in pairs:
            value = re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", written.strip())
            if name := _FIELDS.get(_plain(key)):
                if values.setdefault(name, value) != value:
                    raise _invalid(f"one value for {_NAMES[name][0]}", "two that differ")
            elif value and _matters(key):
                servers.append(key)
        _check_keys(values)
        if servers and not values.get("endpoint_url"):  # or the requests would go to AWS
            raise _invalid("the server's URL as AWS_ENDPOINT_URL", f"only {servers[0]!r:.80}")
        values = {name: value for name, value in values.items() if value}
        if not values:
            usual = ", ".join(names[0] for names in _NAMES.values())
            raise _invalid(f"some of {usual}", "none of them")
        for name, (pattern, form) in _FORMS.items():
            if name in values and not re.fullmatch(pattern, values[name]):
                raise _invalid(f"{_NAMES[name][0]} to be {form}", "something else")
        if "ca_bundle" in values:
            values["ca_bundle"] = _certificates(values["ca_bundle"])
        return cls(**values)


def _check_keys(values: Mapping[str, str]) -> None:
    """Half a pair, or an empty one, must not fall back to some other identity."""
    if values.keys() & set(_PAIR) or values.get("session_token"):
        for name in _PAIR:
            if not values.get(name):
                raise _invalid("an access key and its secret", f"no value for {_NAMES[name][0]}")


def _certificates(text: str) -> str:
    """A bundle's comments need not be ASCII, and a private key beside them is left behind."""
    blocks = re.findall(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", text)
    pem = "".join(f"{block}\n" for block in blocks)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError, ValueError):
        raise _invalid("AWS_CA_BUNDLE to hold PEM certificates", "something else") from None
    return pem


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)


def _text(name: str, content: bytes) -> str:
    if len(content) > _MAX_BYTES:
        raise _invalid(f"at most 1 MiB in {name}", "more")
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise _invalid(f"UTF-8 text in {name}", "another encoding") from None


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    if not text.lstrip().startswith("{"):
        line = r"(?m)^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:](.*?)(?:[ \t]#.*)?$"
        yield from re.findall(line, text)
        return
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise _invalid("a JSON object, or KEY=VALUE lines", "malformed JSON") from None
    yield from ((key, value) for key, value in document.items() if isinstance(value, str))


def _invalid(expected: str, found: str) -> Refusal:
    return Refusal(
        BackupReason.CREDENTIALS_INVALID,
        expected=expected,
        found=found,
        next_step="Correct the Secret or the file that holds the S3 credentials.",
    )
