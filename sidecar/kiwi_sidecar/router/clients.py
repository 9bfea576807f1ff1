"""All client connections, and the limits that they share."""

import logging

from kiwi_sidecar.router.client import Client
from kiwi_sidecar.router.dispatch import Dispatcher
from kiwi_sidecar.router.messages import Limits, Table

_AUDITS_PER_BUDGET = 16

log = logging.getLogger(__name__)


class Clients:
    def __init__(self, *, most_files: int) -> None:
        # Half of the files each, so that no number of clients keeps the engines out of reach.
        self._most_clients = most_files // 2
        self.dispatcher = Dispatcher(self.count_bytes, most_connections=most_files // 2)
        self.connected: set[Client] = set()
        self.password: str | None = None
        self.request_bytes = 0
        self.crowd = 0  # with this many requests waiting, reads stop overlapping
        self._limits = Limits()
        self._newcomers: dict[Client, None] = {}  # oldest first; some have logged in since
        self._bytes_until_audit = 0

    def follow(self, table: Table) -> None:
        self.password, self._limits = table.password, table.limits
        self.request_bytes = table.limits.request_bytes
        self.crowd = table.limits.waiting_requests // 10
        self._bytes_until_audit = 0
        if self.password is None:
            for client in self._newcomers:
                client.session.has_logged_in = True

    def admit(self, client: Client) -> None:
        """When full, a connection that has not logged in makes room, so those lock nobody out."""
        most = min(self._limits.clients, self._most_clients)
        self.connected.add(client)
        self._newcomers[client] = None
        while len(self.connected) > most and self._newcomers:
            oldest = next(iter(self._newcomers))
            del self._newcomers[oldest]
            if oldest is client or not oldest.session.has_logged_in:
                self.connected.remove(oldest)
                oldest.drop("ERR max number of clients reached", linger=False)

    def forget(self, client: Client) -> None:
        self.connected.discard(client)
        self._newcomers.pop(client, None)

    def count_bytes(self, count: int) -> None:
        """Buffers grow only by what is received, so they are added up only after enough of that."""
        self._bytes_until_audit -= count
        if self._bytes_until_audit < 0:
            self._bytes_until_audit = self._limits.buffered_bytes // _AUDITS_PER_BUDGET
            self._audit()

    def _audit(self) -> None:
        most = self._limits.buffered_bytes
        sizes = {client: client.buffered_bytes for client in self.connected}
        excess = sum(sizes.values()) - most
        if excess <= 0:
            return
        for client in sorted(sizes, key=lambda one: (one.session.has_logged_in, -sizes[one])):
            if sizes[client]:
                log.warning("Dropping a client that holds %d bytes of buffers", sizes[client])
                client.drop(
                    f"ERR clients hold over {most} bytes in the router, so this one is "
                    "disconnected; its unanswered commands may have run",
                    linger=True,
                )
            excess -= sizes[client]
            if excess <= 0:
                return
