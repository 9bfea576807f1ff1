import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import click

from kiwi_model.protocol import CONNECTED
from kiwi_sidecar.cli import options
from kiwi_sidecar.control.control_socket import pod_router_name
from kiwi_sidecar.router.control import RouterControl

_CHUNK_BYTES = 1 << 16


@click.command()
@options.run_dir_option
def command(run_dir: Path) -> None:
    """Join standard input and output to a logged-in connection to a pod's router."""
    with RouterControl(pod_router_name(run_dir)).connect() as router:
        click.echo(CONNECTED, nl=False)
        threading.Thread(target=_pass_requests, args=(router,), daemon=True).start()
        with suppress(ConnectionError):
            while chunk := router.recv(_CHUNK_BYTES):
                click.echo(chunk, nl=False)


def _pass_requests(router: socket.socket) -> None:
    with suppress(OSError):
        # Unbuffered, since Python cannot exit while a thread holds the buffer's lock.
        while chunk := os.read(sys.stdin.fileno(), _CHUNK_BYTES):
            router.sendall(chunk)
        router.shutdown(socket.SHUT_RDWR)
