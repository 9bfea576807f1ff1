"""Asks an engine whether it serves.

A Redis client library would double this process's memory.
"""

import errno
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import hiredis

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.processes import instruments
from kiwi_sidecar.processes.launcher import Endpoint

TIMEOUT_SECONDS = 2
# No client can have written it: a large value would make each probe slow.
_PROBE_KEY = f"kiwi-store:probe:{secrets.token_hex(8)}".encode()
_EVERY_SECONDS = 1
_MISSES_ALLOWED = 2


class WrongAnswer(Exception):
    """Its text is a phrase that says what the engine did."""


class Connection:
    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self._reader = hiredis.Reader()

    def call(self, *arguments: bytes) -> object:
        """An error reply is returned, not raised."""
        self._stream.sendall(hiredis.pack_command(arguments))  # type: ignore[arg-type]
        try:
            while (reply := self._reader.gets()) is False:
                received = self._stream.recv(65536)
                if not received:
                    raise ConnectionResetError("the engine closed the connection")
                self._reader.feed(received)
        except hiredis.ProtocolError:
            raise WrongAnswer("does not speak RESP") from None
        return reply


@contextmanager
def logged_in(endpoint: Endpoint, timeout_seconds: float = TIMEOUT_SECONDS) -> Iterator[Connection]:
    with socket.create_connection((endpoint.address, endpoint.port), timeout_seconds) as stream:
        # Linux can give a client the very port that it dials, which would keep Kiwi from binding.
        if stream.getsockname() == stream.getpeername():
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
            raise ConnectionRefusedError
        connection = Connection(stream)
        if endpoint.password is not None:
            if not _is_error(connection.call(b"TYPE", _PROBE_KEY), "NOAUTH"):
                raise WrongAnswer("answers without the password")
            if _is_error(connection.call(b"AUTH", endpoint.password.encode())):
                raise WrongAnswer("rejects its own password")
        yield connection


def read_once(endpoint: Endpoint) -> None:
    """Raises `OSError` or `WrongAnswer`. PING would prove nothing: it never reaches storage."""
    with logged_in(endpoint) as connection:
        reply = connection.call(b"TYPE", _PROBE_KEY)
    if _is_error(reply):
        raise WrongAnswer(f"answers TYPE with {str(reply)!r}")


class Probe:
    """A read every second."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.loss: Exception | None = None  # the latest, after too many in a row
        self._misses = 0
        self._due_at = time.monotonic() + _EVERY_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def take(self) -> None:
        self._due_at = time.monotonic() + _EVERY_SECONDS
        try:
            with instruments.PROBES.time():
                read_once(self.endpoint)
        except (OSError, WrongAnswer) as error:
            instruments.PROBE_FAILURES.inc()
            self._misses += 1
            self.loss = error if self._misses > _MISSES_ALLOWED else None
        else:
            self._misses, self.loss = 0, None

    def silence(self, reason: ServiceReason, next_step: str) -> Finding | None:
        if (loss := self.loss) is None:
            return None
        return Finding(
            reason=reason,
            expected=f"an answer to a read within {TIMEOUT_SECONDS} s",
            found=f"{_MISSES_ALLOWED + 1} failures in a row ({loss})",
            next_step=next_step,
        )


def reserve_port(address: str) -> int:
    """Leaves it in TIME_WAIT, so that for a minute only a server that names it can have it."""
    with (
        socket.create_server((address, 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def check_port_is_free(endpoint: Endpoint) -> None:
    """Kiwi outlives a failed bind, and the port's owner might answer in its place."""
    family = socket.AF_INET6 if ip_address(endpoint.address).version == 6 else socket.AF_INET
    with socket.socket(family) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((endpoint.address, endpoint.port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise Refusal(
                ServiceReason.PORT_IN_USE,
                expected=f"port {endpoint.port} of {endpoint.address} to be free for the store",
                found="another process on it",
                next_step="Stop that process, or choose another port.",
            ) from None


def _is_error(reply: object, prefix: str = "") -> bool:
    return isinstance(reply, hiredis.ReplyError) and str(reply).startswith(prefix)
