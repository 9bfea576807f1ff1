"""All client connections, and the limits that they share.

A `client` reads requests with its `parser`. `admission` answers some at once, and the others go to
`execution`, alone or as a `pipeline`. A client has one job at a time, so its replies leave in
order.
"""

import logging
import ssl

from kiwi_model.access.tls import Certificate
from kiwi_sidecar.router.clients.client import Client
from kiwi_sidecar.router.commands.table import COMMANDS
from kiwi_sidecar.router.execution.context import Context
from kiwi_sidecar.router.messages import Table

_AUDITS_PER_BUDGET = 16

log = logging.getLogger(__name__)


class Clients:
    def __init__(self, port: int, *, most_files: int) -> None:
        self.context = Context(COMMANDS, port, most_files=most_files, count_bytes=self.count_bytes)
        self.connected: set[Client] = set()
        self._newcomers: dict[Client, None] = {}  # oldest first; some have logged in since
        self._bytes_until_audit = 0
        self._certificate: Certificate | None = None
        self.tls: ssl.SSLContext | None = None

    def follow(self, table: Table, *, release: bool) -> None:
        if table.certificate != self._certificate:
            self._use(table.certificate)
        self.context.follow(table, release=release)
        self._bytes_until_audit = 0
        if table.password is None:
            for client in self.connected:
                client.session.has_logged_in = True

    def _use(self, certificate: Certificate | None) -> None:
        """A renewal ends no connection. Beginning to demand TLS, or a certificate of clients, ends
        those that have none."""
        self.tls = certificate.server_context() if certificate else None
        self._certificate = certificate
        if certificate:
            for client in tuple(self.connected):
                tls = client.tls
                has_enough = tls and (tls.checks_client or not certificate.client_authority)
                if not (has_enough or client.is_local):
                    client.dismiss()

    def admit(self, client: Client) -> None:
        """When full, a connection that has not logged in makes room, so those lock nobody out."""
        self.connected.add(client)
        self._newcomers[client] = None
        while len(self.connected) > self.context.most_clients and self._newcomers:
            oldest = next(iter(self._newcomers))
            del self._newcomers[oldest]
            if oldest is client or not oldest.session.has_logged_in:
                self.connected.remove(oldest)
                self.context.statistics.rejected_connections += 1
                oldest.drop("ERR max number of clients reached", linger=False)

    def forget(self, client: Client) -> None:
        self.connected.discard(client)
        self._newcomers.pop(client, None)

    def count_bytes(self, count: int) -> None:
        """Is told of all growth, so that buffers need adding up only after enough of it."""
        self._bytes_until_audit -= count
        if self._bytes_until_audit < 0:
            most = self.context.engines.limits.buffered_bytes
            self._bytes_until_audit = most // _AUDITS_PER_BUDGET
            self._audit(most)

    def _audit(self, most: int) -> None:
        sizes = {client: client.buffered_bytes for client in self.connected}
        excess = sum(sizes.values()) - most
        if excess <= 0:
            return
        # Dropping one that has begun to write frees nothing, and one within its share very little.
        share = most // self.context.most_clients
        large = (one for one, size in sizes.items() if size > share and not one.is_writing)
        for client in sorted(large, key=lambda one: (one.session.has_logged_in, -sizes[one])):
            log.warning("Dropping a client that holds %d bytes of buffers", sizes[client])
            client.drop(
                f"ERR clients hold over {most} bytes in the router, so this one is "
                "disconnected; the outcome of its unanswered commands is unknown",
                linger=True,
            )
            excess -= sizes[client]
            if excess <= 0:
                return
