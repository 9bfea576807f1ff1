"""A store's certificate. It is checked by a handshake in memory, so OpenSSL is the judge."""

import errno
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import AwareDatetime, Field

from kiwi_model.reasons import SettingReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.topology.model import Frozen

CERTIFICATE_KEY = "certificate.json"
MAX_PEM_BYTES = 256 << 10
_MAX_CHAIN_BYTES = 32 << 10  # it must fit into a pipe
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME
_FLIGHTS = 3  # of a handshake, at most, in each direction
_WRONG_KEY = "a key that belongs to another certificate, or is damaged"
_LIFE_LEFT_TO_WARN = 0.1  # cert-manager renews with a third left


class Certificate(Frozen):
    """All texts are PEM."""

    chain: str
    key: str = Field(repr=False)
    authority: str = ""  # for clients to trust
    client_authority: str = ""  # if there is one, clients need a certificate from it
    not_before: AwareDatetime
    not_after: AwareDatetime

    @property
    def served(self) -> str:
        """All of it that a client can notice."""
        return self.chain + self.client_authority

    def server_context(self) -> ssl.SSLContext:
        context = _server_context(self.chain, self.key)
        if self.client_authority:
            context.load_verify_locations(cadata=self.client_authority)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def has_name(self, host: str) -> bool:
        with suppress(ssl.SSLCertVerificationError):
            server = _server_context(self.chain, self.key)
            return bool(_handshake(server, self.chain, _NO_CHECK_TIME, host))
        return False

    def warning(self, now: datetime) -> Finding | None:
        if self.not_after - now > (self.not_after - self.not_before) * _LIFE_LEFT_TO_WARN:
            return None
        verb = "expires" if now < self.not_after else "expired"
        return Finding(
            reason=SettingReason.CERTIFICATE_EXPIRING,
            expected="the certificate to be renewed before its end",
            found=f"that the one in use {verb} on {_shown(self.not_after)}",
            next_step="Renew it. Clients refuse a certificate that has expired.",
        )


def check_certificate(
    *,
    chain: bytes,
    key: bytes,
    authority: bytes | None,
    client_authority: bytes | None,
    next_step: str,
) -> Certificate:
    """Refuses one that a client would refuse now, whatever the host's name."""
    try:
        return _checked(chain, key, authority, client_authority)
    except _Flaw as flaw:
        raise Refusal(
            SettingReason.CERTIFICATE_INVALID,
            expected="a certificate that is valid now, with its private key, in PEM form",
            found=str(flaw),
            next_step=next_step,
        ) from None


def merge_authorities(*bundles: str) -> str:
    return "".join(dict.fromkeys(_blocks("".join(bundles), "CERTIFICATE")))


class _Flaw(Exception):
    """Its text is a phrase for `found`."""


def _checked(
    chain_file: bytes, key_file: bytes, authority_file: bytes | None, clients_file: bytes | None
) -> Certificate:
    chain = _certificates(chain_file, "the certificate", _MAX_CHAIN_BYTES)
    key = _pem(key_file, "[A-Z ]*PRIVATE KEY", "the key", _MAX_CHAIN_BYTES)
    # cert-manager leaves ca.crt empty for a public authority.
    authority = _certificates(authority_file, "the authority") if authority_file else ""
    clients = "" if clients_file is None else _certificates(clients_file, "the clients' authority")
    try:
        server = _server_context(chain, key)
        fields = _handshake(server, chain, _NO_CHECK_TIME)
        not_before, not_after = (
            datetime.fromtimestamp(ssl.cert_time_to_seconds(fields[name]), UTC)
            for name in ("notBefore", "notAfter")
        )
        if not_after < datetime.now(UTC):
            raise _Flaw(f"one that expired on {_shown(not_after)}")
        if not_before > datetime.now(UTC):
            raise _Flaw(f"one that is not valid before {_shown(not_before)}")
        _handshake(server, authority or chain)
    except ssl.SSLCertVerificationError as error:
        trusted = "that trusts the given authority " if authority else ""
        raise _Flaw(f"one that a client {trusted}refuses: {error.verify_message}") from None
    except ssl.SSLError as error:
        if error.reason == "NO_CERTIFICATE_ASSIGNED":  # the key is of another algorithm
            raise _Flaw(_WRONG_KEY) from None
        raise _Flaw(f"one that OpenSSL refuses: {error.reason}") from None
    except OSError as error:
        # OpenSSL tries to seek in the key's pipe, and `ssl` reports that in place of the cause.
        if error.errno == errno.ESPIPE:
            raise _Flaw(_WRONG_KEY) from None
        raise
    return Certificate(
        chain=chain,
        key=key,
        authority=authority,
        client_authority=clients,
        not_before=not_before,
        not_after=not_after,
    )


def _certificates(content: bytes, what: str, most_bytes: int = MAX_PEM_BYTES) -> str:
    """Only those, so that a key in the same file is never passed on to clients."""
    text = _pem(content, "CERTIFICATE", what, most_bytes)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except ssl.SSLError:
        raise _Flaw(f"that {what} is damaged") from None
    return text


def _pem(content: bytes, label: str, what: str, most_bytes: int) -> str:
    if len(content) > most_bytes:
        raise _Flaw(f"that {what} has over {most_bytes >> 10} KiB")
    # PEM is ASCII, so this also reads the UTF-16 that PowerShell saves.
    if text := "".join(_blocks(content.decode("ascii", "ignore").replace("\0", ""), label)):
        return text
    raise _Flaw(f"that {what} is {'not in PEM form' if content.strip() else 'missing'}")


def _blocks(text: str, label: str) -> Iterator[str]:
    """Without the indents and the line ends that editors give them."""
    for found in re.finditer(rf"-----BEGIN ({label})-----(?:[^-]|-(?!-))*-----END \1-----", text):
        yield "".join(f"{line.strip()}\n" for line in found[0].splitlines())


def _server_context(chain: str, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    with _as_file(chain) as chain_path, _as_file(key) as key_path:
        context.load_cert_chain(chain_path, key_path, password=_no_passphrase)
    return context


def _no_passphrase() -> bytes:
    raise _Flaw("a key that needs a passphrase")


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """`ssl` loads a key only from a path. That of a pipe keeps it off the disk."""
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "w", encoding="ascii") as pipe:
            pipe.write(text)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)


def _handshake(
    server: ssl.SSLContext, trusted: str, flags: int = 0, host: str | None = None
) -> dict[str, Any]:
    """Returns the certificate's fields, as a client sees them."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.hostname_checks_common_name = host is not None, False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | flags
    context.load_verify_locations(cadata=trusted)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname=host)
    for end in (client, server.wrap_bio(up, down, server_side=True)) * _FLIGHTS:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return client.getpeercert() or {}


def _shown(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d at %H:%M:%S} UTC"
