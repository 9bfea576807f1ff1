"""What one connection remembers between its commands."""

from time import monotonic

from kiwi_sidecar.router.execution.context import Context
from kiwi_sidecar.router.execution.request import Request
from kiwi_sidecar.router.execution.watches import Watch


class Transaction:
    """From MULTI until EXEC."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.held_bytes = 0
        self.is_aborted = False

    def abort(self) -> None:
        self.requests, self.held_bytes, self.is_aborted = [], 0, True


class Session:
    def __init__(self, context: Context, address: str) -> None:
        context.statistics.connections += 1
        self.context = context
        self.number = context.statistics.connections
        self.protocol = 2
        self.has_logged_in = context.password is None
        self.has_quit = False
        self.name = b""
        self.library = {b"lib-name": b"", b"lib-ver": b""}
        self.transaction: Transaction | None = None
        self.watch: Watch | None = None
        self._address = address
        self._opened_at = monotonic()
        context.sessions[self.number] = self.describe

    @property
    def held_bytes(self) -> int:
        queued = self.transaction.held_bytes if self.transaction else 0
        return queued + (self.watch.size if self.watch else 0)

    def describe(self) -> bytes:
        queued = len(self.transaction.requests) if self.transaction else -1
        fields = {
            b"id": b"%d" % self.number,
            b"addr": self._address.encode(),
            b"name": self.name,
            b"age": b"%d" % (monotonic() - self._opened_at),
            b"flags": b"x" if self.transaction else b"N",
            b"db": b"0",
            b"multi": b"%d" % queued,
            b"user": b"default",
            b"resp": b"%d" % self.protocol,
        }
        return b" ".join(map(b"=".join, (fields | self.library).items())) + b"\n"

    def unwatch(self) -> None:
        if self.watch:
            self.context.watches.remove(self.watch)
            self.watch = None

    def close(self) -> None:
        self.unwatch()
        self.transaction = None
        self.context.sessions.pop(self.number, None)
