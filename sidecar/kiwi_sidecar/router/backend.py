"""One connection to an engine, with one command on it at a time.

Kiwi's framing has two faults, and on a shared connection either would give one client's bytes to
another. An error may quote a key with its line breaks, and a reply that does not fit the socket's
buffer is cut short. So unless the first read holds one whole reply, a PING with a random word
follows the command, and the reply is all that comes before the echo.
"""

from __future__ import annotations

import asyncio
import secrets
from typing import TYPE_CHECKING, cast

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.request import Request

if TYPE_CHECKING:
    from kiwi_sidecar.router.pool import Pool

# Being no error is not enough: a connection to a closed loopback port can meet itself, and echo.
_IN_EVERY_GREETING = resp.bulk(b"server")
_CUT_SHORT = resp.error(
    "ERR the engine ran the command but sent only part of its large reply; ask for less at a time"
)


class Backend(asyncio.Protocol):
    def __init__(self, pool: Pool, protocol: int) -> None:
        self.pool = pool
        self.protocol = protocol
        self.request: Request | None = None
        self.is_greeting = True
        self.is_lost = False
        self._transport: asyncio.Transport
        self._part = 0
        self._echo = b""
        self._received = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.greet(self.protocol)

    def greet(self, protocol: int) -> None:
        """The login and the protocol are all the state that this connection ever has."""
        self.protocol, self.is_greeting = protocol, True
        password = self.pool.engine.password.encode()
        self._transport.write(
            resp.pack([b"HELLO", b"%d" % protocol, b"AUTH", b"default", password])
        )

    def send(self, request: Request, part: int, words: list[bytes]) -> None:
        self.request, self._part = request, part
        self.pool.pacer.send(self._transport, resp.pack(words))

    def data_received(self, data: bytes) -> None:
        self.pool.host.count_bytes(len(data))
        request, part = self.request, self._part  # once freed, it may carry the next at once
        if request is None and not self.is_greeting:
            self.close()
            return
        reply = data if not self._echo and resp.is_whole(data) else self._collect(data)
        if reply is None:
            return
        if request is not None:
            self.request = None
            self.pool.pacer.settle()
            self.pool.free(self)
            self.pool.host.take_reply(request, part, reply)
        elif _IN_EVERY_GREETING in reply:
            self.pool.take_greeted(self)
        else:
            self.close()

    def _collect(self, data: bytes) -> bytes | None:
        if not self._echo:
            word = secrets.token_hex(16).encode()
            self._echo = resp.bulk(word)
            self._transport.write(resp.pack([b"PING", word]))
        received = self._received
        received += data
        is_unwanted = self.request is not None and self.request.asker.is_gone
        if self.request is not None:
            self.request.size += len(data)
        if not received.endswith(self._echo):
            if is_unwanted:
                del received[: -len(self._echo)]
            return None
        del received[-len(self._echo) :]
        reply, self._received, self._echo = bytes(received), bytearray(), b""
        if resp.is_error(reply):
            return resp.error(reply[1:].removesuffix(b"\r\n"))
        return reply if not is_unwanted and resp.is_whole(reply) else _CUT_SHORT

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close(self) -> None:
        if self.is_lost:
            return
        self.is_lost = True
        self._transport.abort()
        request, self.request = self.request, None
        self.pool.forget(self)
        if request is not None:
            self.pool.pacer.settle()
            self.pool.host.take_reply(request, self._part, None)
