"""Reads the passwords and the certificate, whose files can change while the store serves."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from kiwi_model.access.passwords import PASSWORDS_KEY, Passwords
from kiwi_model.access.tls import CERTIFICATE_KEY, MAX_PEM_BYTES, Certificate, check_certificate
from kiwi_model.protocol import revision_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal, first_problem
from kiwi_model.settings import parse_password
from kiwi_model.topology.model import Frozen, read_leniently
from kiwi_sidecar.control.backups.credentials import Pending
from kiwi_sidecar.processes.router import SupervisedRouter

Mounted = TypeVar("Mounted", bound=Frozen)

_SECONDS_BETWEEN_READS = 1


@dataclass(frozen=True)
class PodAccess:
    """The operator has checked these files. So a pod starts also with a certificate that has since
    expired, as it would have gone on serving with it."""

    token_file: Path
    password_file: Path

    def passwords(self) -> Passwords:
        mounted = self._read(PASSWORDS_KEY, Passwords)
        return mounted or Passwords(current=parse_password(self.password_file.read_bytes()))

    def certificate(self) -> Certificate:
        if mounted := self._read(CERTIFICATE_KEY, Certificate):
            return mounted
        raise Pending

    def _read(self, name: str, model: type[Mounted]) -> Mounted | None:
        path = self.token_file.with_name(name)
        try:
            return read_leniently(model, path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise Refusal(
                ServiceReason.DECLARATION_INVALID,
                expected=f"what the operator writes in {path}",
                found=first_problem(error),
                next_step="Check that the operator runs: it writes this file.",
            ) from None


def revisions_in_force(router: SupervisedRouter, token_file: Path | None) -> tuple[str, ...] | None:
    """For `Report.in_force`."""
    if not (token_file and router.has_opened and (endpoint := router.endpoint)):
        return None
    try:
        token = token_file.read_bytes()
    except OSError:
        return ()
    certificate = endpoint.certificate.served if endpoint.certificate else ""
    contents = (endpoint.password or "", *endpoint.other_passwords, certificate)
    return tuple(revision_of(one.encode(), token) for one in contents)


class CertificateFiles:
    """Those of `kiwi-store run`."""

    def __init__(self, chain: Path, key: Path, client_authority: Path | None) -> None:
        self._chain, self._key, self._client_authority = chain, key, client_authority
        self._read_at = time.monotonic()
        self._contents = self._read()
        self._outcome: Certificate | Refusal = self._check()

    def certificate(self) -> Certificate:
        if time.monotonic() - self._read_at > _SECONDS_BETWEEN_READS:
            self._read_at, former, self._contents = time.monotonic(), self._contents, self._read()
            if self._contents != former or isinstance(self._outcome, Refusal):
                try:
                    self._outcome = self._check()
                except Refusal as refusal:
                    self._outcome = refusal
        if isinstance(self._outcome, Refusal):
            raise Refusal.of(self._outcome.finding)
        return self._outcome

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        clients = _start_of(self._client_authority) if self._client_authority else None
        return _start_of(self._chain), _start_of(self._key), clients

    def _check(self) -> Certificate:
        chain, key, clients = self._contents
        paths = dict.fromkeys(filter(None, (self._chain, self._key, self._client_authority)))
        return check_certificate(
            chain=chain,
            key=key,
            authority=None,
            client_authority=clients,
            next_step=f"Correct {' or '.join(map(str, paths))}.",
        )


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_PEM_BYTES + 1)
    except FileNotFoundError:
        return b""
