"""Clients that keep writing, and remember what the store acknowledged.

Each key has one writer, and no command is sent twice. So what the store must hold in the end is
known exactly, and a single failed request or dropped connection ends the demo.
"""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from kiwi_sandbox.readback import Address, Client, Entry

CLIENTS = 4
PAUSE_SECONDS = 0.01


class Writer:
    def __init__(self, name: str, client: Client) -> None:
        self.expected: dict[str, Entry] = {}
        self.acknowledged = 0
        self.longest_wait_seconds = 0.0
        self._name = name
        self._client = client

    def run(self, finish: threading.Event) -> None:
        with contextlib.closing(self._client):
            for number in itertools.count():
                self._write_round(str(number))
                if finish.is_set():
                    return

    def _write_round(self, number: str) -> None:
        """A new key, an overwritten one, and a new field in a growing hash."""
        for key in (f"{self._name}:order:{number}", f"{self._name}:latest"):
            self._write("SET", key, number)
            self.expected[key] = _entry(key, "string", number)
        key = f"{self._name}:index"
        self._write("HSET", key, number, number)
        self.expected.setdefault(key, _entry(key, "hash", {}))["value"][number] = number

    def _write(self, *command: str) -> None:
        started = time.monotonic()
        self._client.ask(*command)
        self.longest_wait_seconds = max(self.longest_wait_seconds, time.monotonic() - started)
        self.acknowledged += 1
        time.sleep(PAUSE_SECONDS)


def _entry(key: str, kind: str, value: object) -> Entry:
    return {"key": key, "type": kind, "expire_at": None, "value": value}


@contextlib.contextmanager
def writing(address: Address, password: str) -> Iterator[list[Writer]]:
    """Raises `redis.RedisError` at the end if any request has failed."""
    writers = [Writer(f"demo:{n}", Client(address, password=password)) for n in range(CLIENTS)]
    finish = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        try:
            runs = [pool.submit(writer.run, finish) for writer in writers]
            yield writers
            finish.set()
            for run in runs:
                run.result()
        finally:
            finish.set()
