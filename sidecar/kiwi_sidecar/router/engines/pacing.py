"""Times commands around Kiwi's batching.

Kiwi runs what it has gathered once it has 100 commands, or once none has come for 10 ms. Each new
command starts that time again. With several engines, the clients that one has just answered would
keep putting off the batches of the others. So a command waits while a batch is nearly due.
"""

import asyncio
from time import monotonic

# From half way, the wait costs the new command less than it saves each gathered one.
_NEARLY_DUE_SECONDS = 0.005
_OVERDUE_SECONDS = 0.015


class Pacer:
    def __init__(self) -> None:
        self.owed = 0  # replies, to commands that are sent or deferred
        self._last_traffic = 0.0
        self._deferred: list[tuple[asyncio.Transport, bytes]] = []
        self._timer: asyncio.TimerHandle | None = None

    def send(self, transport: asyncio.Transport, command: bytes) -> None:
        now = monotonic()
        quiet = now - self._last_traffic
        if self._timer is None and self.owed and _NEARLY_DUE_SECONDS < quiet < _OVERDUE_SECONDS:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_OVERDUE_SECONDS - quiet, self._flush)
        self.owed += 1
        if self._timer is None:
            self._last_traffic = now
            transport.write(command)
        else:
            self._deferred.append((transport, command))

    def settle(self) -> None:
        """A reply has come, or never will."""
        self.owed -= 1
        self._last_traffic = monotonic()
        if self._timer is not None:
            self._timer.cancel()
            self._flush()

    def _flush(self) -> None:
        deferred, self._deferred, self._timer = self._deferred, [], None
        self._last_traffic = monotonic()
        for transport, command in deferred:
            if not transport.is_closing():
                transport.write(command)
