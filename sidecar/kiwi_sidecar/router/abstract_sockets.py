"""Unix sockets that have a name but no file, and so end with their process.

They have no permissions either, so each end must check the other's user.
"""

import errno
import socket
import struct
from typing import NamedTuple

_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    pid: int  # 0 if it is outside our process namespace
    user: int


def peer_of(stream: socket.socket) -> Peer:
    """From the kernel, so it is known even of a process that accepts nothing."""
    packed = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(packed)[:2])


def listen(name: str) -> socket.socket | None:
    """None if another process has the name."""
    try:
        listener = socket.create_server(f"\0{name}", family=socket.AF_UNIX)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    listener.setblocking(False)
    return listener


def connect(name: str, timeout_seconds: float) -> socket.socket:
    """Raises `ConnectionRefusedError` if no process has the name."""
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(timeout_seconds)
    try:
        stream.connect(f"\0{name}")
    except OSError:
        stream.close()
        raise
    return stream
