"""The router's unix socket: a path, or `@name` for an abstract one, which ends with its process.

Passwords pass over it, and an abstract socket has no permissions, so each end checks the other.
"""

import errno
import fcntl
import os
import socket
import struct
from pathlib import Path

from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.router.reasons import RouterReason

_CREDENTIALS = struct.Struct("iII")


def address_of(name: str) -> str:
    return "\0" + name[1:] if name.startswith("@") else name


def is_own(stream: socket.socket) -> bool:
    """Whether the other end runs as this user."""
    packed = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(packed)[1] == os.geteuid())


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        if not name.startswith("@"):
            _take_over(Path(name))
            os.fchmod(listener.fileno(), 0o600)  # the mode of the file that bind makes
        listener.bind(address_of(name))
    except OSError as error:
        listener.close()
        if error.errno in (errno.EADDRINUSE, errno.EWOULDBLOCK):
            raise Refusal(
                RouterReason.ALREADY_RUNNING,
                expected=f"nothing else at {name}",
                found="that it is in use",
                next_step="Use the router that is running, or stop it first.",
            ) from None
        raise Refusal(
            RouterReason.CANNOT_LISTEN,
            expected=f"to listen on {name}",
            found=str(error),
            next_step="Give a short path in a folder that this user can write to.",
        ) from None
    listener.listen()
    return listener


def _take_over(path: Path) -> None:
    """The lock lasts as long as the process, so a socket file that is there now is a dead one."""
    lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if path.is_socket():
        path.unlink()
