"""Times one engine's commands around Kiwi's batching.

Kiwi runs what it has gathered once it has 100 commands, or once none has come for 10 ms. Each new
command starts that time again, so a steady trickle is kept waiting for 100 commands.

Two things cut the wait. Commands go in bursts: a few milliseconds after the first, further ones are
kept back until Kiwi has run those that it has. And while the budget lasts, `fillers` top the batch
up to 100, so that it runs at once.

What Kiwi has gathered is only estimated. A wrong estimate costs some time, and never a reply.
"""

import asyncio
import math
from time import monotonic

from kiwi_sidecar.router.engines.fillers import BATCH_SIZE, Fillers

_KIWI_WAIT_SECONDS = 0.01
_BURST_SECONDS = 0.005
_OVERDUE_SECONDS = 0.015  # by then the batch is running
_TOO_LATE_SECONDS = 0.008  # for fillers to gain anything
# How long the clients that were just answered get to send their next requests.
_RETURN_SECONDS = 0.001
_RETURN_SECONDS_PER_CLIENT = 0.000_06
_MOST_AWAITED = 10_000
_LEFT_BEHIND_SECONDS = 0.003
# Only an engine that has kept this many batches in a row waiting is topped up. After some top-ups
# it must show the wait again, and each time that it does, it gets four times as many.
_WAITS_TO_BELIEVE = 3
_FIRST_TOP_UPS = 256
_MOST_RAISES = 3


class Batcher:
    def __init__(self, fillers: Fillers) -> None:
        self.owed = 0  # replies, to commands that are running, gathered or unsent
        self._fillers = fillers
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[asyncio.Transport, bytes]] = []
        self._gathered = 0
        self._burst_ends_at = math.inf
        self._sent_at = self._answered_at = 0.0
        self._is_just_answered = False  # since the last look
        self._is_partly_answered = False
        self._is_topped_up = False  # the batch that is running
        self._awaited: set[int] = set()  # clients that were just answered, and may send more
        self._waits_in_a_row = 0
        self._top_ups_left = 0
        self._is_look_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def send(self, transport: asyncio.Transport, command: bytes, client: int) -> None:
        self.owed += 1
        self._awaited.discard(client)
        self._unsent.append((transport, command))
        if not self._is_look_due:
            self._look_soon()

    def settle(self, client: int) -> None:
        """A reply has come, or never will."""
        self._awaited.add(client)
        self.owed -= 1
        self._is_just_answered = True
        if not self._is_look_due:
            self._look_soon()

    @property
    def _running(self) -> int:
        return self.owed - self._gathered - len(self._unsent)

    def _look_soon(self) -> None:
        """Once for a whole turn of the event loop. Commands that leave together wake Kiwi's
        threads only once, which saves a quarter of the time in both processes."""
        self._is_look_due = True
        self._loop.call_soon(self._look)

    def _look(self) -> None:
        self._is_look_due = False
        now = monotonic()
        self._estimate(now)
        running, waiting = self._running, self._gathered + len(self._unsent)
        top_up_at = self._top_up_time(now, waiting) if waiting and not running else math.inf
        if running or not self._gathered:
            self._burst_ends_at = now + _BURST_SECONDS
        # One that overtook a filler would join that batch, and leave the next one short.
        self._is_topped_up &= running > 0
        is_in_burst = now <= self._burst_ends_at and not self._is_topped_up
        if is_in_burst or waiting >= BATCH_SIZE or top_up_at <= now:
            self._send_unsent(now)
        if top_up_at <= now:
            self._fillers.send(BATCH_SIZE - waiting)
            self._top_ups_left -= 1
            self._gathered, self._is_partly_answered, self._is_topped_up = 0, False, True
            self._awaited.clear()
        elif self._may_be_left_behind():
            self._look_at(self._answered_at + _LEFT_BEHIND_SECONDS, now)
        elif self._unsent:
            self._look_at(min(top_up_at, self._sent_at + _OVERDUE_SECONDS), now)
        else:
            self._look_at(top_up_at, now)

    def _estimate(self, now: float) -> None:
        if len(self._awaited) > _MOST_AWAITED:
            self._awaited.clear()
        if self._is_just_answered:
            if self._running < 0:  # Kiwi has run what it had, without being given a full batch
                self._note_wait(now - max(self._sent_at, self._answered_at))
                self._gathered = 0
                if len(self._awaited) > BATCH_SIZE:  # they would have filled it
                    self._awaited.clear()
            self._answered_at, self._burst_ends_at = now, now + _BURST_SECONDS
            self._is_just_answered, self._is_partly_answered = False, True
        elif self._may_be_left_behind() and now >= self._answered_at + _LEFT_BEHIND_SECONDS:
            self._gathered = (self._gathered + self._running) % BATCH_SIZE
            self._is_partly_answered = False
        elif self._unsent and now >= self._sent_at + _OVERDUE_SECONDS:
            self._gathered, self._is_topped_up = 0, False

    def _send_unsent(self, now: float) -> None:
        if self._unsent:
            unsent, self._unsent = self._unsent, []
            self._gathered, self._sent_at = (self._gathered + len(unsent)) % BATCH_SIZE, now
            for transport, command in unsent:
                if not transport.is_closing():
                    transport.write(command)

    def _may_be_left_behind(self) -> bool:
        """A command that is not ours, such as a probe, can take the place of one in a batch."""
        return (
            0 < self._running < BATCH_SIZE and self._is_partly_answered and self._top_ups_left > 0
        )

    def _note_wait(self, seconds: float) -> None:
        if seconds < _TOO_LATE_SECONDS and not self._top_ups_left:  # or a filler may have helped
            self._waits_in_a_row = 0
        elif _KIWI_WAIT_SECONDS <= seconds < _OVERDUE_SECONDS:
            self._waits_in_a_row += 1
            if (further := self._waits_in_a_row - _WAITS_TO_BELIEVE) >= 0:
                self._top_ups_left = _FIRST_TOP_UPS * 4 ** min(further, _MOST_RAISES)

    def _top_up_time(self, now: float, waiting: int) -> float:
        if not self._top_ups_left or waiting >= BATCH_SIZE:
            return math.inf
        seconds = _RETURN_SECONDS + _RETURN_SECONDS_PER_CLIENT * min(len(self._awaited), BATCH_SIZE)
        at = max(now, self._answered_at + seconds) if self._awaited else now
        if self._gathered and at > max(self._sent_at, self._answered_at) + _TOO_LATE_SECONDS:
            return math.inf
        # It does not wait for the budget. That grows while Kiwi's own timer runs this batch free.
        return at if self._fillers.ready_at() <= at else math.inf

    def _look_at(self, moment: float, now: float) -> None:
        if moment < self._timer_at:
            if self._timer:
                self._timer.cancel()
            # The loop's timers count whole milliseconds, and a shorter one would not wait at all.
            self._timer = self._loop.call_later(max(moment - now, 0.001), self._on_timer)
            self._timer_at = moment

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if not self._is_look_due:
            self._look_soon()  # after the replies that are waiting to be read
