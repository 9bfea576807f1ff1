"""Calls the control API of the sidecar that serves a volume on this machine."""

from pathlib import Path

from kiwi_sidecar.protocol import Intent, Report
from kiwi_sidecar.refusal import Finding, Refusal
from kiwi_sidecar.service import control_socket

_REPORT_SECONDS = 3
_REQUEST_SECONDS = 60


class SidecarAway(Exception):
    """No sidecar has the volume."""


class SidecarSilent(SidecarAway):
    """One had it, but gave no answer."""


class ControlClient:
    def __init__(self, volume: Path) -> None:
        self._volume = volume

    def report(self) -> Report:
        return self._call("GET", "/v1/report", None, _REPORT_SECONDS)

    def intend(self, intent: Intent) -> Report:
        return self._call("PUT", "/v1/intent", intent.model_dump_json().encode(), _REQUEST_SECONDS)

    def abort(self) -> Report:
        return self._call("POST", "/v1/abort", None, _REQUEST_SECONDS)

    def _call(self, method: str, path: str, body: bytes | None, timeout_seconds: float) -> Report:
        stream = control_socket.connect(self._volume, timeout_seconds)
        if stream is None:
            raise SidecarAway
        import http.client  # slow to import, and most calls of `status` end above

        connection = http.client.HTTPConnection("sidecar")
        connection.sock = stream
        try:
            connection.request(method, path, body)
            response = connection.getresponse()
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise SidecarSilent from error
        finally:
            connection.close()
        if response.status == http.HTTPStatus.OK:
            return Report.model_validate_json(content)
        if response.status == http.HTTPStatus.CONFLICT:
            raise Refusal(**Finding.model_validate_json(content).model_dump())
        raise SidecarSilent
