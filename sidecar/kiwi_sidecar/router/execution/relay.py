"""The quick way for a request that is one of Kiwi's own commands as it stands.

It needs no task: it is sent at once, and answered from the engine's reply. Whatever is unusual
before anything has changed, such as a locked key or a failed read, sends it the ordinary way.
"""

from collections.abc import Callable
from functools import partial
from time import monotonic

from kiwi_sidecar.router import resp
from kiwi_sidecar.router.engines.backend import THROWN_AWAY, Backend, Reply
from kiwi_sidecar.router.engines.parse_budget import ALWAYS_FITS_BYTES
from kiwi_sidecar.router.engines.pool import Pool
from kiwi_sidecar.router.errors import Fault, NotRun, Rejection
from kiwi_sidecar.router.execution import error_reply
from kiwi_sidecar.router.execution.database import REPEATED_AFTER_SECONDS, Database
from kiwi_sidecar.router.execution.job import Job
from kiwi_sidecar.router.execution.locks import WHOLE_STORE, Mode
from kiwi_sidecar.router.execution.request import Request
from kiwi_sidecar.router.execution.session import Session

_READ, _WRITE = Mode.READ.value, Mode.WRITE.value  # an enum's member is slow to look up
_ERROR = ord("-")


class Relay(Job):
    """A client keeps one for all its requests. `finish` gets None for the ordinary way."""

    _request: Request
    _pool: Pool
    _mode: int
    _sent_at: float
    _turn = 0  # tells this wait for a connection from earlier ones

    def __init__(self, session: Session, finish: Callable[[Request, bytes | None], None]) -> None:
        super().__init__(session.context.jobs, session.number)
        self._session, self._context, self._finish = session, session.context, finish

    def start(self, request: Request) -> bool:
        """False if it must go the ordinary way. `finish` is never called before this returns."""
        command, engines, jobs = request.command, self._engines, self.jobs
        if len(request.words) != command.plain_length or request.size > ALWAYS_FITS_BYTES:
            return False
        key, mode = request.words[1], _WRITE if command.is_write else _READ
        pool = engines.serving[engines.owner_of(key)]
        if pool is None or jobs.is_stopping or not jobs.locks.take(key, mode):
            return False
        self._request, self._pool, self._mode = request, pool, mode
        if pool.idle:
            self._send(pool.idle.pop())
        else:
            self._served_version, self.waiting_since = engines.version, request.arrived_at
            jobs.relays[self] = self._give_up
            pool.enqueue(partial(self._take, self._turn))
        return True

    def _take(self, turn: int, backend: Backend | None) -> bool:
        if turn != self._turn:  # that request has given up
            return False
        self._stop_waiting()
        is_current = self._served_version == self._engines.version
        if backend and is_current and not (self.is_abandoned or self.jobs.is_stopping):
            self._send(backend)
            return True
        self._end(None)
        return False

    def _give_up(self, objection: NotRun) -> None:
        self._stop_waiting()
        self.jobs.turned_away += 1
        self._end(objection.reply)

    def _stop_waiting(self) -> None:
        del self.jobs.relays[self]
        self._turn, self.waiting_since = self._turn + 1, None

    def _send(self, backend: Backend) -> None:
        self._sent_at = monotonic()
        self.has_written = is_write = self._mode == _WRITE
        meter = self._meter_write if is_write else self.meter
        backend.send(resp.pack(self._request.words), self._answered, meter, self._client)

    def _answered(self, reply: Reply) -> None:
        if self.has_written:
            reply = self._after_write(self._request, reply)
        elif not self._is_final(reply):
            reply = None
        self._end(resp.null(self._session.protocol) if reply == resp.NULL else reply)

    def _is_final(self, reply: Reply) -> bool:
        """Whether a read's reply needs no correction."""
        if not reply or reply == THROWN_AWAY or reply[0] == _ERROR:
            return False
        is_garbled = self._request.command.name == "hget" and resp.LOST_BYTE in reply
        return not is_garbled and self.meter(len(reply))

    def _end(self, reply: bytes | None) -> None:
        request = self._request
        del self._request  # an idle client holds no value
        self.jobs.locks.give_back(request.words[1], self._mode)
        self.has_written, self.reply_bytes = False, 0
        self._finish(request, reply)

    def _after_write(self, request: Request, reply: Reply) -> bytes:
        context, key, seconds = self._context, request.words[1], monotonic() - self._sent_at
        is_noticed = key in context.watches.by_key or key in context.counters.by_key
        if reply and reply[0] != _ERROR and seconds < REPEATED_AFTER_SECONDS and not is_noticed:
            self.meter(len(reply))
            return reply
        job = Job(self.jobs)
        db, (name, *arguments) = Database(job, self._session, request), request.words
        try:
            return db.judge_write([name.upper(), *arguments], self._pool, reply, seconds)
        except (Rejection, Fault) as error:
            return error_reply(db, error)
        finally:
            if job.unsettled:  # FLUSHALL must wait for it too
                locks = self.jobs.locks
                held = [locks.bar(request.keys), locks.bar([WHOLE_STORE], Mode.WRITE)]
                self.jobs.release_after_drain(held, job.unsettled)
