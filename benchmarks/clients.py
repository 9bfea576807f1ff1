"""Many light clients in a process of their own, which reconnect and note every reply."""

import asyncio
import contextlib
import multiprocessing
import secrets
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from multiprocessing.connection import Connection
from typing import NamedTuple

Address = tuple[str, int]
WRITE, READ = b"SET load:%08x " + b"x" * 100 + b"\r\n", b"EXISTS load:%08x\r\n"


class Reply(NamedTuple):
    at: float
    seconds: float  # since this client's previous one, so it includes any reconnecting


@dataclass
class Record:
    replies: list[Reply] = field(default_factory=list)
    failures: int = 0  # error replies and lost connections

    def seconds_between(self, start: float, end: float = float("inf")) -> list[float]:
        return [reply.seconds for reply in self.replies if start <= reply.at <= end]

    def rate_and_p99(self, start: float, end: float) -> tuple[float, float]:
        seconds = self.seconds_between(start, end)
        return len(seconds) / (end - start), statistics.quantiles(seconds, n=100)[-1]


async def _ask_forever(address: Address, command: bytes, record: Record) -> None:
    last = time.monotonic()
    while True:
        try:
            reader, writer = await asyncio.open_connection(*address)
        except OSError:
            await asyncio.sleep(0.01)
            continue
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                writer.write(command % secrets.randbits(24))
                if not (await reader.readline()).startswith((b"+", b":")):
                    break
                now = time.monotonic()
                record.replies.append(Reply(now, now - last))
                last = now
        record.failures += 1


def _run(addresses: Sequence[Address], command: bytes, parent: Connection) -> None:
    async def run() -> None:
        record = Record()
        tasks = [asyncio.create_task(_ask_forever(one, command, record)) for one in addresses]
        await asyncio.to_thread(parent.recv)
        parent.send(record)
        for task in tasks:
            task.cancel()

    asyncio.run(run())


@contextlib.contextmanager
def clients(addresses: Sequence[Address], count: int, command: bytes) -> Iterator[Record]:
    """Spread over the addresses. The record is filled on leaving."""
    ours, theirs = multiprocessing.Pipe()
    arguments = (list(islice(cycle(addresses), count)), command, theirs)
    process = multiprocessing.get_context("spawn").Process(target=_run, args=arguments, daemon=True)
    process.start()
    record = Record()
    time.sleep(2)
    yield record
    ours.send(None)
    vars(record).update(vars(ours.recv()))
    process.join()
