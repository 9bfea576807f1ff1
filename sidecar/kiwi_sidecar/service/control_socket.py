"""The unix socket on which commands reach the sidecar that serves a volume.

Its name is abstract, and comes from the volume's place in the file system. So it puts nothing into
the volume, a copy of the volume has another, and it ends with its process. An abstract socket has
no permissions, so each end checks the other's user.
"""

import errno
import hashlib
import os
import socket
import struct
from pathlib import Path

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.service.reasons import ServiceReason

_CREDENTIALS = struct.Struct("iII")
_ROOT = 0


def place_of(volume: Path) -> str:
    """The same through any path to the volume, which need not exist yet."""
    resolved = volume.resolve()
    parent = resolved.parent.stat()
    place = os.fsencode(f"{parent.st_dev}/{parent.st_ino}/{resolved.name}")
    return hashlib.sha256(place).hexdigest()[:24]


def listen(volume: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(_address(volume))
    except OSError as error:
        listener.close()
        if error.errno != errno.EADDRINUSE:
            raise
        raise Refusal(
            ServiceReason.ALREADY_SERVED,
            expected=f"no other sidecar on {volume}",
            found="one that is running",
            next_step="Stop it first. `kiwi-store status` and `kiwi-store reshard` work beside it.",
        ) from None
    listener.listen()
    listener.setblocking(False)
    return listener


def is_welcome(connection: socket.socket) -> bool:
    return _peer_user(connection) in (os.geteuid(), _ROOT)


def connect(volume: Path, timeout_seconds: float) -> socket.socket | None:
    """None unless a sidecar that this user may command has the volume."""
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(timeout_seconds)
    try:
        stream.connect(_address(volume))
        user, peer = os.geteuid(), _peer_user(stream)
        if peer == user or (user == _ROOT and peer == volume.stat().st_uid):
            return stream
    except (ConnectionRefusedError, FileNotFoundError, NotADirectoryError):
        pass
    stream.close()
    return None


def _address(volume: Path) -> str:
    return f"\0kiwi-store/{place_of(volume)}"


def _peer_user(stream: socket.socket) -> int:
    packed = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(packed)[1])
