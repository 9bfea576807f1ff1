"""A block of loopback addresses that belongs to one sandbox.

Linux answers on all of 127.0.0.0/8, so pods and Services can have their own addresses and their
usual ports without root.
"""

import contextlib
import errno
import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Network

from kiwi_model.refusal import Refusal
from kiwi_sandbox.reasons import Reason

ATTEMPTS = 100
# Set on a Service once it answers: its cluster IP, and the port that it really has.
ADDRESS_ANNOTATION = "sandbox.kiwistore.io/port-{port}"


@dataclass(frozen=True)
class Network:
    node: str
    pods: IPv4Network
    services: IPv4Network


@contextlib.contextmanager
def reserve_network() -> Iterator[Network]:
    """The reservation is an abstract socket's name: all users see it, and it dies with us."""
    with socket.socket(socket.AF_UNIX) as reservation:
        for second in random.SystemRandom().sample(range(1, 255), ATTEMPTS):
            try:
                reservation.bind(f"\0kiwi-sandbox/127.{second}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                continue
            yield Network(
                node=f"127.{second}.0.1",
                pods=IPv4Network(f"127.{second}.16.0/20"),
                services=IPv4Network(f"127.{second}.32.0/20"),
            )
            return
    raise Refusal(
        Reason.NO_FREE_ADDRESS,
        expected="a free block of loopback addresses",
        found=f"other sandboxes in all {ATTEMPTS} that were tried",
        next_step="Stop some of them.",
    )


def usable_port(address: str, wanted: int = 0) -> int:
    """`wanted`, unless it is privileged or another program has it; then any free port."""
    try:
        listener = socket.create_server((address, wanted))
    except OSError:
        listener = socket.create_server((address, 0))
    with listener:
        return int(listener.getsockname()[1])
