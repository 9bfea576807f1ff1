"""One connection to an engine, with one command on it at a time.

Kiwi's framing has two faults, and on a shared connection either would give one client's bytes to
another. An error may quote a key with its line breaks, and a reply that does not fit the socket's
buffer is cut short. So unless the first read holds one whole reply, a PING with a random word
follows the command, and the reply is all that comes before the echo.
"""

import asyncio
import secrets
from collections.abc import Callable
from time import monotonic
from typing import Protocol, cast

from kiwi_sidecar.router import resp

ENGINE_HOST = "127.0.0.1"
LOST = None
CUT_SHORT = b""
THROWN_AWAY = b"?"
Reply = bytes | None  # or one of the three above
# Told of each growth and shrinking of a large reply's buffer. False has the reply thrown away.
Meter = Callable[[int], bool]

_ECHO_SECONDS = 5  # the echo itself can be cut short


class Sender(Protocol):
    def send(self, transport: asyncio.Transport, command: bytes, client: int) -> None: ...

    def settle(self, client: int) -> None: ...


class Owner(Protocol):
    @property
    def batcher(self) -> Sender: ...

    def free(self, backend: "Backend") -> None: ...

    def take_greeted(self, backend: "Backend") -> None: ...

    def forget(self, backend: "Backend") -> None: ...


def greeting(password: str) -> bytes:
    return resp.pack([b"HELLO", b"2", b"AUTH", b"default", password.encode()])


def is_welcome(reply: bytes) -> bool:
    """Being no error is not enough: a connection to a closed loopback port can meet itself."""
    return resp.bulk(b"server") in reply


def _ignore(reply: Reply) -> None:
    pass


def _unmetered(count: int) -> bool:
    return True


class Backend(asyncio.Protocol):
    def __init__(self, owner: Owner, password: str) -> None:
        self.is_greeting = True
        self.is_lost = False
        self.is_overdue = False
        self.answer: Callable[[Reply], None] | None = None  # while a reply is owed
        self._owner, self._batcher = owner, owner.batcher
        self._password = password
        self._transport: asyncio.Transport
        self._meter: Meter = _unmetered
        self._client = 0  # the number of the one whose command it carries
        self._silent_since = 0.0
        self._echo = b""
        self._received = bytearray()
        self._is_wanted = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(greeting(self._password))

    def send(
        self, command: bytes, answer: Callable[[Reply], None], meter: Meter, client: int
    ) -> None:
        """`answer` is called once, and not before this returns."""
        self.answer, self._meter, self._silent_since = answer, meter, monotonic()
        self._client = client
        self._batcher.send(self._transport, command, client)

    def ask(
        self, command: bytes, meter: Meter = _unmetered, client: int = 0
    ) -> asyncio.Future[Reply]:
        reply = asyncio.get_running_loop().create_future()
        self.send(command, reply.set_result, meter, client)
        return reply

    def watch(self, now: float, reply_seconds: float) -> None:
        """Frees the asker from an engine that hangs. Only a reply shows that the command ran."""
        if self._echo and now - self._silent_since > _ECHO_SECONDS:
            self.close()
        elif self.answer and not self.is_overdue and now - self._silent_since > reply_seconds:
            answer, self.answer = self.answer, _ignore
            self._meter, self.is_overdue = _unmetered, True
            answer(LOST)

    def data_received(self, data: bytes) -> None:
        answer = self.answer
        if answer is None and not self.is_greeting:
            self.close()
            return
        reply = data if not self._echo and resp.is_whole(data) else self._collect(data)
        if reply is None:
            return
        if answer is not None:
            self.answer, self._meter, self.is_overdue = None, _unmetered, False
            self._batcher.settle(self._client)
            answer(reply)
            self._owner.free(self)
        elif is_welcome(reply):
            self._owner.take_greeted(self)
        else:
            self.close()

    def _collect(self, data: bytes) -> bytes | None:
        if not self._echo:
            word = secrets.token_hex(16).encode()
            self._echo, self._is_wanted = resp.bulk(word), True
            self._transport.write(resp.pack([b"PING", word]))
        self._silent_since = monotonic()
        received = self._received
        received += data
        self._is_wanted &= self._meter(len(data))
        if not received.endswith(self._echo):
            if not self._is_wanted:
                self._meter(-max(len(received) - len(self._echo), 0))
                del received[: -len(self._echo)]
            return None
        self._meter(-len(received))
        del received[-len(self._echo) :]
        reply, self._received, self._echo = bytes(received), bytearray(), b""
        if not self._is_wanted:
            return THROWN_AWAY
        if resp.is_error(reply):
            return resp.error(reply[1:].removesuffix(b"\r\n"))
        return reply if resp.is_whole(reply) else CUT_SHORT

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close(self) -> None:
        if self.is_lost:
            return
        self.is_lost = True
        self._transport.abort()
        self._meter(-len(self._received))
        self._received = bytearray()
        answer, self.answer = self.answer, None
        self._owner.forget(self)
        if answer is not None:
            self._batcher.settle(self._client)
            answer(LOST)
