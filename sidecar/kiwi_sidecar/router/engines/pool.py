"""The connections to one start of one engine.

One is always kept, which shows whether the engine is up. More open on demand, and go to those who
wait in turn.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.engines.backend import ENGINE_HOST, Backend
from kiwi_sidecar.router.engines.batching import Batcher
from kiwi_sidecar.router.engines.fillers import Budget, Fillers
from kiwi_sidecar.router.messages import Engine

# Is offered a connection, or None when it is to stop waiting. Says whether it has taken one.
Waiter = Callable[[Backend | None], bool]

_RETRY_SECONDS = 0.02
_MOST_GREETINGS = 100  # below an engine's listen backlog, where a dropped SYN costs a second
_HARMLESS_READ = resp.pack([b"TYPE", b""])

log = logging.getLogger(__name__)


class Pool:
    def __init__(
        self,
        number: int,
        engine: Engine,
        capacity: int,
        budget: Budget,
        on_change: Callable[[], None],
    ) -> None:
        self.number = number
        self.engine = engine
        self.capacity = capacity
        self.is_up = False
        self.is_down = False  # it is neither until the first connection has been tried
        self.fillers = Fillers(engine, budget)
        self.batcher = Batcher(self.fillers)
        self.backends: set[Backend] = set()
        self.idle: list[Backend] = []
        self._on_change = on_change
        self._queue: deque[Waiter] = deque()
        self._greetings = 0
        self._connecting: dict[Backend, asyncio.Task[None]] = {}
        self._retry: asyncio.TimerHandle | None = None
        self._is_retired = False
        self._grow()

    def enqueue(self, waiter: Waiter) -> None:
        """For when none is idle."""
        self._queue.append(waiter)
        if len(self.backends) < self.capacity:
            self._grow()

    def next_free(self) -> asyncio.Future[Backend | None]:
        turn: asyncio.Future[Backend | None] = asyncio.get_running_loop().create_future()

        def take(backend: Backend | None) -> bool:
            if is_waiting := not turn.done():
                turn.set_result(backend)
            return is_waiting

        self.enqueue(take)
        return turn

    def watch(self, now: float, reply_seconds: float) -> None:
        for backend in list(self.backends) if self.batcher.owed else ():
            backend.watch(now, reply_seconds)

    async def drain(self) -> None:
        """Returns once the engine has ended, or has run all that it was sent before.

        Kiwi runs one batch at a time. The first read may share its batch with an earlier command.
        """
        while any(backend.is_overdue for backend in self.backends):
            await asyncio.sleep(_RETRY_SECONDS)
        answered = 0
        while answered < 2 and not self._is_retired:
            backend = self.idle.pop() if self.idle else await self.next_free()
            reply = await backend.ask(_HARMLESS_READ) if backend and not backend.is_lost else None
            if reply and not resp.is_error(reply):
                answered += 1
            else:
                await asyncio.sleep(_RETRY_SECONDS)

    def free(self, backend: Backend) -> None:
        if self._is_retired or backend.is_lost:
            backend.close()
            return
        while self._queue:
            if self._queue.popleft()(backend):
                return
        self.idle.append(backend)

    def take_greeted(self, backend: Backend) -> None:
        backend.is_greeting = False
        self._greetings -= 1
        if self.is_down:
            log.warning("Engine %d answers again", self.number)
        self.is_down = False
        self.free(backend)
        self._set_up(True)
        self._grow()

    def forget(self, backend: Backend) -> None:
        self.backends.discard(backend)
        if backend in self.idle:
            self.idle.remove(backend)
        if self._is_retired:
            return
        if backend.is_greeting:
            self._greetings -= 1
            if self._retry is None:
                self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._try_again)
        if len(self.backends) == self._greetings:
            self._set_up(False)
            if backend.is_greeting and not self.is_down:
                self.is_down = True
                log.warning("Engine %d does not answer, or refuses the login", self.number)
        self._grow()

    def retire(self) -> None:
        """Replies in flight still come in."""
        self._is_retired = True
        self.fillers.allow(False)
        self._send_away()
        if self._retry:
            self._retry.cancel()
        for backend in self.backends - self._connecting.keys():
            if backend.answer is None:
                backend.close()

    def _grow(self) -> None:
        if self._retry or self._is_retired:
            return
        wanted = min(len(self._queue), _MOST_GREETINGS) if self.is_up else 1
        while self._greetings < wanted and len(self.backends) < self.capacity:
            backend = Backend(self, self.engine.password)
            self.backends.add(backend)
            self._greetings += 1
            self._connecting[backend] = asyncio.create_task(self._connect(backend))

    def _try_again(self) -> None:
        self._retry = None
        self._grow()

    async def _connect(self, backend: Backend) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.create_connection(lambda: backend, ENGINE_HOST, self.engine.port)
        except OSError:
            if not backend.is_lost:
                self.forget(backend)
        else:
            if self._is_retired:
                backend.close()
        finally:
            del self._connecting[backend]

    def _set_up(self, is_up: bool) -> None:
        if is_up != self.is_up:
            self.is_up = is_up
            self._on_change()
            if not is_up:
                self.fillers.close()
                self._send_away()

    def _send_away(self) -> None:
        queue, self._queue = self._queue, deque()
        for waiter in queue:
            waiter(None)
