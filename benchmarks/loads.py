"""Puts a load on a server for some time, and measures its replies and the CPU that it used."""

import csv
import functools
import math
import random
import select
import socket
import ssl
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import hiredis
import numpy as np

from tests.support.routing import valkey

KEYS = 10_000
_PATIENCE_SECONDS = 20
_CPU_SAMPLE_SECONDS = 0.02
_WARM_UP_SECONDS = 0.5
_LONG_ENOUGH = 0.6  # of the time that was asked for
_ARRIVAL_CONNECTIONS = 400  # Kiwi itself keeps over 100 waiting, and select() takes about 1,000


class Endpoint(NamedTuple):
    address: tuple[str, int]
    pids: tuple[int, ...] = ()  # whose CPU time counts
    authority: Path | None = None  # with one, clients use TLS

    def connect(self) -> socket.socket:
        stream = socket.create_connection(self.address, _PATIENCE_SECONDS)
        if self.authority is None:
            return stream
        return _trusting(self.authority).wrap_socket(stream, server_hostname=self.address[0])

    def cpu_seconds(self) -> float:
        """By Linux's CPU clock of each process, which has all threads and no steps of 10 ms."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)


class Throughput(NamedTuple):
    rate: float  # commands a second
    cores: float


class Latency(NamedTuple):
    p50_ms: float
    p99_ms: float
    cores: float


class LoadError(Exception):
    """The server answered with an error, dropped a connection or fell silent."""


@functools.cache
def _trusting(authority: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=authority)


def send(
    server: Endpoint, options: str, command: str, requests: int, seconds: float = 0
) -> Throughput:
    """One run of valkey-benchmark, which should take about `seconds`."""
    host, port = server.address
    if server.authority:
        options += f" --tls --cacert {server.authority}"
    words = f"-h {host} -p {port} -n {requests} --csv {options} -- {command}".split()
    deadline = time.monotonic() + _PATIENCE_SECONDS + 5 * seconds
    samples, printed = [(time.monotonic(), server.cpu_seconds())], None
    with subprocess.Popen(
        [valkey("valkey-benchmark"), *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            while printed is None:
                if time.monotonic() > deadline:
                    raise LoadError("valkey-benchmark got no reply in time")
                with suppress(subprocess.TimeoutExpired):
                    printed = process.communicate(timeout=_CPU_SAMPLE_SECONDS)
                samples.append((time.monotonic(), server.cpu_seconds()))
        finally:
            process.kill()
    if process.returncode:
        raise LoadError(printed[1].strip().rpartition("\n")[2])
    (row,) = csv.DictReader(printed[0].splitlines())
    taken = max(requests / float(row["rps"]), 0.001)  # its clock counts milliseconds
    # That clock starts once it has connected, which takes 0.8 s for 1,000 connections.
    times, spent = zip(*samples, strict=True)
    cpu_seconds = spent[-1] - float(np.interp(times[-1] - taken, times, spent))
    return Throughput(requests / taken, cpu_seconds / taken)


def send_for(
    server: Endpoint, options: str, command: str, seconds: float, *, least: int, guess: float = 0
) -> Throughput:
    """Sends more each time until a run is long enough, as `--duration` takes only whole seconds.

    `least` is the number of commands that are in flight at once, and `guess` a likely rate.
    """
    wanted = guess * seconds
    while True:
        requests = least * max(1, math.ceil(wanted / least))
        result = send(server, options, command, requests, seconds)
        share = requests / result.rate / seconds
        if share >= _LONG_ENOUGH:
            return result
        wanted = requests * min(1 / share, 100)


def in_equal_numbers(parts: Sequence[Throughput]) -> Throughput:
    """What sending as many of each command, one kind after another, comes to."""
    seconds = sum(1 / part.rate for part in parts)
    return Throughput(len(parts) / seconds, sum(part.cores / part.rate for part in parts) / seconds)


def random_arrivals(server: Endpoint, rate: float, seconds: float) -> Latency:
    """GETs at Poisson times, each on an idle connection and timed from when it was due.

    Those of the first half second are left out, since a router first measures its engine. It
    waits in select(), since an event loop's timers can be a millisecond late.
    """
    luck, latencies = random.Random(1), []
    count = math.ceil(rate * (_WARM_UP_SECONDS + seconds))
    offsets = np.cumsum([luck.expovariate(rate) for _ in range(count)])
    with ExitStack() as stack:
        idle, waiting = deque(), {}
        for _ in range(_ARRIVAL_CONNECTIONS):
            stream = server.connect()
            idle.append(stack.enter_context(stream))
            stream.sendall(hiredis.pack_command(("PING",)))
            stream.recv(64)  # so that accepting it is not measured
        cpu_before, began = server.cpu_seconds(), time.perf_counter()
        due = deque((began + offsets).tolist())
        while due or waiting:
            while due and idle and due[0] <= time.perf_counter():
                stream = idle.popleft()
                stream.sendall(hiredis.pack_command(("GET", f"key:{luck.randrange(KEYS):012}")))
                waiting[stream] = due.popleft(), hiredis.Reader()
            can_send = bool(due and idle)
            pause = max(0, due[0] - time.perf_counter()) if can_send else _PATIENCE_SECONDS
            ready = select.select(list(waiting), [], [], pause)[0]
            if not (ready or can_send):
                raise LoadError("a GET got no reply in time")
            for stream in ready:
                planned, reader = waiting[stream]
                if _has_value(stream, reader):
                    if planned > began + _WARM_UP_SECONDS:
                        latencies.append(1000 * (time.perf_counter() - planned))
                    del waiting[stream]
                    idle.append(stream)
        cores = (server.cpu_seconds() - cpu_before) / (time.perf_counter() - began)
    return Latency(*np.percentile(latencies, (50, 99)).tolist(), cores)


def _has_value(stream: socket.socket, reader: hiredis.Reader) -> bool:
    if not (received := stream.recv(4096)):
        raise LoadError("the server closed a connection")
    reader.feed(received)
    reply = reader.gets()
    if reply is not False and not isinstance(reply, bytes):
        raise LoadError(f"a GET was answered with {reply!r}")
    return reply is not False
