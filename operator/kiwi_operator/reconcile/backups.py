"""What `spec.backup` and `bootstrap.restore` need from the operator. The sidecar does the work."""

from collections.abc import Iterator
from typing import TypeVar

from kiwi_model.backup.credentials import Credentials
from kiwi_model.backup.location import Location
from kiwi_model.protocol import Remote, Report, revision_of
from kiwi_model.refusal import Finding, Refusal
from kiwi_operator.children.names import BACKUP_MOUNT
from kiwi_operator.children.objects import secret_values
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reasons import Problem, WarningReason
from kiwi_operator.resource import spec as resource
from kiwi_operator.resource.status import BackupStatus

AnyRemote = TypeVar("AnyRemote", bound=Remote)

# The sidecar only waits or warns, but neither ends until somebody acts.
_BACKUP_FAILED = "BackupFailed"
_SCHEDULE_INVALID = "ScheduleInvalid"


async def read_credentials(
    cluster: Cluster, namespace: str, reference: resource.SecretRef
) -> bytes:
    secret = await cluster.find(kinds.SECRET, Key(namespace, reference.name))
    if secret is None:
        raise Refusal(
            Problem.CREDENTIALS_NOT_FOUND,
            expected=f"S3 credentials in Secret {reference.name}",
            found="no such Secret",
            next_step="Create it in the store's namespace, or correct credentialsSecretRef.",
        )
    try:
        return Credentials.from_secret(secret_values(secret)).encode()
    except Refusal as refusal:
        where = {"next_step": f"Correct Secret {reference.name}."}
        raise Refusal(**refusal.finding.model_dump() | where) from None


def with_revision(remote: AnyRemote | None, content: bytes | None, token: str) -> AnyRemote | None:
    if remote is None or content is None:
        return remote
    return remote.model_copy(update={"credentials_revision": revision_of(content, token.encode())})


def problems(report: Report) -> Iterator[Finding]:
    obstacle = report.reshard.progress.waiting_for if report.reshard else None
    if obstacle and obstacle.reason == _BACKUP_FAILED:
        yield obstacle
    yield from (warning for warning in report.warnings if warning.reason == _SCHEDULE_INVALID)


def removal_message(before: BackupStatus | None, after: BackupStatus) -> str | None:
    """Of all that retention has removed since, also while the operator was away."""
    if before is None or before.url != after.url:
        before = BackupStatus(url=after.url)
    new = [one for one in after.last_removed or () if one not in (before.last_removed or ())]
    if not new:
        return None
    more = (after.removed_count or 0) - (before.removed_count or 0) - len(new)
    others = f" The sidecar's log names {more} more." if more > 0 else ""
    return f"Retention removed {', '.join(new)} from {after.url}.{others}"


def disk_warning(spec: resource.Spec) -> Finding | None:
    """Unless something else adds a volume to the pod, such a directory is read-only."""
    if spec.backup is None or not spec.backup.url.startswith("local:"):
        return None
    top = Location.parse(spec.backup.url).path.partition("/")[0]
    if spec.sidecar.backup_claim and f"/{top}" == BACKUP_MOUNT:
        return None
    return Finding(
        reason=WarningReason.BACKUP_DISK_UNKNOWN,
        expected="backups on a disk that outlives the pod and its volume",
        found=f"{spec.backup.url}, where the operator mounts none",
        next_step=f"Use s3://, or name a claim in sidecar.backupClaim and use local://{BACKUP_MOUNT}.",
    )
