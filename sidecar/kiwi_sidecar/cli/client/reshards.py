"""The two ways in which a command runs a reshard: through the volume's sidecar, or by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from kiwi_model.protocol import Intent, Report, report_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.intents import require_epoch
from kiwi_model.reshard.request import ReshardRequest
from kiwi_sidecar.cli.client import ControlClient, SidecarAway
from kiwi_sidecar.cli.client.retry import RESTART_SECONDS, retrying
from kiwi_sidecar.control import control_socket
from kiwi_sidecar.volume.store import Store

if TYPE_CHECKING:
    from kiwi_sidecar.reshard.resharder import Resharder

_RETRIED = (
    ServiceReason.ENGINE_FAILED,
    ServiceReason.ROUTER_FAILED,
    ServiceReason.VECTORS_UNSETTLED,
)


class ReshardClient(Protocol):
    is_online: bool

    def report(self) -> Report: ...

    def submit(self, request: ReshardRequest, epoch: int) -> None:
        """Like `abort`, it is refused unless the store still has the epoch that the caller saw."""

    def abort(self, epoch: int) -> None: ...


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
    from kiwi_sidecar.reshard.offline import open_stopped  # slow to import

    with open_stopped(volume) as (store, resharder):
        yield _Offline(store, resharder)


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
