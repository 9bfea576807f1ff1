"""The unix sockets on which commands reach a volume's sidecar, and the sidecar its router.

Their names are abstract. The sidecar's comes from the volume's place in the file system. So it puts
nothing into the volume, and a copy of the volume has another.
"""

import hashlib
import os
import socket
from contextlib import suppress
from pathlib import Path

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.router import abstract_sockets

_ROOT = 0


def place_of(volume: Path) -> str:
    """The same through any path to the volume, which need not exist yet."""
    resolved = volume.resolve()
    parent = resolved.parent.stat()
    return _digest(f"{parent.st_dev}/{parent.st_ino}/{resolved.name}")


def local_router_name(run_dir: Path) -> str:
    return f"kiwi-store/router/{place_of(run_dir)}"


def pod_router_name(run_dir: Path) -> str:
    """By the path alone: each container mounts it on a root file system of its own."""
    return f"kiwi-store/router/{_digest(str(run_dir))}"


def listen(volume: Path) -> socket.socket:
    if listener := abstract_sockets.listen(_name(volume)):
        return listener
    raise Refusal(
        ServiceReason.ALREADY_SERVED,
        expected=f"no other sidecar on {volume}",
        found="one that is running",
        next_step="Stop it first. `kiwi-store status` and `kiwi-store reshard` work beside it.",
    )


def is_welcome(connection: socket.socket) -> bool:
    return abstract_sockets.peer_of(connection).user in (os.geteuid(), _ROOT)


def connect(volume: Path, timeout_seconds: float) -> socket.socket | None:
    """None unless a sidecar that this user may command has the volume."""
    with suppress(ConnectionRefusedError, FileNotFoundError, NotADirectoryError):
        stream = abstract_sockets.connect(_name(volume), timeout_seconds)
        user, peer = os.geteuid(), abstract_sockets.peer_of(stream).user
        if peer == user or (user == _ROOT and peer == volume.stat().st_uid):
            return stream
        stream.close()
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _name(volume: Path) -> str:
    return f"kiwi-store/{place_of(volume)}"
