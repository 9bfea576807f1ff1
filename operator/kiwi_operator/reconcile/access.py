"""Chooses a store's passwords and certificate, and what the connection Secret says of them.

The user's Secrets are checked and copied, never mounted, so a bad or missing one does not reach a
pod. Clients are told of a change only once the router has it.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from pydantic import ValidationError

from kiwi_model.access.passwords import PASSWORDS_KEY, Passwords
from kiwi_model.access.tls import CERTIFICATE_KEY, Certificate, check_certificate, merge_authorities
from kiwi_model.protocol import Declaration, revision_of
from kiwi_model.reasons import SettingReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.settings import parse_password
from kiwi_model.topology.model import Frozen, read_leniently
from kiwi_operator.children import names as keys
from kiwi_operator.children.objects import Blueprint, Connection, secret_value, secret_values
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reasons import Problem, Wait, WarningReason
from kiwi_operator.reconcile import capabilities, restarts
from kiwi_operator.reconcile.facts import Facts, Note, noting_problems
from kiwi_operator.reconcile.inventory import Inventory
from kiwi_operator.resource.spec import SecretRef, Tls

Copied = TypeVar("Copied", bound=Frozen)


@dataclass(frozen=True)
class Access:
    passwords: Passwords | None  # None only if there has never been a good one
    certificate: Certificate | None
    connection: Connection | None
    declaration: Declaration | None

    @property
    def has_next_password(self) -> bool:
        return bool(self.passwords and self.passwords.next)

    @property
    def files(self) -> dict[str, bytes]:
        """For the token's Secret."""
        models = {PASSWORDS_KEY: self.passwords, CERTIFICATE_KEY: self.certificate}
        return {key: one.model_dump_json().encode() for key, one in models.items() if one}


