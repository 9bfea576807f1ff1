"""Calls the control API of the sidecar that serves a volume on this machine.

`ControlClient` makes single calls. `commands` builds whole commands on it, and repeats
a call while the sidecar restarts, so each of its calls must be safe to repeat.
"""

from pathlib import Path
from typing import TypeVar

from kiwi_model.protocol import BackupTicket, Destination, Intent, Message, Report
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.control import control_socket

_REPORT_SECONDS = 3
_REQUEST_SECONDS = 60

Reply = TypeVar("Reply", bound=Message)


class SidecarAway(Exception):
    """No sidecar has the volume, or the one that had it gave no answer."""


class ControlClient:
    def __init__(self, volume: Path) -> None:
        self._volume = volume

    def report(self) -> Report:
        return self._call("GET", "/v1/report", Report, timeout_seconds=_REPORT_SECONDS)

    def intend(self, intent: Intent) -> Report:
        return self._call("PUT", "/v1/intent", Report, intent)

    def abort(self, epoch: int | None = None) -> Report:
        seen = None if epoch is None else Intent(epoch=epoch, request=None)
        return self._call("POST", "/v1/abort", Report, seen)

    def request_backup(self, repeated: BackupTicket | None) -> BackupTicket:
        return self._call("POST", "/v1/backup", BackupTicket, repeated)

    def destination(self) -> Destination:
        return self._call("GET", "/v1/destination", Destination)

    def _call(
        self,
        method: str,
        path: str,
        reply: type[Reply],
        body: Message | None = None,
        *,
        timeout_seconds: float = _REQUEST_SECONDS,
    ) -> Reply:
        stream = control_socket.connect(self._volume, timeout_seconds)
        if stream is None:
            raise SidecarAway
        import http.client  # slow to import, and most calls of `status` end above

        connection = http.client.HTTPConnection("sidecar")
        connection.sock = stream
        try:
            connection.request(method, path, body.model_dump_json().encode() if body else None)
            response = connection.getresponse()
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise SidecarAway from error
        finally:
            connection.close()
        if response.status == http.HTTPStatus.OK:
            return reply.read(content)
        if response.status == http.HTTPStatus.CONFLICT:
            raise Refusal.of(Finding.model_validate_json(content))
        raise SidecarAway
