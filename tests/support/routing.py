"""A router process in front of engines, on loopback: one for each instance, or with
`routing="Kiwi"` one for all.

with RoutedStore(folder, instances=3) as store:
    redis.Redis(*store.address)
    store.control.hold([1])
    store.restart(1)
    store.route(release=True)
"""

import secrets
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import hiredis

from kiwi_model.topology.hashing import REDIS_SLOTS, redis_slot
from kiwi_sandbox import tools
from kiwi_sidecar.router.control import Engine, Limits, RouterControl, Table, command_line
from tests.support.engines import HOST, Server, free_port

PATIENCE_SECONDS = 30


def valkey(program):
    return tools.install("valkey-server 9.*") / program


def even_map(instances):
    return bytes(slot * instances // REDIS_SLOTS for slot in range(REDIS_SLOTS))


def until(look):
    """Returns the first true thing that `look` sees."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return seen


class RouterProcess:
    """It has its control socket and no table."""

    def __init__(self):
        self.socket = f"kiwi-tests/router/{secrets.token_hex(8)}"
        self.address = (HOST, free_port())
        self.control = RouterControl(self.socket)
        self.process = None

    def __enter__(self):
        self._log = tempfile.TemporaryFile()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        with self._log:
            assert "Traceback" not in self.output, self.output

    @property
    def output(self):
        self._log.seek(0)
        return self._log.read().decode()

    def start(self):
        command = command_line(self.socket, *self.address)
        self.process = subprocess.Popen(command, stderr=self._log)
        until(lambda: self.process.poll() is not None or self.control.status())
        assert self.process.poll() is None, self.output

    def kill(self):
        self.process.kill()
        self.process.wait()


class RoutedStore:
    def __init__(self, folder, instances=3, *, engine=None, routing="Redis"):
        counts = [instances] if routing == "Kiwi" else [1] * instances
        self.servers = [
            Server(Path(folder, str(number)), engine, instances=each, password=secrets.token_hex())
            for number, each in enumerate(counts)
        ]
        self.slot_map = even_map(len(counts))
        self.latency_cpu = 0.5
        self.router = RouterProcess()
        self.address, self.control = self.router.address, self.router.control

    def __enter__(self):
        with ExitStack() as stack:
            for server in self.servers:
                stack.callback(server.close)
            stack.enter_context(self.router)
            with ThreadPoolExecutor(len(self.servers)) as pool:
                list(pool.map(Server.start, self.servers))
            self.route()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def route(self, *, down=(), password=None, release=False, epoch=1, disabled=(), **fields):
        """`fields` are those of the table or of its limits."""
        limits = {name: fields.pop(name) for name in fields.keys() & Limits.model_fields}
        engines = [
            None if number in down else Engine(port=server.address[1], password=server.password)
            for number, server in enumerate(self.servers)
        ]
        table = Table(
            epoch=epoch,
            slot_map=self.slot_map,
            engines=engines,
            password=password,
            disabled_commands=disabled,
            latency_cpu=self.latency_cpu,
            limits=Limits(**limits),
            **fields,
        )
        return self.control.route(table, release=release)

    def restart(self, instance, number=signal.SIGINT):
        """On the same port and with a new password, which the router is not told yet."""
        server = self.servers[instance]
        server.stop(number)
        server.password = secrets.token_hex()
        server.start()

    def key_on(self, instance, prefix="key"):
        keys = (f"{prefix}:{number}".encode() for number in count())
        return next(key for key in keys if self.slot_map[redis_slot(key)] == instance)

    def ask_engine(self, instance, *words):
        server = self.servers[instance]
        with Wire(server.address) as wire:
            wire.ask("AUTH", server.password)
            return wire.ask(*words)


class Wire:
    """A connection that shows each reply's exact bytes, and can send without waiting."""

    def __init__(self, address, tls=None):
        self.socket = socket.create_connection(address, timeout=PATIENCE_SECONDS)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address[0])
        self._stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._stream.close()
        self.socket.close()

    def send(self, *commands):
        self.socket.sendall(
            b"".join(
                one if isinstance(one, bytes) else hiredis.pack_command(tuple(one))
                for one in commands
            )
        )

    def read(self):
        """Empty once the other end has closed."""
        line = self._stream.readline()
        kind = line[:1]
        if kind == b"$" and int(line[1:]) >= 0:
            return line + self._stream.read(int(line[1:]) + 2)
        if kind and kind in b"*%~":
            elements = int(line[1:]) * (2 if kind == b"%" else 1)
            return line + b"".join(self.read() for _ in range(elements))
        return line

    def ask(self, *words):
        self.send(words)
        return self.read()

    def value(self, *words):
        reader = hiredis.Reader()
        reader.feed(self.ask(*words))
        return reader.gets()