class AccessChooser:
    def __init__(
        self, cluster: Cluster, blueprint: Blueprint, facts: Facts, inventory: Inventory
    ) -> None:
        self._cluster, self._blueprint = cluster, blueprint
        self._facts, self._inventory = facts, inventory
        self._told = secret_values(inventory.connection_secret)
        self._was_told_tls = self._told.get(keys.URL_KEY, b"").startswith(b"rediss:")

    async def choose(self, declaration: Declaration | None) -> Access:
        """With no new declaration the mounted one stays, and so must its certificate."""
        passwords = self._copied(PASSWORDS_KEY, Passwords)
        with noting_problems(self._facts):
            passwords = await self._choose_passwords(passwords)
        certificate = self._copied(CERTIFICATE_KEY, Certificate)
        tls, mounted = self._blueprint.spec.tls, self._inventory.declaration
        was_declared = bool(mounted and mounted.tls)
        if tls:
            with noting_problems(self._facts):
                certificate = await self._read_certificate(tls)
        elif declaration or not was_declared:
            certificate = None
        if declaration and not (certificate or was_declared or self._was_told_tls):
            # A store that has never had a good certificate goes on as it was.
            declaration = declaration.model_copy(update={"tls": False}).with_needs()
        connection = None
        if passwords and passwords.current:
            connection = self._connection(passwords.current, certificate, declaration)
        return Access(passwords, certificate, connection, declaration)

    def _copied(self, key: str, model: type[Copied]) -> Copied | None:
        with suppress(ValidationError):
            return read_leniently(model, secret_value(self._inventory.token_secret, key))
        return None

    def _is_in_force(self, content: str) -> bool:
        """Also if no client can connect now, since a router opens its port with the latest."""
        if (report := self._facts.report) is None:
            return bool((self._facts.pod or {}).get("status", {}).get("phase") != "Running")
        revision = revision_of(content.encode(), self._inventory.token.encode())
        return report.in_force is None or revision in report.in_force

    def _wait_for_pod(self, what: str) -> None:
        message = f"The connection Secret changes once the store has {what}, in a minute or two."
        self._facts.waits.append(Note(Wait.CHANGING_ACCESS, message))

    # Passwords.

    async def _choose_passwords(self, copied: Passwords | None) -> Passwords:
        blueprint, facts, told = self._blueprint, self._facts, self._told.get(keys.PASSWORD_KEY)
        wanted = await self._wanted_password(copied)
        if copied is None:
            copied = Passwords(current=wanted)
            with suppress(Refusal):
                copied = Passwords(current=parse_password(told or b""))
        now = datetime.now(UTC).replace(microsecond=0)
        overlap = timedelta(seconds=blueprint.spec.auth.password_overlap_seconds)
        offered = copied.offering(wanted)
        # A pod with no router restarts Kiwi for a new password.
        would_restart = not capabilities.serves_through_router(blueprint, facts)
        if offered.next is None:
            pass
        elif would_restart and restarts.may_be_resharding(blueprint.spec, facts):
            facts.waits.append(restarts.after_reshard("The password is changed"))
        elif self._is_in_force(wanted):
            offered = offered.switched(now, overlap)
        else:
            self._wait_for_pod("the new password")
        return offered.within(now, overlap)

    async def _wanted_password(self, copied: Passwords | None) -> str:
        reference = self._blueprint.spec.auth.password_secret_ref
        if reference is None:
            told = self._told.get(keys.PASSWORD_KEY)
            password = parse_password(told) if told else None
            if copied and copied.next and password in (None, copied.current):
                return copied.next
            return password or secrets.token_hex(24)
        key = Key(self._blueprint.names.namespace, reference.name)
        secret = await self._cluster.find(kinds.SECRET, key)
        if content := secret_value(secret, reference.key):
            return parse_password(content)
        raise Refusal(
            Problem.PASSWORD_NOT_FOUND,
            expected=f"a password under {reference.key} in Secret {reference.name}",
            found="no such value" if secret else "no such Secret",
            next_step="Put it there, or correct spec.auth.passwordSecretRef.",
        )

    # TLS.

    async def _read_certificate(self, tls: Tls) -> Certificate:
        values, clients = await self._read_secret(tls.secret_ref, "secretRef"), None
        names = [tls.secret_ref.name]
        if reference := tls.client_ca_secret_ref:
            found = await self._read_secret(reference, "clientCaSecretRef")
            clients = found.get(keys.AUTHORITY_KEY, b"")
            names.append(reference.name)
        certificate = check_certificate(
            chain=values.get("tls.crt", b""),
            key=values.get("tls.key", b""),
            authority=values.get(keys.AUTHORITY_KEY),
            client_authority=clients,
            next_step=f"Correct Secret {' or '.join(dict.fromkeys(names))}. "
            "Its keys are tls.crt, tls.key and ca.crt.",
        )
        if not certificate.has_name(host := self._blueprint.names.host):
            # No refusal, since a public authority cannot sign a name inside a cluster.
            finding = Finding(
                reason=WarningReason.CERTIFICATE_LACKS_HOST,
                expected=f"a certificate for {host}, the connection Secret's host",
                found="one for other names only",
                next_step="Add that name to it, unless all clients connect by one of the others.",
            )
            self._facts.warnings.append(finding)
        return certificate

    async def _read_secret(self, reference: SecretRef, field: str) -> dict[str, bytes]:
        key = Key(self._blueprint.names.namespace, reference.name)
        if secret := await self._cluster.find(kinds.SECRET, key):
            return secret_values(secret)
        raise Refusal(
            SettingReason.CERTIFICATE_INVALID,
            expected=f"a certificate in Secret {reference.name}",
            found="no such Secret",
            next_step=f"Create it in the store's namespace, or correct spec.tls.{field}.",
        )

    def _connection(
        self, password: str, certificate: Certificate | None, declaration: Declaration | None
    ) -> Connection:
        is_routed = capabilities.serves_through_router(self._blueprint, self._facts)
        authority = certificate.authority if certificate else ""
        had_tls = self._was_told_tls
        if keys.URL_KEY not in self._told or self._facts.stateful_set is None:
            # Nothing to keep, and `redis://` would have clients send the password in the clear.
            latest = declaration or self._inventory.declaration
            had_tls = bool(latest and latest.tls)
        has_tls = declaration.tls if declaration else had_tls
        could_be_followed = declaration is not None and (is_routed or not has_tls)
        content = certificate.served if certificate else ""
        if (has_tls or had_tls) and not (could_be_followed and self._is_in_force(content)):
            if could_be_followed and self._facts.report:
                self._wait_for_pod("the new TLS settings")
            # Meanwhile clients may meet either certificate.
            trusted = self._told.get(keys.AUTHORITY_KEY, b"").decode(errors="replace")
            has_tls, authority = had_tls, merge_authorities(trusted, authority)
        return Connection(password, is_routed=is_routed, has_tls=has_tls, authority=authority)
