"""The router's life: it takes orders on the control socket until it is told to stop."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import cast

import psutil
from pydantic import ValidationError

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.limits import allow_many_files
from kiwi_sidecar.router.abstract_sockets import peer_of
from kiwi_sidecar.router.clients import Clients
from kiwi_sidecar.router.clients.client import Client
from kiwi_sidecar.router.messages import Answer, Order, Status, Table

_WATCH_SECONDS = 0.1
_POLL_SECONDS = 0.001
_STOP_SECONDS = 5
_LONGEST_ORDER_BYTES = 1 << 20
_BACKLOG = 1024
_SPARE_FILES = 64
_MOST_FILES = 1 << 15  # keeps connections to engines within the ephemeral ports


class Router:
    def __init__(self, bind: str, port: int) -> None:
        self._bind, self._port = bind, port
        most_files = min(allow_many_files(), _MOST_FILES) - _SPARE_FILES
        self._clients = Clients(port, most_files=most_files)
        self._context = self._clients.context
        self._engines, self._jobs = self._context.engines, self._context.jobs
        self._server: asyncio.Server | None = None
        self._routing = asyncio.Lock()
        self._stop_asked = asyncio.Event()
        self._needed_at = time.monotonic()

    async def run(self, control: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop_asked.set)
        orders = await asyncio.start_unix_server(
            self._converse, sock=control, limit=_LONGEST_ORDER_BYTES
        )
        self._watch()
        await self._stop_asked.wait()
        if self._server:
            self._server.close()
        self._jobs.is_stopping = True
        self._jobs.watch()
        connected = self._clients.connected
        await _wait_until(lambda: not any(one.is_owed for one in connected), _STOP_SECONDS)
        orders.close()

    def _watch(self) -> None:
        asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._watch)
        self._engines.watch()
        self._jobs.watch()
        now = time.monotonic()
        if not self._server or any(pool and pool.is_up for pool in self._engines.pools):
            self._needed_at = now
        elif now - self._needed_at > self._engines.limits.abandoned_seconds:
            # Only a closed port tells the pod's probe that nobody will start an engine.
            self._stop_asked.set()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            if peer_of(writer.get_extra_info("socket")).user != os.geteuid():
                return
            outcome: Status | Finding
            try:
                order = _read_order(await reader.readline())
                if order.action == "connect":
                    await self._adopt(cast(asyncio.Transport, writer.transport))
                outcome = await self._obey(order)
            except Refusal as refusal:
                outcome = refusal.finding
            writer.write(Answer(outcome=outcome).model_dump_json().encode() + b"\n")
            await writer.drain()

    async def _adopt(self, orders: asyncio.Transport) -> None:
        """Makes a client of the connection that gave the order."""
        if self._server is None:
            raise Refusal(
                RouterReason.UNREACHABLE,
                expected="a store that serves",
                found="one that does not",
                next_step="Its status says why.",
            )
        orders.pause_reading()
        stream = socket.socket(fileno=os.dup(orders.get_extra_info("socket").fileno()))
        loop = asyncio.get_running_loop()
        await loop.connect_accepted_socket(lambda: Client(self._clients, is_local=True), stream)

    async def _obey(self, order: Order) -> Status:
        self._needed_at = time.monotonic()
        if order.action == "route" and order.table:
            await self._route(order.table, release=order.release)
        elif order.action == "hold":
            await self._hold(set(order.instances), order.timeout_seconds)
        elif order.action == "release":
            self._engines.release()
        elif order.action == "measure" and order.measurements:
            self._context.measurements = order.measurements
        elif order.action == "stop":
            self._stop_asked.set()
        return self._status(with_commands=order.action == "statistics")

    async def _route(self, table: Table, *, release: bool) -> None:
        async with self._routing:
            server = self._server or await self._open_port()
            self._clients.follow(table, release=release)
            if self._server is None:
                self._server = server
                await server.start_serving()

    async def _open_port(self) -> asyncio.Server:
        family = socket.AF_INET6 if ":" in self._bind else socket.AF_INET
        try:
            listener = socket.create_server(
                (self._bind, self._port), family=family, dualstack_ipv6=self._bind == "::"
            )
        except (OSError, ValueError) as error:
            raise Refusal(
                RouterReason.CANNOT_LISTEN,
                expected=f"to listen on {self._bind}, port {self._port}",
                found=str(error),
                next_step="Stop what has the port, or choose another address.",
            ) from None
        # Accepted sockets inherit it. Without it a client whose host died would stay for good.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return await asyncio.get_running_loop().create_server(
            lambda: Client(self._clients), sock=listener, backlog=_BACKLOG, start_serving=False
        )

    async def _hold(self, instances: set[int], timeout_seconds: float) -> None:
        engines = self._engines
        engines.hold(instances)

        def unfinished() -> int:
            writing = self._jobs.writing if engines.is_in_grace else ()
            return engines.in_flight(instances) or sum(job.needs(instances) for job in writing)

        await _wait_until(
            lambda: not instances <= engines.held or not unfinished(), timeout_seconds
        )
        if not instances <= engines.held:
            found = "that the hold was released meanwhile"
        elif owed := unfinished():
            found = f"{owed} still owed after {timeout_seconds:g} seconds"
        else:
            return
        raise Refusal(
            RouterReason.NOT_DRAINED,
            expected=f"every reply from instances {sorted(instances)}",
            found=found,
            next_step="Look for slow commands, such as KEYS or FLUSHALL, and try again.",
        )

    def _status(self, *, with_commands: bool) -> Status:
        engines, statistics = self._engines, self._context.statistics
        pools = engines.pools
        return Status(
            pid=os.getpid(),
            cpu_seconds=time.process_time(),
            memory_bytes=psutil.Process().memory_info().rss,
            bind=self._bind,
            port=self._port,
            epoch=engines.table.epoch if self._server else None,
            held=tuple(sorted(engines.held)),
            down=tuple(index for index, pool in enumerate(pools) if not pool or pool.is_down),
            clients=len(self._clients.connected),
            engine_connections=tuple(len(pool.backends) if pool else 0 for pool in pools),
            requests=statistics.requests,
            requests_waiting=len(set(self._jobs.waits.values())) + len(self._jobs.relays),
            requests_in_flight=engines.in_flight(),
            requests_turned_away=self._jobs.turned_away,
            commands=statistics.by_command() if with_commands else {},
        )


def _read_order(line: bytes) -> Order:
    try:
        return Order.model_validate_json(line)
    except ValidationError as error:
        raise Refusal(
            RouterReason.BAD_ORDER,
            expected="an order that this router knows",
            found="; ".join(f"{one['loc']}: {one['msg']}" for one in error.errors()),
            next_step="Restart the router, so that it is of the sidecar's release.",
        ) from None


async def _wait_until(is_done: Callable[[], bool], timeout_seconds: float) -> None:
    """Polls, so that the path of a request pays nothing for it."""
    deadline = time.monotonic() + timeout_seconds
    while not is_done() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
