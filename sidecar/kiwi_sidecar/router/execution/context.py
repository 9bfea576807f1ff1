"""The state that all connections share."""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from kiwi_sidecar.router.engines import Engines
from kiwi_sidecar.router.execution.cursors import Cursors
from kiwi_sidecar.router.execution.job import Jobs
from kiwi_sidecar.router.execution.request import Command
from kiwi_sidecar.router.execution.statistics import Statistics
from kiwi_sidecar.router.execution.watches import Watches
from kiwi_sidecar.router.messages import Measurements, Table

_MOST_ENTRIES = 20_000
_LONGEST_BYTES = 200
_MOST_TLS_CLIENTS = 5000  # OpenSSL keeps up to 72 KiB for each, outside the limit on buffers


class Counters:
    """The strings and fields that were last written by an increment, so they hold a number."""

    def __init__(self) -> None:
        self.by_key: dict[bytes, set[bytes | None]] = {}  # None stands for a string
        self._entries = 0

    def has(self, key: bytes, field: bytes | None) -> bool:
        return field in self.by_key.get(key, ())

    def add(self, key: bytes, field: bytes | None) -> None:
        if len(key) + len(field or b"") > _LONGEST_BYTES:
            return
        if self._entries >= _MOST_ENTRIES:
            self.by_key.clear()
            self._entries = 0
        self.by_key.setdefault(key, set()).add(field)
        self._entries += 1


@dataclass(frozen=True)
class KeyCount:
    keys: int
    expiring: int
    mean_ttl_milliseconds: int
    started_at: float
    seconds: float


class Context:
    def __init__(
        self,
        commands: Mapping[str, Command],
        port: int,
        *,
        most_files: int,
        count_bytes: Callable[[int], None],
    ) -> None:
        self.commands = commands
        self.port = port
        self.run_id = secrets.token_hex(20)
        self.started_at = time.monotonic()
        # Half of the files each, so that no number of clients keeps the engines out of reach.
        self._files_for_clients = most_files // 2
        self.engines = Engines(most_connections=most_files // 2)
        self.jobs = Jobs(self.engines, count_bytes)
        self.watches = Watches()
        self.counters = Counters()
        self.cursors = Cursors()
        self.statistics = Statistics()
        self.measurements = Measurements()
        self.most_clients = min(self.engines.limits.clients, self._files_for_clients)
        self.password: str | None = None
        self._other_passwords: Mapping[str, datetime | None] = {}
        self.disabled: frozenset[str] = frozenset()
        self.sessions: dict[int, Callable[[], bytes]] = {}  # each one's line for CLIENT LIST
        self.updates: dict[Hashable, list[Any]] = {}  # of `commands.updates`
        self.expiries: dict[int, int] = {}  # of `commands.expiry`
        self.random_key_cursor: object = None
        # Of `commands.counting`.
        self.key_count: KeyCount | None = None
        self.counting: asyncio.Task[bool] | None = None
        self.counting_since = 0.0
        self.keys_counted = 0

    def accepts(self, given: bytes) -> bool:
        if self.password is None:
            return True
        now = datetime.now(UTC)
        others = (one for one, end in self._other_passwords.items() if end is None or now < end)
        return any(hmac.compare_digest(given, one.encode()) for one in (self.password, *others))

    def follow(self, table: Table, *, release: bool) -> None:
        self.password, self._other_passwords = table.password, table.other_passwords
        self.disabled = frozenset(name.lower() for name in table.disabled_commands)
        self.engines.route(table, release=release)
        self.most_clients = min(self.engines.limits.clients, self._files_for_clients)
        if table.certificate:
            self.most_clients = min(self.most_clients, _MOST_TLS_CLIENTS)
