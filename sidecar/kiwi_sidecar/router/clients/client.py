"""One client's connection. It has one job at a time, so its replies leave in order."""

import asyncio
import ssl
import time
from collections import deque
from typing import NamedTuple, Protocol, cast

from kiwi_sidecar.router import execution, resp
from kiwi_sidecar.router.clients.admission import admit, follower
from kiwi_sidecar.router.clients.parser import BadRequest, Parser, RequestTooLarge
from kiwi_sidecar.router.clients.pipeline import MOST_BYTES, Pipeline
from kiwi_sidecar.router.clients.tls import TlsStream
from kiwi_sidecar.router.execution.context import Context
from kiwi_sidecar.router.execution.database import MOST_AT_ONCE, Database
from kiwi_sidecar.router.execution.job import Job
from kiwi_sidecar.router.execution.relay import Relay
from kiwi_sidecar.router.execution.request import WORD_OVERHEAD_BYTES, Request
from kiwi_sidecar.router.execution.session import Session

BYTES_BEFORE_LOGIN = 16_384
_FIRST_WINDOW = 16  # requests that overlap, until replies have shown themselves small
_OVERLAPPED_REPLY_BYTES = 4 << 20
_READ_AHEAD_BYTES = 65_536
_STEPS_PER_TURN = 256  # then other clients have theirs
_STEPS_BEFORE_LOGIN = 4  # so that thousands of strangers cannot make a turn last seconds
_LINGER_SECONDS = 5
_IMPATIENT_SECONDS = 0.1


class Registry(Protocol):
    context: Context
    tls: ssl.SSLContext | None

    def admit(self, client: "Client") -> None: ...

    def forget(self, client: "Client") -> None: ...

    def count_bytes(self, count: int) -> None: ...


class _Parsed(NamedTuple):
    words: list[bytes]
    size: int
    fault: str = ""  # in place of a request: the stream cannot be followed past it


