"""The application: it runs in a pod beside the store, and reaches it through its Service.

Each line of input is a call, as a JSON list. Each line of output is its result.
"""

import errno
import hashlib
import json
import os
import random
import socket
import ssl
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import redis
import tenacity
import workload  # mounted beside this file

from kiwi_sandbox import readback
from kiwi_sandbox.readback import differences, read_server


def _met_no_pod(error):
    unreachable = getattr(error.__cause__, "errno", None) == errno.EHOSTUNREACH
    return unreachable or isinstance(error, redis.TimeoutError)


def _digests(*values):
    return [hashlib.sha256(repr(value).encode()).hexdigest() for value in values]


class Client(readback.Client):
    """Tries another source port if it meets no pod at all. A refused connection is still an error.

    For two minutes, a node sends a port that tried a deleted pod to that pod's address again.
    """

    authority = None  # with one, it uses TLS

    def __init__(self, address, *, password=None, **options):
        super().__init__(address, password=password, **options)
        if self.authority:
            self._connection = redis.SSLConnection(
                host=address[0],
                port=address[1],
                password=password,
                protocol=2,
                encoding="latin-1",
                decode_responses=True,
                socket_timeout=60,
                ssl_ca_data=self.authority,
            )
        self._connection.socket_connect_timeout = 5

    @tenacity.retry(
        retry=tenacity.retry_if_exception(_met_no_pod),
        stop=tenacity.stop_after_attempt(4),
        reraise=True,
    )
    def connect(self):
        super().connect()

    def ask(self, *command):
        self.connect()
        return super().ask(*command)


class Witness(threading.Thread):
    """Notes every error on one lasting connection, and on a stream of new ones."""

    def __init__(self, connect):
        super().__init__(daemon=True)
        self.errors = {"lasting": [], "new": []}
        self.stopping = threading.Event()
        self._connect = connect

    def run(self):
        with closing(self._connect()) as lasting:
            while not self.stopping.wait(0.05):
                self._try("lasting", lasting)
                with closing(self._connect()) as new:
                    self._try("new", new)

    def _try(self, kind, client):
        try:
            client.ask("GET", "witness")
        except redis.RedisError as error:
            self.errors[kind].append(f"{time.strftime('%T')} {error!r}")


class Application:
    def use(self, host, port, password, url, authority):
        self._address, self._password, self._url = (host, port), password, url
        Client.authority = authority if url.startswith("rediss:") else None
        self._stop_counting = threading.Event()

    def served_serial(self):
        trust = ssl.create_default_context(cadata=Client.authority)
        with (
            socket.create_connection(self._address, timeout=60) as stream,
            trust.wrap_socket(stream, server_hostname=self._address[0]) as secured,
        ):
            return int(secured.getpeercert()["serialNumber"], 16)

    def ping_by_url(self):
        """With RESP2, which logs in by AUTH as the URL has it."""
        trust = {"ssl_ca_data": Client.authority} if Client.authority else {}
        return redis.Redis.from_url(self._url, protocol=2, driver_info=None, **trust).ping()

    def round_trip_value(self, size):
        """This and the next use redis-py as it comes. They give what was sent, and what came."""
        client, value = redis.Redis.from_url(self._url), random.Random(size).randbytes(size)
        client.set("large", value)
        return _digests(value, client.getdel("large"))

    def round_trip_hash(self, count):
        client, draw = redis.Redis.from_url(self._url), random.Random(count).randbytes
        fields = {b"field:%d" % number: draw(20) for number in range(count)}
        client.hset("wide", mapping=fields)
        found = client.hgetall("wide")
        client.delete("wide")
        return _digests(sorted(fields.items()), sorted(found.items()))

    def read_slowly(self, size, pause_seconds):
        """Lets every buffer on the way fill, then reads by sips. Another client goes on working."""
        other, value = redis.Redis.from_url(self._url), random.Random(size).randbytes(size)
        other.set("slow", value)
        expected, found = b"+OK\r\n" + b"$%d\r\n%b\r\n" % (size, value) * 2, bytearray()
        commands = [("AUTH", self._password), ("GET", "slow"), ("GET", "slow")]
        with socket.create_connection(self._address, timeout=60) as slow:
            slow.sendall(b"".join(redis.Connection().pack_commands(commands)))
            time.sleep(pause_seconds)
            assert other.strlen("slow") == size
            while len(found) < len(expected) and (sip := slow.recv(2**15)):
                found += sip
                time.sleep(0.01)
        other.delete("slow")
        return _digests(expected, bytes(found))

    def start_counting(self, clients):
        """Each increments a counter of its own without rest, until its first error."""

        def count(client, key):
            acknowledged, end = 0, None
            try:
                while not self._stop_counting.is_set():
                    acknowledged = client.ask("INCR", key)
            except redis.RedisError as error:
                end = type(error).__name__
            return {"key": key, "acknowledged": acknowledged, "end": end}

        pool, connections = ThreadPoolExecutor(clients), [self._connect() for _ in range(clients)]
        self._counters = [pool.submit(count, one, f"n{n}") for n, one in enumerate(connections)]

    def stop_counting(self):
        self._stop_counting.set()
        return self.finish_counting()

    def finish_counting(self):
        return [counter.result() for counter in self._counters]

    def ask(self, *command):
        try:
            with closing(self._connect()) as client:
                return {"reply": client.ask(*command)}
        except redis.RedisError as error:
            return {"error": type(error).__name__}

    def start_writing(self, seed, existing):
        self._load = workload.Workload(
            self._address, seed=seed, writers=4, password=self._password, existing=existing
        ).__enter__()
        self.start_witness()

    def start_witness(self):
        self._witness = Witness(self._connect)
        self._witness.start()

    def stop_witness(self):
        self._witness.stopping.set()
        self._witness.join()
        return self._witness.errors

    def wait_for_writes(self, count):
        self._load.wait_for_writes(count)

    def stop_writing(self):
        errors = self.stop_witness()
        self._load.__exit__()
        contents = self._read_lasting_keys()
        return {
            "acknowledged": self._load.acknowledged,
            "unanswered": self._load.unanswered,
            "errors": errors,
            "differences": self._load.differences(contents),
            "contents": contents,
        }

    def differences(self, expected):
        return differences(expected, self._read_lasting_keys())

    def _connect(self):
        return Client(self._address, password=self._password)

    def _read_lasting_keys(self):
        """Waits for those that are about to expire, so that the result stays true."""
        while True:
            entries = list(read_server(self._address, password=self._password).values())
            soon = time.time() + workload.FAR_SECONDS / 2
            if all((entry["expire_at"] or soon) >= soon for entry in entries):
                return entries
            time.sleep(1)


if __name__ == "__main__":
    workload.Client = readback.Client = Client
    application = Application()
    try:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(getattr(application, name)(*arguments)), flush=True)
    except Exception:
        traceback.print_exc()
    os._exit(0)  # after a failed test, nobody has stopped the writers
