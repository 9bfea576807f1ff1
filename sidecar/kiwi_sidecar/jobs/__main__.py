"""The child's side of a job: `python -m kiwi_sidecar.jobs NAME PARENT SOCKET`."""

import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

from kiwi_sidecar.jobs import Kind, end_with
from kiwi_sidecar.limits import prepare_for_imports


def _serve(connection: Connection) -> None:
    sending = threading.Lock()
    calls: queue.SimpleQueue[Callable[[object], object]] = queue.SimpleQueue()

    def send(kind: Kind, content: object) -> None:
        with sending:
            connection.send((kind, content))

    def listen() -> None:
        try:
            while True:
                kind, function = connection.recv()
                if kind is Kind.CALL:
                    calls.put(function)
                else:
                    function(state)
        except Exception as error:
            if not isinstance(error, EOFError | ConnectionError):
                traceback.print_exc()
        finally:
            os._exit(1)  # nobody is left to take a result

    job, raises = connection.recv()
    try:
        state = job(lambda progress: send(Kind.PROGRESS, progress))
        threading.Thread(target=listen, daemon=True).start()
        while True:
            send(Kind.RESULT, calls.get()(state))
    except raises as error:
        send(Kind.ERROR, error)


if __name__ == "__main__":
    _, parent, socket = sys.argv[1:]
    end_with(int(parent))
    prepare_for_imports()
    try:
        _serve(Connection(int(socket)))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # without waiting for threads that are still inside RocksDB
