"""Asks an engine whether it serves. A Redis client library would double this process's memory."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import hiredis

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.service.orders import Terms
from kiwi_sidecar.service.reasons import ServiceReason

TIMEOUT_SECONDS = 2
_PROBE_KEY = b"kiwi-store:probe"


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
def logged_in(terms: Terms, timeout_seconds: float = TIMEOUT_SECONDS) -> Iterator[Connection]:
    address = ip_address(terms.address)
    host = {4: "127.0.0.1", 6: "::1"}[address.version] if address.is_unspecified else terms.address
    with socket.create_connection((host, terms.port), timeout_seconds) as stream:
        # Linux can give a client the very port that it dials, which would keep Kiwi from binding.
        if stream.getsockname() == stream.getpeername():
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
            raise ConnectionRefusedError
        connection = Connection(stream)
        if terms.password is not None:
            if not _is_error(connection.call(b"GET", _PROBE_KEY), "NOAUTH"):
                raise WrongAnswer("answers without the password")
            if _is_error(connection.call(b"AUTH", terms.password.encode())):
                raise WrongAnswer("rejects its own password")
        yield connection


def read_once(terms: Terms) -> None:
    """Raises `OSError` or `WrongAnswer`. PING would prove nothing: it never reaches storage."""
    with logged_in(terms) as connection:
        reply = connection.call(b"GET", _PROBE_KEY)
    if _is_error(reply) and "WRONGTYPE" not in str(reply):
        raise WrongAnswer(f"answers GET with {str(reply)!r}")


def free_port(address: str) -> int:
    with socket.create_server((address, 0)) as listener:
        return int(listener.getsockname()[1])


def check_port_is_free(terms: Terms) -> None:
    """Kiwi outlives a failed bind, and the port's owner might answer in its place."""
    family = socket.AF_INET6 if ip_address(terms.address).version == 6 else socket.AF_INET
    with socket.socket(family) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((terms.address, terms.port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise Refusal(
                ServiceReason.PORT_IN_USE,
                expected=f"port {terms.port} of {terms.address} to be free for the engine",
                found="another process on it",
                next_step="Stop that process, or choose another port.",
            ) from None


def _is_error(reply: object, prefix: str = "") -> bool:
    return isinstance(reply, hiredis.ReplyError) and str(reply).startswith(prefix)
