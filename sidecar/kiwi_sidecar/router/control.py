"""Commands a router process.

    subprocess.Popen(command_line(socket, "0.0.0.0", 6379), start_new_session=True)
    router = RouterControl(socket)     # status() is None until the process has its socket
    router.route(table)                # opens the port
    router.hold([0, 2])                # now these engines can stop
    router.route(next_table, release=True)

`socket` names an abstract socket. The process exits with 3 if another router has it, and with 0
after `stop()`, SIGTERM or SIGINT.

Each call blocks and uses a connection of its own, so threads may share a `RouterControl`. The
router ties nothing to a connection: its table and holds outlive the caller. Every call can be
repeated. A failure is a `Refusal` with a `RouterReason`; after `UNREACHABLE` the order may or may
not have taken effect.
"""

import os
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

from kiwi_model.reasons import RouterReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar.router import abstract_sockets
from kiwi_sidecar.router.messages import (
    LATENCY_BOUNDS_SECONDS,
    Answer,
    CommandStatistics,
    Engine,
    Limits,
    Measurements,
    Order,
    Status,
    Table,
)

__all__ = [
    "LATENCY_BOUNDS_SECONDS",
    "CommandStatistics",
    "Engine",
    "Limits",
    "Measurements",
    "RouterControl",
    "Silent",
    "Status",
    "Table",
    "command_line",
]

_ANSWER_SECONDS = 10
_POLL_SECONDS = 0.002


def command_line(control: str, bind: str, port: int) -> list[str]:
    options = [f"--control={control}", f"--bind={bind}", f"--port={port}"]
    return [sys.executable, "-P", "-m", "kiwi_sidecar.router", *options]


class _Absent(Refusal):
    """No process has the socket."""


class Silent(Refusal):
    """A process has the socket, and has given no answer for ten seconds."""


class RouterControl:
    def __init__(self, name: str) -> None:
        self._name = name

    def route(self, table: Table, *, release: bool = False) -> Status:
        """Puts `table` in force and, with `release`, ends every hold in the same step.

        Each request that has not been sent is routed by the new table. Those for an instance that
        is None, or whose engine refuses the connection or the password, wait for up to
        `Limits.wait_seconds`. Clients that have logged in stay so when the password changes.
        Before a slot changes its owner, hold the old owner: requests already sent are not recalled.

        The first table opens the port. If that fails (`CANNOT_LISTEN`), nothing has changed.
        """
        return self._ask(Order(action="route", table=table, release=release))

    def hold(self, instances: Iterable[int], *, timeout_seconds: float = 5) -> Status:
        """Stops sending to `instances`, and returns once none of them owes a reply.

        A request that needs any held instance waits before its first write. One that is past that
        gets a second to finish, and after that waits between two steps. Holds add up,
        may name instances that the table lacks, and last until `release` or `route(release=True)`,
        or for `Limits.hold_seconds` after the latest.
        `NOT_DRAINED` says that replies were still owed at the deadline, **and leaves the hold in
        force**, or that somebody released it meanwhile.
        """
        return self._ask(
            Order(action="hold", instances=tuple(instances), timeout_seconds=timeout_seconds)
        )

    def release(self) -> Status:
        """Ends every hold."""
        return self._ask(Order(action="release"))

    def status(self) -> Status | None:
        """None if no router has the socket."""
        try:
            return self._ask(Order(action="status"))
        except _Absent:
            return None

    def statistics(self) -> dict[str, CommandStatistics]:
        """Of each command that clients have sent."""
        return self._ask(Order(action="statistics")).commands

    def measure(self, measurements: Measurements) -> None:
        """The router keeps the latest until it ends."""
        self._ask(Order(action="measure", measurements=measurements))

    @contextmanager
    def connect(self) -> Iterator[socket.socket]:
        """A client's connection that needs no password and no TLS: whoever may give orders could
        change both."""
        with self._connection() as stream:
            _exchange(stream, Order(action="connect"))
            connected = stream.dup()
        with connected:
            connected.settimeout(None)
            yield connected

    def stop(self) -> None:
        """Returns once the port and the socket are free; at once if there is no router.

        Replies in flight get five seconds to reach their clients. Waiting requests get an error.
        """
        with suppress(Refusal, psutil.NoSuchProcess), self._connection() as stream:
            router = _process_at(stream)
            with suppress(OSError, Refusal):
                _exchange(stream, Order(action="stop"))
                _await_end(router)
            router.kill()
            _await_end(router)

    def dismiss(self) -> None:
        """`stop` for a router in another container, which the caller can neither see nor kill.

        Returns once it is gone, or has a successor with no table.
        """
        give_up_at = time.monotonic() + _ANSWER_SECONDS
        with suppress(Refusal):
            status = self._ask(Order(action="stop"))
            while status.epoch is not None and time.monotonic() < give_up_at:
                time.sleep(_POLL_SECONDS)
                status = self._ask(Order(action="status"))

    def kill(self) -> None:
        """For a router that is `Silent`. It need not be the caller's child."""
        with suppress(Refusal, psutil.NoSuchProcess), self._connection() as stream:
            router = _process_at(stream)
            router.kill()
            _await_end(router)

    def _ask(self, order: Order) -> Status:
        with self._connection() as stream:
            return _exchange(stream, order)

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        try:
            with abstract_sockets.connect(self._name, _ANSWER_SECONDS) as stream:
                if abstract_sockets.peer_of(stream).user != os.geteuid():
                    raise PermissionError("another user's process")
                yield stream
        except OSError as error:
            kind = {ConnectionRefusedError: _Absent, TimeoutError: Silent}.get(type(error), Refusal)
            raise kind(
                RouterReason.UNREACHABLE,
                expected=f"an answer from the router at @{self._name}",
                found=str(error),
                next_step="Start the router again.",
            ) from None


def _exchange(stream: socket.socket, order: Order) -> Status:
    stream.settimeout(_ANSWER_SECONDS + order.timeout_seconds)
    stream.sendall(order.model_dump_json().encode() + b"\n")
    with stream.makefile("rb") as lines:
        received = lines.readline()
    if not received.endswith(b"\n"):
        raise ConnectionResetError("a connection that closed early")
    outcome = Answer.model_validate_json(received).outcome
    if isinstance(outcome, Finding):
        raise Refusal.of(outcome)
    return outcome


def _process_at(stream: socket.socket) -> psutil.Process:
    return psutil.Process(abstract_sockets.peer_of(stream).pid)


def _await_end(router: psutil.Process) -> None:
    """Its parent may be the caller, or may reap nothing, so a zombie counts as ended."""
    give_up_at = time.monotonic() + _ANSWER_SECONDS
    while router.status() != psutil.STATUS_ZOMBIE and time.monotonic() < give_up_at:
        time.sleep(_POLL_SECONDS)
