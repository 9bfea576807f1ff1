"""Harmless commands on spare connections, which fill one of Kiwi's batches, and their budget.

Nobody waits for their replies, so the event loop does not watch these connections.
"""

import asyncio
import math
import os
import socket
from contextlib import suppress
from time import monotonic, thread_time

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.engines.backend import ENGINE_HOST, greeting, is_welcome
from kiwi_sidecar.router.messages import Engine

BATCH_SIZE = 100
_FILLER = resp.pack([b"CONFIG", b"GET", b"-"])  # it joins a batch, and touches no data
_ROUNDS_BETWEEN_READS = 64
_RETRY_SECONDS = 1
# Sending a filler is the part that the router can time. Kiwi's share is in proportion to it.
_WHOLE_COST_FACTOR = 5
_SAVED_SECONDS = 0.1  # the budget of this long can be spent at once


class Budget:
    """Processor time for the fillers of all engines, in the router and in the engines."""

    def __init__(self) -> None:
        self.cores = 0.0
        self._paid_until = 0.0

    def set(self, cores: float) -> None:
        if cores != self.cores:
            self.cores, self._paid_until = cores, 0.0

    def ready_at(self) -> float:
        return self._paid_until

    def spend(self, seconds: float) -> None:
        earliest = monotonic() - _SAVED_SECONDS
        self._paid_until = max(self._paid_until, earliest) + seconds / self.cores


class Fillers:
    def __init__(self, engine: Engine, budget: Budget) -> None:
        self._is_allowed = False
        self._engine, self._budget = engine, budget
        self._sockets: list[socket.socket] = []
        self._descriptors: list[int] = []  # once all have logged in
        self._opening: asyncio.Task[None] | None = None
        self._rounds = 0

    def allow(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        if not is_allowed:
            self.close()

    def ready_at(self) -> float:
        """When `send` may be called. The first call opens the connections."""
        if self._descriptors:
            return self._budget.ready_at()
        if self._is_allowed and (not self._opening or self._opening.done()):
            self._opening = asyncio.create_task(self._open())
        return math.inf

    def send(self, count: int) -> None:
        began = thread_time()
        self._rounds += 1
        try:
            if self._rounds % _ROUNDS_BETWEEN_READS == 0:
                self._discard_replies()
            for descriptor in self._descriptors[:count]:
                os.write(descriptor, _FILLER)
        except OSError:
            self.close()
        self._budget.spend((thread_time() - began) * _WHOLE_COST_FACTOR)

    def close(self) -> None:
        if self._opening and not self._opening.done():
            self._opening.cancel()  # it closes what it has opened
        else:
            self._close_sockets()

    async def _open(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while len(self._sockets) < BATCH_SIZE - 1:
                self._sockets.append(stream := socket.socket())
                stream.setblocking(False)
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.sock_connect(stream, (ENGINE_HOST, self._engine.port))
                await loop.sock_sendall(stream, greeting(self._engine.password))
                if not is_welcome(await loop.sock_recv(stream, 4096)):
                    raise ConnectionRefusedError
            self._descriptors = [stream.fileno() for stream in self._sockets]
        except OSError:
            self._close_sockets()
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            if not self._descriptors:
                self._close_sockets()

    def _discard_replies(self) -> None:
        for stream in self._sockets:
            with suppress(BlockingIOError):
                stream.recv(65_536)

    def _close_sockets(self) -> None:
        with suppress(OSError):  # unread replies would reset the connections, which Kiwi logs
            self._discard_replies()
        for stream in self._sockets:
            stream.close()
        self._sockets, self._descriptors = [], []
