"""Chooses the S3 credentials that a store's pod is given.

The user's Secrets are copied and never mounted, so a bad or missing one does not reach a pod.
"""

from dataclasses import replace
from typing import TypeVar

from kiwi_model.backup.credentials import BACKUP_KEY, RESTORE_KEY, Credentials
from kiwi_model.protocol import Declaration, Remote, revision_of
from kiwi_model.refusal import Refusal
from kiwi_operator.children.names import WEB_IDENTITY_MOUNT, WEB_IDENTITY_TOKEN
from kiwi_operator.children.objects import Blueprint, secret_values
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reasons import Problem
from kiwi_operator.reconcile.facts import Facts, noting_problems
from kiwi_operator.reconcile.inventory import Inventory
from kiwi_operator.resource.spec import SecretRef, WebIdentity

AnyRemote = TypeVar("AnyRemote", bound=Remote)


async def choose_for_s3(
    cluster: Cluster, blueprint: Blueprint, facts: Facts, inventory: Inventory
) -> dict[str, bytes]:
    """By their keys in the token's Secret. The last good ones outlive a bad Secret."""
    spec, mounted, copied, chosen = blueprint.spec, inventory.declaration, copies(inventory), {}
    restore = spec.bootstrap.restore if facts.store_id is None else None
    for key, remote, former in (
        (BACKUP_KEY, spec.backup, mounted.backup if mounted else None),
        (RESTORE_KEY, restore, mounted.restore if mounted else None),
    ):
        if remote is None:
            continue
        if reference := remote.credentials_secret_ref:
            # Those of another URL would send the data to a bucket of this name on their server.
            if copied.get(key) and former and former.url == remote.url:
                chosen[key] = copied[key]
            with noting_problems(facts):
                given = await _read_credentials(cluster, blueprint.names.namespace, reference)
                chosen[key] = _with_identity(given, spec.sidecar.web_identity)
        elif spec.sidecar.web_identity and remote.url.startswith("s3:"):
            chosen[key] = _with_identity(Credentials(), spec.sidecar.web_identity)
    return chosen


def _with_identity(given: Credentials, identity: WebIdentity | None) -> bytes:
    """Only the spec names a role and its token, whatever the Secret says."""
    role = token_file = None
    if identity and not given.access_key_id:
        role, token_file = identity.role_arn, f"{WEB_IDENTITY_MOUNT}/{WEB_IDENTITY_TOKEN}"
    return replace(given, role_arn=role, web_identity_token_file=token_file).encode()


def copies(inventory: Inventory) -> dict[str, bytes]:
    values = secret_values(inventory.token_secret)
    return {key: values[key] for key in (BACKUP_KEY, RESTORE_KEY) if key in values}


def complete(declaration: Declaration, s3: dict[str, bytes], inventory: Inventory) -> Declaration:
    """Adds what the spec cannot tell: the credentials' revisions, and who owns the backups."""
    backup = _with_revision(declaration.backup, s3.get(BACKUP_KEY), inventory.token)
    if backup and inventory.claim:
        backup = backup.model_copy(update={"owner": inventory.claim["metadata"]["uid"]})
    restore = _with_revision(declaration.restore, s3.get(RESTORE_KEY), inventory.token)
    return declaration.model_copy(update={"backup": backup, "restore": restore})


async def _read_credentials(cluster: Cluster, namespace: str, reference: SecretRef) -> Credentials:
    secret = await cluster.find(kinds.SECRET, Key(namespace, reference.name))
    if secret is None:
        raise Refusal(
            Problem.CREDENTIALS_NOT_FOUND,
            expected=f"S3 credentials in Secret {reference.name}",
            found="no such Secret",
            next_step="Create it in the store's namespace, or correct credentialsSecretRef.",
        )
    try:
        return Credentials.from_secret(secret_values(secret))
    except Refusal as refusal:
        where = {"next_step": f"Correct Secret {reference.name}."}
        raise Refusal.of(refusal.finding.model_copy(update=where)) from None


def _with_revision(remote: AnyRemote | None, content: bytes | None, token: str) -> AnyRemote | None:
    if remote is None or content is None:
        return remote
    return remote.model_copy(update={"credentials_revision": revision_of(content, token.encode())})
