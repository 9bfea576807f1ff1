"""The worker's side of the conversation: `python -m kiwi_sidecar.reshard.worker_main FD`."""

import os
import queue
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

from kiwi_model.refusal import Refusal
from kiwi_sidecar.files import StartOver
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.limits import allow_many_files
from kiwi_sidecar.maintenance.precompile import compile_volume_loops
from kiwi_sidecar.reshard import messages
from kiwi_sidecar.reshard.mover.compiling import compile_loops
from kiwi_sidecar.reshard.mover.crew import Crew
from kiwi_sidecar.reshard.mover.mover import Mover
from kiwi_sidecar.reshard.resources import is_out_of_space

_REPORT_SECONDS = 0.2


def precompile() -> None:
    compile_loops()
    compile_volume_loops()


class _Conversation:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._steps: queue.SimpleQueue[str] = queue.SimpleQueue()

    def run(self) -> None:
        job: messages.Job = self._connection.recv()
        crew = Crew(job.threads, yields=job.serving)
        threading.Thread(target=self._listen, args=(crew,), daemon=True).start()
        threading.Thread(target=self._report, args=(crew,), daemon=True).start()
        try:
            compile_loops()
            mover = Mover(job, crew, lambda shares: self._send(messages.Copied(shares)))
            while True:
                result = getattr(mover, self._steps.get())()
                self._send(messages.Reading(crew.rows_read, crew.bytes_read, crew.activity))
                self._send(messages.Done(result))
        except Refusal as refusal:
            self._send(messages.Refused(refusal.finding))
        except Exception as error:
            if not isinstance(error, StartOver | RocksError | OSError):
                traceback.print_exc()
            self._send(messages.Failed(str(error), is_out_of_space(error)))

    def _listen(self, crew: Crew) -> None:
        try:
            while True:
                message = self._connection.recv()
                if isinstance(message, messages.RateLimit):
                    crew.limit_rate(message.bytes_per_second)
                else:
                    self._steps.put(message)
        finally:
            os._exit(1)  # the control process is gone, and its successor will use these files

    def _report(self, crew: Crew) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            self._send(messages.Reading(crew.rows_read, crew.bytes_read, crew.activity))

    def _send(self, message: object) -> None:
        with self._sending:
            self._connection.send(message)


if __name__ == "__main__":
    allow_many_files()
    try:
        _Conversation(Connection(int(sys.argv[1]))).run()
    finally:
        os._exit(1)  # without waiting for threads that are still inside RocksDB
