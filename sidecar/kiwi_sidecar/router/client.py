"""One client's connection.

Replies leave in the order of the requests. A write starts when all before it has been answered, and
nothing starts until it has been answered too; reads that follow each other overlap.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING, cast

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.commands import COMMANDS
from kiwi_sidecar.router.parser import WORD_OVERHEAD_BYTES, BadRequest, Parser, TooLarge
from kiwi_sidecar.router.request import Request
from kiwi_sidecar.router.session import NO_LOGIN, Session

if TYPE_CHECKING:
    from kiwi_sidecar.router.clients import Clients

MOST_OVERLAPPED_READS = 64
BYTES_BEFORE_LOGIN = 16_384
_FIRST_WINDOW = 4  # until replies have shown themselves small
_OVERLAPPED_REPLY_BYTES = 4 << 20
_READ_AHEAD_BYTES = 65_536
_STEPS_PER_TURN = 256  # then other clients have theirs
_STEPS_BEFORE_LOGIN = 4  # so that thousands of strangers cannot make a turn last seconds
_LINGER_SECONDS = 5
_IMPATIENT_SECONDS = 0.1


class Client(asyncio.Protocol):
    def __init__(self, clients: Clients) -> None:
        self.session = Session(lambda: clients.password)
        self.is_gone = False
        self._clients = clients
        self._dispatcher = clients.dispatcher
        self._transport: asyncio.Transport
        self._parser = Parser()
        self._unanswered: deque[Request | bytes] = deque()
        self._next_write: Request | None = None
        self._is_writing = False
        self._window = _FIRST_WINDOW
        self._is_reading = True
        self._is_backed_up = False
        self._has_sent_all = False
        self._is_ending = False

    @property
    def buffered_bytes(self) -> int:
        total = self._parser.buffered_bytes + self._transport.get_write_buffer_size()
        for one in (*self._unanswered, self._next_write or b""):
            if isinstance(one, bytes):
                total += len(one)
            else:
                total += max(one.size, len(one.reply or b""))
                total += WORD_OVERHEAD_BYTES * len(one.words)
        return total

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._clients.admit(self)

    def data_received(self, data: bytes) -> None:
        if self._is_ending:
            return
        is_busy = self._unanswered or self._next_write or self._is_backed_up
        if is_busy or not self.session.has_logged_in:
            self._parser.unread += data
        elif words := self._parser.read_lone(data, self._clients.request_bytes):
            self._start(words)
            if self._unanswered and not isinstance(self._unanswered[0], bytes):
                self._clients.count_bytes(len(data))
                return
        self.advance()
        self._clients.count_bytes(len(data))

    def eof_received(self) -> bool:
        """A client that shuts its side at once still gets its replies.

        One that does so after waiting has timed out, and its request must not land on top of what
        it writes next on a new connection.
        """
        self._has_sent_all = True
        now = time.monotonic()
        if self.is_gone or any(
            now - (one.waiting_since or now) > _IMPATIENT_SECONDS
            for one in self._unanswered
            if isinstance(one, Request)
        ):
            self._forget_requests()
            return False
        self.advance()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget_requests()
        self._clients.forget(self)

    def pause_writing(self) -> None:
        self._is_backed_up = True
        asyncio.get_running_loop().call_soon(self.advance)

    def resume_writing(self) -> None:
        self._is_backed_up = False
        asyncio.get_running_loop().call_soon(self.advance)

    def drop(self, error: str, *, linger: bool) -> None:
        """Ends the connection now. The error is left out if earlier replies are still unread."""
        if self.is_gone or self._transport.get_write_buffer_size():
            self._forget_requests()
            self._transport.abort()
            return
        self._transport.write(resp.error(error))
        self._close(linger=linger)

    def advance(self) -> None:
        """Sends the replies that are due, and starts what may start."""
        if self.is_gone:
            return
        self._send_replies()
        if self._parser.unread or self._next_write or not self._is_reading or self._has_sent_all:
            self._start_more()
        if self._is_ending and not self._unanswered and not self.is_gone:
            self._close(linger=not self._has_sent_all)

    def _send_replies(self) -> None:
        unanswered = self._unanswered
        while unanswered:
            first = unanswered[0]
            reply = first if isinstance(first, bytes) else first.reply
            if reply is None:
                return
            unanswered.popleft()
            self._is_writing = False
            self._window = min(
                self._window + 1, MOST_OVERLAPPED_READS, 1 + _OVERLAPPED_REPLY_BYTES // len(reply)
            )
            self._transport.write(reply)

    def _start_more(self) -> None:
        for _ in range(_STEPS_PER_TURN if self.session.has_logged_in else _STEPS_BEFORE_LOGIN):
            if not self._may_start():
                break
            if write := self._next_write:
                self._next_write = None
                self._submit(write)
                continue
            words = self._read()
            if words:
                self._start(words)
            self._send_replies()
            if words is None:
                break
        else:
            asyncio.get_running_loop().call_soon(self.advance)
            self._set_reading(False)
            return
        # A client that sends its whole pipeline before it reads would never get to reading if we
        # stopped as well. The limit on all buffers bounds it.
        self._set_reading(
            self._may_start()
            or len(self._parser.unread) < _READ_AHEAD_BYTES
            or (self._is_backed_up and self.session.has_logged_in)
        )

    def _may_start(self) -> bool:
        if self._is_backed_up or self._is_ending:
            return False
        return not self._unanswered or (
            not (self._is_writing or self._next_write)
            and len(self._unanswered) < self._window
            and len(self._dispatcher.waiting) < self._clients.crowd
        )

    def _read(self) -> list[bytes] | None:
        has_logged_in = self.session.has_logged_in
        most_bytes = self._clients.request_bytes if has_logged_in else BYTES_BEFORE_LOGIN
        try:
            words = self._parser.read(most_bytes)
        except TooLarge:
            code, when = (
                ("ERR Protocol error:", "") if has_logged_in else ("NOAUTH", " before AUTH")
            )
            self._end_with(f"{code} a request{when} may have at most {most_bytes} bytes")
        except BadRequest as fault:
            self._end_with(f"ERR Protocol error: {fault}")
        else:
            if words is None and self._has_sent_all:
                self._is_ending = True
            return words
        return None

    def _end_with(self, error: str) -> None:
        self._unanswered.append(resp.error(error))
        self._is_ending = True

    def _start(self, words: list[bytes]) -> None:
        session = self.session
        command = COMMANDS.get(words[0]) or COMMANDS.get(words[0].lower())
        if command is None:
            self._unanswered.append(session.answer(words))
            self._is_ending = session.has_quit
        elif not session.has_logged_in:
            self._unanswered.append(NO_LOGIN)
        else:
            request = Request(self, command, words, session.protocol, self._parser.size)
            if command.is_write and self._unanswered:
                self._next_write = request
            else:
                self._submit(request)

    def _submit(self, request: Request) -> None:
        self._is_writing = request.command.is_write
        self._unanswered.append(request)
        self._dispatcher.taken += 1
        self._dispatcher.submit(request)

    def _set_reading(self, is_reading: bool) -> None:
        if is_reading != self._is_reading and not self._has_sent_all:
            self._is_reading = is_reading
            if is_reading:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()

    def _close(self, *, linger: bool) -> None:
        """Lingering lets a client that is still sending read our last reply, not a reset."""
        self._forget_requests()
        if linger and not self._has_sent_all and not self._transport.is_closing():
            self._transport.write_eof()
            self._set_reading(True)
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._transport.close)
        else:
            self._transport.close()

    def _forget_requests(self) -> None:
        self.is_gone = self._is_ending = True
        self._parser, self._next_write = Parser(), None
        self._unanswered.clear()
