"""Serves a plain Kiwi data directory on loopback.

with serve(data_dir) as address:  # (host, port)
    keys = read_server(address)

with Server(data_dir, instances=3) as server:  # to stop, kill and start it again
    server.stop(signal.SIGKILL)
    server.start()
"""

import ctypes
import random
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import redis

from kiwi_sandbox.readback import Client
from kiwi_sandbox.tools import find_engine

HOST = "127.0.0.1"
START_SECONDS = 120  # the stand-in's first start compiles the comparators

real_kiwi = pytest.mark.skipif(not find_engine().is_real, reason="needs `kiwi` on PATH")

_reservations = []
# The kernel kills an engine when the thread that started it ends, so one thread starts them all.
_starter = ThreadPoolExecutor(1)
_prctl = ctypes.CDLL(None).prctl
_PR_SET_PDEATHSIG = 1


def free_port():
    """Stays free across an engine's restarts.

    It is below the ports of outgoing connections, and other test processes see its reservation.
    """
    for port in random.SystemRandom().sample(range(10_000, 30_000), 100):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0kiwi-tests/port/{port}")
            socket.create_server((HOST, port)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port
    raise RuntimeError("found no free port")


class EngineExited(Exception):
    def __init__(self, status, output):
        super().__init__(f"the engine exited with status {status}: {output}")
        self.status, self.output = status, output


class Server:
    """`instances` defaults to the number that `data_dir` has, or 3. `config` is extra lines."""

    def __init__(self, data_dir, engine=None, *, instances=None, password=None, config=""):
        self.data_dir = Path(data_dir)
        self.engine = engine or find_engine()
        self.instances = len(list(self.data_dir.glob("[0-9]*"))) or 3
        if instances is not None:
            self.instances = instances
        self.password = password
        self.config = config
        self.address = (HOST, free_port())
        self.process = None
        self._folder = tempfile.TemporaryDirectory(prefix="engine-")
        self._log = Path(self._folder.name, "log")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self.process:
            self.stop(signal.SIGKILL)
        self._folder.cleanup()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def launch(self):
        config = Path(self._folder.name, "kiwi.conf")
        config.write_text(
            f"binding={HOST}\nport={self.address[1]}\ndata-dir={self.data_dir.absolute()}\n"
            f"db-instance-num={self.instances}\n"
            + (f"requirepass={self.password}\n" if self.password else "")
            + self.config
        )
        with self._log.open("wb") as log:
            self.process = _starter.submit(
                subprocess.Popen,
                [self.engine.path, "-c", config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder.name,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            ).result()

    def start(self):
        """Returns once it answers. Raises `EngineExited` if it refuses."""
        self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if self.process.poll() is not None:
                raise EngineExited(self.process.returncode, self.output)
            if time.monotonic() > deadline:
                raise TimeoutError(f"the engine does not answer: {self.output}")
            time.sleep(0.03)

    def stop(self, number=signal.SIGINT):
        """Returns the exit status."""
        self.process.send_signal(number)
        return self.process.wait(60)

    def _answers(self):
        try:
            with closing(Client(self.address)) as client:
                return client.ask("PING") == "PONG"
        except redis.ConnectionError:
            return False


@contextmanager
def serve(data_dir, engine=None, **options):
    """Yields (host, port). Takes the options of `Server`, and stops the engine with SIGINT."""
    with Server(data_dir, engine, **options) as server:
        yield server.address
        assert server.stop() == 0, server.output
