"""Lets a command use the destination that a volume's sidecar has been given."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import tenacity

from kiwi_model.backup.credentials import BACKUP_KEY
from kiwi_model.protocol import BackupSuccess
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.cli.client import ControlClient, SidecarAway
from kiwi_sidecar.cli.client.retry import retrying
from kiwi_sidecar.control.backups.credentials import Keyring, Pending

_POLL_SECONDS = 0.2


def back_up_as_declared(volume: Path, advance: Callable[[float, str], None]) -> BackupSuccess:
    """Has the sidecar make a backup that begins after this call, and waits for it."""
    with _sidecar_of(volume) as client:
        ticket = retrying(client.request_backup)(None)
        while True:
            backup = retrying(client.report)().backup
            outcome = backup.outcome_since(ticket.requested_at) if backup else None
            if isinstance(outcome, BackupSuccess):
                return outcome
            if outcome:
                raise Refusal.of(outcome.cause)
            if backup and (running := backup.running):
                step = "waiting for the credentials" if running.waiting_for else running.step
                advance(running.share, step)
            else:  # a sidecar that has restarted has forgotten, and one that cannot now says why
                ticket = retrying(client.request_backup)(ticket)
            time.sleep(_POLL_SECONDS)


def declared_destination(volume: Path) -> tuple[str, Path | None]:
    """Its URL, and the file with its credentials if it has one."""
    with _sidecar_of(volume) as client:
        destination = retrying(client.destination)()
    await_file = tenacity.retry(
        retry=tenacity.retry_if_exception_type(Pending), wait=tenacity.wait_fixed(_POLL_SECONDS)
    )(Keyring(destination.token_file, BACKUP_KEY).file_for)
    return destination.url, await_file(destination)


@contextmanager
def _sidecar_of(volume: Path) -> Iterator[ControlClient]:
    client = ControlClient(volume)
    try:
        client.report()  # with none at all, there is no restart to wait for
        yield client
    except SidecarAway:
        raise Refusal(
            ServiceReason.SIDECAR_GONE,
            expected=f"an answer from a sidecar of {volume}, which knows where its backups go",
            found="none",
            next_step="Start it, or name the URL in this command.",
        ) from None
