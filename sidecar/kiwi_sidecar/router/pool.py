"""The connections to one start of one engine. They open on demand, and go to requests in turn."""

import asyncio
import logging
from collections import deque
from typing import Protocol

from kiwi_sidecar.router.backend import Backend
from kiwi_sidecar.router.messages import Engine
from kiwi_sidecar.router.pacing import Pacer
from kiwi_sidecar.router.request import Request

_ENGINE_HOST = "127.0.0.1"
_RETRY_SECONDS = 0.02
_MOST_GREETINGS = 100  # below an engine's listen backlog, where a dropped SYN costs a second
_SILENT_SECONDS = 1
_OTHER_PROTOCOL = {2: 3, 3: 2}

log = logging.getLogger(__name__)


class Host(Protocol):
    def count_bytes(self, count: int) -> None: ...

    def take_connection(self, request: Request, backend: Backend) -> None: ...

    def take_reply(self, request: Request, part: int, reply: bytes | None) -> None: ...

    def replan_soon(self) -> None: ...


class Pool:
    def __init__(self, host: Host, instance: int, engine: Engine) -> None:
        self.host = host
        self.instance = instance
        self.engine = engine
        self.capacity = 0
        self.is_down = False
        self.pacer = Pacer()
        self.backends: set[Backend] = set()
        self.idle: dict[int, list[Backend]] = {2: [], 3: []}
        self._queues: dict[int, deque[Request]] = {2: deque(), 3: deque()}
        self._greetings = {2: 0, 3: 0}
        self._connecting: dict[Backend, asyncio.Task[None]] = {}
        self._retry: asyncio.TimerHandle | None = None
        self._silent_seconds = 0.0
        self._is_retired = False

    def enqueue(self, request: Request) -> None:
        """For when no connection is idle. The host is given one later."""
        self._queues[request.protocol].append(request)
        self._grow()

    def clear_queues(self) -> None:
        for queue in self._queues.values():
            queue.clear()

    def free(self, backend: Backend) -> None:
        self._silent_seconds = 0
        if self._is_retired or backend.is_lost:
            backend.close()
            return
        if self.is_down:
            self._set_down(False)
        queue = self._queues[backend.protocol]
        while queue and queue[0].asker.is_gone:
            queue.popleft()
        other = _OTHER_PROTOCOL[backend.protocol]
        if self._queues[other] and self._is_owed_a_connection(other):
            self._convert(backend, other)
        elif queue:
            self.host.take_connection(queue.popleft(), backend)
        else:
            self.idle[backend.protocol].append(backend)

    def take_greeted(self, backend: Backend) -> None:
        backend.is_greeting = False
        self._greetings[backend.protocol] -= 1
        self.free(backend)
        self._grow()

    def forget(self, backend: Backend) -> None:
        self.backends.discard(backend)
        if backend in self.idle[backend.protocol]:
            self.idle[backend.protocol].remove(backend)
        if self._is_retired:
            return
        if backend.is_greeting:
            self._greetings[backend.protocol] -= 1
            if self._retry is None:
                self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._try_again)
            if all(one.is_greeting for one in self.backends):
                self._set_down(True)
        self._grow()

    def watch(self, elapsed_seconds: float) -> None:
        """Requests that queue for a hung engine must not sit on the connections of the others."""
        is_awaited = any(self._queues.values())
        self._silent_seconds = self._silent_seconds + elapsed_seconds if is_awaited else 0
        if self._silent_seconds > _SILENT_SECONDS:
            self._set_down(True)

    def retire(self) -> None:
        """Replies in flight still come in."""
        self._is_retired = True
        self.clear_queues()
        if self._retry:
            self._retry.cancel()
        for backend in self.backends - self._connecting.keys():
            if backend.request is None:
                backend.close()

    def _is_owed_a_connection(self, protocol: int) -> bool:
        """Whether no more can open, and its first request with none coming has waited longest."""
        queue, coming = self._queues[protocol], self._greetings[protocol]
        if self._has_room() or len(queue) <= coming:
            return False
        rivals = self._queues[_OTHER_PROTOCOL[protocol]]
        return not rivals or (queue[coming].waiting_since or 0) < (rivals[0].waiting_since or 0)

    def _has_room(self) -> bool:
        return len(self.backends) < self.capacity and self._retry is None

    def _grow(self) -> None:
        for protocol, queue in self._queues.items():
            spare = self.idle[_OTHER_PROTOCOL[protocol]]
            while self._greetings[protocol] < min(len(queue), _MOST_GREETINGS):
                if self._has_room():
                    self._open(protocol)
                elif spare:
                    self._convert(spare.pop(), protocol)
                else:
                    break
        if self.is_down and self._has_room() and not any(self._greetings.values()):
            self._open(2)  # to notice when the engine is back

    def _try_again(self) -> None:
        self._retry = None
        self._grow()

    def _convert(self, backend: Backend, protocol: int) -> None:
        self._greetings[protocol] += 1
        backend.greet(protocol)

    def _open(self, protocol: int) -> None:
        backend = Backend(self, protocol)
        self.backends.add(backend)
        self._greetings[protocol] += 1
        self._connecting[backend] = asyncio.create_task(self._connect(backend))

    async def _connect(self, backend: Backend) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.create_connection(lambda: backend, _ENGINE_HOST, self.engine.port)
        except OSError:
            self.forget(backend)
        else:
            if self._is_retired:
                backend.close()
        finally:
            del self._connecting[backend]

    def _set_down(self, is_down: bool) -> None:
        if is_down != self.is_down:
            self.is_down = is_down
            state = "does not answer, or refuses the login" if is_down else "answers again"
            log.warning("The engine of instance %d %s", self.instance, state)
            self.host.replan_soon()
