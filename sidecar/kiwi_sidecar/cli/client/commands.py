"""Whole commands on the control API. Their calls are repeated while the sidecar restarts.

A backup uses the destination that the volume's sidecar has been given. A reshard runs through that
sidecar, or in this process if there is none.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import tenacity

from kiwi_model.backup.credentials import BACKUP_KEY
from kiwi_model.protocol import BackupSuccess, Intent, Report, report_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.intents import require_epoch
from kiwi_model.reshard.request import ReshardRequest
from kiwi_sidecar.cli.client import ControlClient, SidecarAway
from kiwi_sidecar.control import control_socket
from kiwi_sidecar.volume.store import Store

_POLL_SECONDS = 0.2
RESTART_SECONDS = 15  # a pod's control process is back within this after a crash


def _is_temporary(error: BaseException) -> bool:
    reason = error.reason if isinstance(error, Refusal) else None
    return isinstance(error, SidecarAway) or reason == ServiceReason.NOT_READY


retrying = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_temporary),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_delay(RESTART_SECONDS),
    reraise=True,
)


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
    from kiwi_sidecar.control.backups.credentials import Keyring, Pending  # slow to import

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


if TYPE_CHECKING:
    from kiwi_sidecar.reshard.resharder import Resharder

_RETRIED = (
    ServiceReason.ENGINE_FAILED,
    ServiceReason.ROUTER_FAILED,
    ServiceReason.VECTORS_UNSETTLED,
)


class _Online:
    is_online = True

    def __init__(self, client: ControlClient) -> None:
        self._client = client

    @retrying
    def report(self) -> Report:
        report = self._client.report()
        # A reshard outlives a process that fails, but not a volume that the gate refuses.
        if report.refusal and report.refusal.reason not in _RETRIED:
            raise Refusal.of(report.refusal)
        if report.epoch is None:
            raise SidecarAway
        return report

    @retrying
    def submit(self, request: ReshardRequest, epoch: int) -> None:
        self.report()  # raises the gate's refusal
        self._client.intend(Intent(epoch=epoch, request=request))

    @retrying
    def abort(self, epoch: int) -> None:
        self._client.abort(epoch)


class _Offline:
    is_online = False

    def __init__(self, store: Store, resharder: "Resharder") -> None:
        self._store, self._resharder = store, resharder

    def report(self) -> Report:
        return report_of(self._store.state, self._resharder.progress)

    def submit(self, request: ReshardRequest, epoch: int) -> None:
        require_epoch(self._store.state, epoch)
        self._resharder.submit(request)

    def abort(self, epoch: int) -> None:
        require_epoch(self._store.state, epoch)
        self._resharder.abort()


# `submit` and `abort` are refused unless the store still has the epoch that the caller saw.
ReshardClient = _Online | _Offline


@contextmanager
def reshard_client(volume: Path) -> Iterator[ReshardClient]:
    if stream := control_socket.connect(volume, RESTART_SECONDS):
        stream.close()
        try:
            yield _Online(ControlClient(volume))
        except SidecarAway:
            raise Refusal(
                ServiceReason.SIDECAR_GONE,
                expected=f"an answer from the sidecar of {volume}",
                found=f"none in {RESTART_SECONDS} s",
                next_step="Start it again, and it resumes any reshard. Then repeat this command.",
            ) from None
        return
    from kiwi_sidecar.reshard.resharder import open_stopped

    with open_stopped(volume) as (store, resharder):
        yield _Offline(store, resharder)