class Client(asyncio.Protocol):
    def __init__(self, registry: Registry, *, is_local: bool = False) -> None:
        """A local one came through the control socket, and needs no password and no TLS."""
        self.session: Session
        self.is_local = is_local
        self.is_gone = False
        self._registry = registry
        self._context = registry.context
        self._transport: asyncio.Transport
        self._output: asyncio.Transport | TlsStream
        self.tls: TlsStream | None = None
        self._parser = Parser()
        self._put_back: deque[_Parsed] = deque()
        self._job: Job | None = None
        self._task: asyncio.Task[None] | None = None
        self._running: list[Request] = []
        self._window = _FIRST_WINDOW
        self._is_reading = True
        self._is_backed_up = False
        self._has_sent_all = False
        self._is_ending = False
        self._is_lost = False

    @property
    def buffered_bytes(self) -> int:
        total = self._parser.buffered_bytes + self.session.held_bytes
        total += sum(one.size + WORD_OVERHEAD_BYTES * len(one.words) for one in self._put_back)
        total += sum(request.held_bytes for request in self._running)
        if self._job:
            total += self._job.reply_bytes + self._job.working_bytes
        return total if self._is_lost else total + self._transport.get_write_buffer_size()

    @property
    def is_owed(self) -> bool:
        """Whether a job of its is running, or a reply has yet to leave."""
        return bool(self._job or (not self._is_lost and self._transport.get_write_buffer_size()))

    @property
    def is_writing(self) -> bool:
        """Its memory is then not freed by dropping it."""
        return self._job is not None and self._job.has_written

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._output = self._transport = cast(asyncio.Transport, transport)
        if self._registry.tls and not self.is_local:
            self._output = self.tls = TlsStream(self._transport, self._registry.tls)
        host, port, *_ = transport.get_extra_info("peername") or ("", 0)
        self.session = Session(self._context, f"{host}:{port}")
        self.session.has_logged_in |= self.is_local
        self._relay = Relay(self.session, self._relayed)
        self._registry.admit(self)

    def data_received(self, data: bytes) -> None:
        if self._is_ending or self._has_sent_all:  # bytes can follow the end of a TLS stream
            return
        if self.tls is None:
            self._take(data)
        elif (plain := self.tls.decrypt(data)) is None:
            self._context.statistics.rejected_connections += 1
            self._close(linger=True)
        else:
            if plain:
                self._take(plain)
            if self.tls.has_ended and not self.eof_received():
                self._transport.close()

    def _take(self, data: bytes) -> None:
        is_large = len(data) >= _READ_AHEAD_BYTES and self.session.has_logged_in
        if is_large and len(self._parser.unread) + len(data) < MOST_BYTES:
            self._parser.unread += data  # more is coming, and a longer pipeline overlaps better
            asyncio.get_running_loop().call_soon(self.advance)
        elif self._job or self._put_back or self._is_backed_up or not self.session.has_logged_in:
            self._parser.unread += data
            self.advance()
        elif words := self._parser.read_lone(data, self._context.engines.limits.request_bytes):
            self._start(words, len(data))
            if self._is_ending:
                self.advance()
        else:
            self.advance()
        self._registry.count_bytes(len(data))

    def eof_received(self) -> bool:
        """A client that shuts its side at once still gets its replies.

        One that does so after waiting has timed out, and its request must not land on top of what
        it writes next on a new connection.
        """
        self._has_sent_all = True
        since = self._job.waiting_since if self._job else None
        if self.is_gone or (since and time.monotonic() - since > _IMPATIENT_SECONDS):
            self._forget_requests()
            return False
        self.advance()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        if self.tls:
            self.tls.release()
        self._forget_requests()

    def pause_writing(self) -> None:
        self._is_backed_up = True
        asyncio.get_running_loop().call_soon(self.advance)

    def resume_writing(self) -> None:
        self._is_backed_up = False
        asyncio.get_running_loop().call_soon(self.advance)

    def drop(self, error: str, *, linger: bool) -> None:
        """Ends the connection now. The error is left out if earlier replies are still unread."""
        if self._is_lost:
            return
        if self.is_gone or self._transport.get_write_buffer_size():
            self._forget_requests()
            self._transport.abort()
            return
        self._output.write(resp.error(error))
        self._close(linger=linger)

    def dismiss(self) -> None:
        """Ends the connection after the reply that it is owed."""
        self._is_ending = True
        self.advance()

    def advance(self) -> None:
        """Starts what may start."""
        if self.is_gone:
            return
        if self._parser.unread or self._put_back or not self._is_reading or self._has_sent_all:
            self._start_more()
        if self._is_ending and not self._job and not self.is_gone:
            self._close(linger=not self._has_sent_all)

    def _start_more(self) -> None:
        for _ in range(_STEPS_PER_TURN if self.session.has_logged_in else _STEPS_BEFORE_LOGIN):
            if not self._may_start():
                break
            if (parsed := self._next()) is None:
                self._is_ending = self._has_sent_all
                break
            if parsed.fault:
                self._output.write(resp.error(parsed.fault))
                self._is_ending = True
            elif parsed.words:
                self._start(parsed.words, parsed.size)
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
        return not (self._job or self._is_backed_up or self._is_ending)

    def _next(self) -> _Parsed | None:
        if self._put_back:
            return self._put_back.popleft()
        has_logged_in = self.session.has_logged_in
        most = self._context.engines.limits.request_bytes if has_logged_in else BYTES_BEFORE_LOGIN
        try:
            words = self._parser.read(most)
        except RequestTooLarge:
            code, when = (
                ("ERR Protocol error:", "") if has_logged_in else ("NOAUTH", " before AUTH")
            )
            return _Parsed([], 0, f"{code} a request{when} may have at most {most} bytes")
        except BadRequest as fault:
            return _Parsed([], 0, f"ERR Protocol error: {fault}")
        return None if words is None else _Parsed(words, self._parser.size)

    def _start(self, words: list[bytes], size: int) -> None:
        admitted = admit(self.session, words, size)
        if self.is_gone:  # dropped for what it has queued
            return
        if isinstance(admitted, bytes):
            self._output.write(admitted)
            self._is_ending = self.session.has_quit
            if len(admitted) > size:
                self._registry.count_bytes(len(admitted))
            return
        if (self._parser.unread or self._put_back) and (pipeline := self._with_followers(admitted)):
            self._start_job(pipeline.requests, pipeline)
        elif self._relay.start(admitted):
            self._job, self._running = self._relay, [admitted]
        else:
            self._start_job([admitted])

    def _with_followers(self, first: Request) -> Pipeline | None:
        pipeline = Pipeline(self.session)
        is_open = pipeline.add(first)
        while is_open and len(pipeline.requests) < self._window and (one := self._next()):
            request = follower(self.session, one.words, one.size) if one.words else None
            if not (is_open := request is not None and pipeline.add(request)):
                self._put_back.appendleft(one)
        if pipeline.overlaps:
            return pipeline
        self._put_back_requests(pipeline.requests[1:])
        return None

    def _put_back_requests(self, requests: list[Request]) -> None:
        self._put_back.extendleft(_Parsed(one.words, one.size) for one in reversed(requests))

    def _start_job(self, requests: list[Request], pipeline: Pipeline | None = None) -> None:
        self._job, self._running = Job(self._context.jobs, self.session.number), requests
        self._task = asyncio.create_task(self._run(self._job, requests, pipeline))

    def _relayed(self, request: Request, reply: bytes | None) -> None:
        self._job, self._running = None, []
        if reply is not None:
            execution.count(self.session, request, reply)
            self._context.statistics.requests += 1
        if self.is_gone:
            self._forget_requests()
        elif reply is None:
            self._start_job([request])
        else:
            if self._window < _FIRST_WINDOW:
                self._adjust_window(1, len(reply))
            self._output.write(reply)
            self.advance()

    async def _run(self, job: Job, requests: list[Request], pipeline: Pipeline | None) -> None:
        session = self.session
        try:
            if pipeline:
                replies = await pipeline.run(job)
            else:
                replies = [await execution.reply_to(Database(job, session, requests[0]))]
        finally:
            job.close()
        self._job, self._task, self._running = None, None, []
        for request, reply in zip(requests, replies, strict=False):
            execution.count(session, request, reply)
        self._context.statistics.requests += len(replies)
        if self.is_gone:
            self._forget_requests()
            return
        if len(replies) < len(requests):
            self._put_back_requests(requests[len(replies) :])
            self._window = 1
        else:
            self._adjust_window(len(replies), job.reply_bytes)
        self._output.writelines(replies)
        self.advance()

    def _adjust_window(self, replies: int, reply_bytes: int) -> None:
        fitting = _OVERLAPPED_REPLY_BYTES * replies // (reply_bytes + 1)
        self._window = max(min(4 * self._window, MOST_AT_ONCE, fitting), 1)

    def _set_reading(self, is_reading: bool) -> None:
        if is_reading != self._is_reading and not self._has_sent_all and not self._is_lost:
            self._is_reading = is_reading
            if is_reading:
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()

    def _close(self, *, linger: bool) -> None:
        """Lingering lets a client that is still sending read our last reply, not a reset."""
        self._forget_requests()
        if self.tls and not self._transport.is_closing():
            self.tls.end()
        if linger and not self._has_sent_all and not self._transport.is_closing():
            self._transport.write_eof()
            self._set_reading(True)
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._transport.close)
        else:
            self._transport.close()

    def _forget_requests(self) -> None:
        """A job that has begun to write runs on, and its memory counts until it ends."""
        self.is_gone = self._is_ending = True
        self._parser = Parser()
        self._put_back.clear()
        if self._job:
            self._job.is_abandoned = True
            return
        self.session.close()
        if self._is_lost:
            self._registry.forget(self)
